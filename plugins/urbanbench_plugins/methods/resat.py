"""RE-SAT: spatial-aware Transformers, then a prompt guided by the task's description."""

from urbanbench import Method, Range, Recipe, hookimpl
from urbanbench_plugins.methods.hafusion import BACKBONE_SPACE
from urbanbench_plugins.quoted import quotes


@hookimpl
def urbanbench_method() -> list[Method]:
    return [
        Method(
            "resat",
            Recipe(
                "spatial-transformer",
                "dafusion",
                {"flow": "flow-cross-entropy", "similarity": "mae"},
                "learned",
            ),
            adapter="semantic-prompt",
            defaults={"epochs": 3000},
            presets={"chi": {"beta": 0.9}},
            search_space={
                **BACKBONE_SPACE,
                "bandwidth": Range(0.25, 2, log=True),
                "cutoff": Range(0.0, 0.5),
                "beta": Range(0.1, 1.0),
                "bias": ("per-head", "shared"),
                "width": (96, 144, 192),
                "heads": (2, 4, 8),
                "encoder.inner": (288, 576, 1152),
                "output": ("mlp", "linear"),
                "projection": (32, 64, 128),
                "flow": ("flow-cross-entropy", "flow-likelihood"),
                "prompt_rate": Range(1e-4, 1e-1, log=True),
                "prompt_steps": (100, 300, 3000),
                "patience": (10, 30, 100),
                "validation_share": Range(0.1, 0.3),
            },
            developed_on=["chi"],
            summary="Attention biased by proximity, with a text-guided prompt per task",
            citation="RE-SAT: Spatial-Aware Transformers with Semantic-Guided Prompting for Urban Region Embedding.",
            published=quotes("resat"),
            studies=["ablation", "sweep", "transfer", "efficiency"],
        )
    ]
