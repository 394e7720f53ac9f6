"""PRISM: HAFusion's encoder, with routed views, a PID loss and uncertainty weighting."""

from urbanbench import Method, Range, Recipe, hookimpl
from urbanbench_plugins.methods.hafusion import BACKBONE_SPACE, PUBLISHED_SIZES
from urbanbench_plugins.quoted import quotes


@hookimpl
def urbanbench_method() -> list[Method]:
    return [
        Method(
            "prism",
            Recipe("halearning", "router", {"flow": "flow-likelihood", "similarity": "pid"}, "uncertainty"),
            presets=PUBLISHED_SIZES,
            search_space={
                **BACKBONE_SPACE,
                "epochs": (1000, 2000, 3000),
                "normalise_mix": (True, False),
                "gate_width": (16, 32, 64),
                "normalise_views": (False, True),
                "entropy_weight": (0.0, 0.001, 0.01, 0.1),
                "flow_scale": ("mean", "raw"),
                "floor": (0.0, 1e-4),
                "predicted": ("cosine", "dot"),
                "reduction": ("mean", "sum"),
                "proportional": Range(0.1, 10, log=True),
                "integral": Range(1e-3, 1, log=True),
                "derivative": Range(1e-2, 1, log=True),
                "retention": Range(0.5, 0.99),
                "start": ("zero", "first-loss"),
            },
            developed_on=["chi"],
            summary="Each region routes to its own best views",
            citation="Yang, Xu, Hu, Sun, Torp, Yang, Pedersen and Jensen. Rethinking Multi-View Fusion for "
            "Urban Representation Learning. PVLDB 20(3), arXiv 2610.31850.",
            published=quotes("prism"),
            studies=["ablation", "balancers", "sweep", "views", "robustness", "routing", "stability", "efficiency"],
        )
    ]
