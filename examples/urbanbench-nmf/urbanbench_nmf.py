"""An example plugin: each region as a mix of a few additive themes in its counts."""

import numpy as np
from pydantic import Field

from urbanbench import Array, City, Context, Method, Range, Settings, hookimpl


class NMFSettings(Settings):
    themes: int = Field(8, ge=1, description="The embedding's size.")


def embed(city: City, settings: NMFSettings, context: Context) -> Array:
    # Imported here, because every command imports every installed plugin.
    from sklearn.decomposition import NMF

    counts = np.sqrt(np.abs(np.hstack(list(city.views.values()))))
    return NMF(settings.themes, init="random", max_iter=2000, random_state=context.seed).fit_transform(counts)


@hookimpl
def urbanbench_method() -> list[Method]:
    return [
        Method(
            "nmf",
            embed,
            settings=NMFSettings,
            needs=["views"],
            search_space={"themes": Range(2, 64)},
            summary="Non-negative matrix factorisation of the counts",
        )
    ]
