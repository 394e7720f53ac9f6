"""Ways to split a city. Each gives every region the number of its fold."""

import numpy as np

from urbanbench.data.city import Array, City, LabelledCity, Task

FOLDS = 10
REPEATS = 5
GROUPS = 30
PAPER_SEED = 2024
NO_FOLD = -1


def consecutive(order: Array, count: int) -> Array:
    """Cut a permutation into `count` runs, as scikit-learn's KFold does."""
    folds = np.empty(len(order), int)
    for fold, members in enumerate(np.array_split(order, count)):
        folds[members] = fold
    return folds


def compact(points: Array, count: int, angle: float = 0.0) -> Array:
    """Blocks of nearly equal size, made by cutting the longer side again and again on turned axes."""
    cos, sin = np.cos(angle), np.sin(angle)
    # Rounded, so that ties fall the same way on every machine.
    turned = ((points - points[0]) @ np.array([[cos, -sin], [sin, cos]])).round(2)
    sizes = [len(run) for run in np.array_split(points, count)]

    def ordered(members: Array, sizes: list[int]) -> list[Array]:
        if len(sizes) == 1 or not len(members):
            return [members]
        along = turned[members, np.ptp(turned[members], axis=0).argmax()]
        members = members[np.argsort(along, kind="stable")]
        half = len(sizes) // 2
        cut = sum(sizes[:half])
        return ordered(members[:cut], sizes[:half]) + ordered(members[cut:], sizes[half:])

    return consecutive(np.concatenate(ordered(np.arange(len(points)), sizes)), count)


def shuffled_folds(data: LabelledCity, task: Task) -> Array:
    # RandomState, because its stream is frozen across NumPy releases.
    orders = (np.random.RandomState(repeat).permutation(len(data.city)) for repeat in range(REPEATS))
    return np.stack([consecutive(order, FOLDS) for order in orders])


def spatial_folds(data: LabelledCity, task: Task) -> Array:
    assert data.city.geometry is not None
    angles = np.linspace(0, np.pi / 2, REPEATS, endpoint=False)
    return np.stack([compact(data.city.geometry.centroids, FOLDS, angle) for angle in angles])


def paper_folds(data: LabelledCity, task: Task) -> Array:
    labelled = ~np.isnan(data.labels[task.name])
    count = int(labelled.sum())
    order = np.random.RandomState(PAPER_SEED).permutation(count) if data.paper_folds.shuffle else np.arange(count)
    folds = np.full((1, len(labelled)), NO_FOLD)
    folds[0, labelled] = consecutive(order, data.paper_folds.count)
    return folds


def error_groups(city: City, labelled: Array) -> tuple[Array, int]:
    """The groups over which records sum errors, and their number. A city's tasks share them."""
    count = min(GROUPS, len(city) // 2)
    groups = compact(city.geometry.centroids, count) if city.geometry else consecutive(np.arange(len(city)), count)
    # A sum over one region would give its label away, so such a region joins the next group in order.
    for group in range(count):
        members = (groups == group) & labelled
        if members.sum() == 1:
            others = groups[labelled & ~members]
            groups[members] = others[np.abs(others - group).argmin()]
    return groups, count
