import pytest

import urbanbench
from tests.conftest import cache, registry  # noqa: F401
from urbanbench.execution.jobs import keep_freed_memory, repeatable_arithmetic


@pytest.fixture(autouse=True)
def as_in_a_worker():
    keep_freed_memory()
    with repeatable_arithmetic(1):
        yield


@pytest.fixture(scope="session", params=["demo:77", "demo:600"], ids=["small", "large"])
def data(request, cache):  # noqa: F811
    return urbanbench.load_city(request.param)
