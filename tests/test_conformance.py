"""Every built-in method passes the public suite, and the suite can fail."""

import pytest

import urbanbench
from tests.helpers import PLUGINS
from urbanbench import Method
from urbanbench.plugin.registry import Registry

METHODS = [entry.name for entry in Registry().entries("method") if isinstance(entry.spec, Method)]


@pytest.mark.parametrize("name", [*METHODS, "hafusion+gradnorm", "prism+pcgrad", "prism+mgda", "raw+trees"])
def test_built_in_methods_conform(name):
    report = urbanbench.check(name)
    assert not report.failures, str(report)
    assert all(check.name.endswith(" view") for check in report.checks if check.outcome == "skipped")


@pytest.mark.parametrize(
    ("name", "failed"),
    [
        ("unseeded", ["the same seed gives the same result"]),
        ("divides", ["a region with no trips or POIs"]),
        ("undeclared", ["no poi view"]),
        ("pairs", ["a prime number of regions"]),
        ("climbs", ["shape, finite values and a falling loss"]),
        ("raw+pooling", ["no held-out label is seen"]),
    ],
)
def test_each_fault_is_caught(name, failed):
    assert [check.name for check in urbanbench.check(name, plugins=PLUGINS / "flawed.py").failures] == failed
