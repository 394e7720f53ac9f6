"""Intervals and ties: against Student's t, and by simulation."""

import numpy as np
import pytest
from scipy import stats

import urbanbench
from tests.helpers import record
from urbanbench import Leaderboard, UserError
from urbanbench.report import estimates

TASKS = ("checkin", "crime", "service")
EVEN = np.ones(30)


def scored(method, errors, deviations=EVEN, **fields):
    groups = {
        "regions": [3] * len(errors),
        "absolute_error": np.sqrt(errors).tolist(),
        "squared_error": errors.tolist(),
        "squared_deviation": deviations.tolist(),
    }
    r2 = 1 - errors.sum() / deviations.sum()
    return record(method, r2, **{"training_key": method, "groups": groups} | fields)


def seeds(method, scores, **fields):
    return [scored(method, (1 - r2) * EVEN, seed=seed, **fields) for seed, r2 in enumerate(scores)]


def test_with_even_groups_the_interval_is_welchs():
    first, second = [0.61, 0.66, 0.70], [0.50, 0.52, 0.53, 0.58, 0.55]
    difference = estimates.r2(seeds("a", first)) - estimates.r2(seeds("b", second))
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert difference.interval == pytest.approx(tuple(expected), abs=0.008)
    assert difference.detectable == pytest.approx((expected.high - expected.low) / 2 * 2.80 / 1.96, rel=0.06)


def test_an_interval_of_r2_ends_at_1_but_one_of_a_difference_need_not():
    wild, steady = estimates.r2(seeds("a", [0.5, 0.4, -9])), estimates.r2(seeds("b", [-5, -5, -5]))
    assert wild.interval[1] == estimates.mean([wild, wild]).interval[1] == 1
    assert (wild - steady).interval[1] == pytest.approx(
        stats.ttest_1samp([5.5, 5.4, -4], 0).confidence_interval().high, rel=0.1
    )


def test_adapters_on_the_same_trainings_are_paired():
    first, second = [0.4, 0.6, 0.8], [0.39, 0.58, 0.785]
    difference = estimates.r2(seeds("a", first)) - estimates.r2(seeds("a", second, adapter="lasso"))
    assert difference.interval == pytest.approx(tuple(stats.ttest_rel(first, second).confidence_interval()), abs=0.001)


def test_without_seed_noise_the_interval_is_scipys_bootstrap():
    errors, deviations = np.random.default_rng(0).gamma(4, size=(2, 30)) * [[0.3], [1]]
    expected = stats.bootstrap(
        (errors, deviations), lambda e, d, axis: 1 - e.sum(axis) / d.sum(axis), paired=True, method="percentile", rng=0
    )
    interval = estimates.r2([scored("a", errors, deviations)]).interval
    assert interval == pytest.approx(tuple(expected.confidence_interval), abs=0.01)


def test_a_citys_tasks_are_resampled_together():
    """Three copies of one task are no more evidence than one. Three cities are."""
    errors = np.random.default_rng(0).gamma(2, 0.2, size=(3, 30))

    def reach(places):
        cells = [[scored("a", row, seed=seed, **place) for seed, row in enumerate(errors)] for place in places]
        return estimates.mean([estimates.r2(cell) for cell in cells]).detectable

    assert reach([{"task": task} for task in TASKS]) == pytest.approx(reach([{}]))
    assert reach([{"city": city} for city in "abc"]) < 0.7 * reach([{}])


def simulated(random, cities, gap, run):
    """Two methods with three seeds each. Labels have heavy tails, and a cell's R² varies by 0.06 between seeds."""
    differences, noise = [], []
    for city in cities:
        luck = random.standard_normal((2, 3, 1))
        for task in TASKS:
            deviations = random.lognormal(0, 1.3, 30)
            hardness = deviations**0.7 * random.lognormal(0, 0.6, 30)
            by_seed = (
                hardness * random.gamma(6, size=(2, 3, 30)) * np.exp(0.1 * luck + 0.1 * random.normal(size=(2, 3, 1)))
            )
            errors = by_seed * 0.3 * deviations.sum() / (6 * hardness.sum())
            noise.append(errors[0].sum(axis=1).var(ddof=1) / deviations.sum() ** 2)
            errors[1] *= 1 + gap / 0.3
            first, second = (
                estimates.r2(
                    [
                        scored(f"{side}{run}", row, deviations, city=city, task=task, seed=seed)
                        for seed, row in enumerate(rows)
                    ]
                )
                for side, rows in enumerate(errors)
            )
            differences.append(first - second)
    difference = estimates.mean(differences)
    return difference.sign, difference.value, np.mean(noise)


@pytest.mark.parametrize(("cities", "gap"), [("a", 0), ("abc", 0), ("abc", 0.1)])
def test_the_tie_test_is_calibrated(cities, gap):
    random = np.random.default_rng(0)
    signs, gaps, noise = np.array([simulated(random, cities, gap, run) for run in range(200)]).T
    assert gaps.mean() == pytest.approx(gap, abs=0.01)
    assert np.sqrt(noise.mean()) == pytest.approx(0.06, abs=0.008)
    print(f"called different: {np.mean(signs != 0):.1%}")
    assert np.mean(signs > 0) >= 0.8 if gap else np.mean(signs != 0) <= 0.05


def verdicts(records):
    lines = Leaderboard(records).markdown().split("\n\n")[2].splitlines()[2:]
    return [[cell.strip() for cell in line.split("|")][2:6:3] for line in lines]


def test_the_board_marks_ties_and_trusts_no_single_seed():
    records = seeds("top", [0.70, 0.72, 0.74]) + seeds("near", [0.66, 0.70, 0.74]) + seeds("far", [0.50, 0.51, 0.52])
    assert verdicts(records + seeds("once", [0.3]) + seeds("wild", [0.4, 0.3, -3])) == [
        ["top", "best"],
        ["near", "tied"],
        ["far", "behind"],
        ["once", "untested"],
        ["wild", "erratic"],
    ]


def test_compare_uses_shared_cells_and_never_mixes_protocols(tmp_path):
    own = {"own_adapter": "prompt"}
    records = seeds("a", [0.70, 0.72, 0.74], adapter="prompt", **own) + seeds("a", [0.50, 0.53, 0.50], **own)
    records += seeds("b", [0.50, 0.51, 0.52]) + seeds("b", [0.1, 0.1], city="nyc") + seeds("b", [0.9], protocol="paper")
    records += seeds("c", [0.3, 0.3], quick=True)
    for each in records:
        each.write(tmp_path)
    (difference,) = urbanbench.compare("A", "b", tmp_path).differences
    assert (difference.estimate.value, difference.verdict) == (pytest.approx(0.21), "a is better.")
    assert "cannot be told apart" in str(urbanbench.compare("a+ridge", "b", tmp_path))
    for names, message in {("a", "c"): "share no cell", ("a", "a+prompt"): "same row", ("a", "d"): "Unknown"}.items():
        with pytest.raises(UserError, match=message):
            urbanbench.compare(*names, tmp_path)
