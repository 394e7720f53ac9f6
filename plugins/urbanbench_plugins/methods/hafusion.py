"""HAFusion: attention within and across views, then dual attentive fusion."""

from urbanbench import Method, Range, Recipe, hookimpl
from urbanbench_plugins.quoted import quotes

# On these cities the authors feed trips in as they are, so the model's width is the number of regions.
PUBLISHED_SIZES: dict[str, dict[str, int]] = {
    "nyc": {"lift_mobility": False},
    "chi": {
        "lift_mobility": False,
        "intra_blocks": 1,
        "inter_layers": 2,
        "heads": 1,
        "projection": 32,
        "memory": 36,
    },
    "sf": {"lift_mobility": False, "inter_layers": 2, "heads": 5},
}

BACKBONE_SPACE = {
    "learning_rate": Range(1e-4, 2e-3, log=True),
    "weight_decay": Range(1e-5, 5e-3, log=True),
    "dropout": Range(0.0, 0.3),
    "size": Range(32, 288),
    "region_blocks": Range(1, 4),
}


@hookimpl
def urbanbench_method() -> list[Method]:
    return [
        Method(
            "hafusion",
            Recipe("halearning", "dafusion", {"flow": "flow-likelihood", "similarity": "mse"}, "sum"),
            presets=PUBLISHED_SIZES,
            search_space={**BACKBONE_SPACE, "intra_blocks": Range(1, 4), "inter_layers": Range(1, 4)},
            summary="Attention within and across views, with one weight per view",
            citation="Sun, Qi, Chang, Fan, Karunasekera and Tanin. Urban Region Representation Learning with "
            "Attentive Fusion. ICDE 2024.",
            published=quotes("hafusion"),
            studies=["robustness", "stability", "efficiency"],
        )
    ]
