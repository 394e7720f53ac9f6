from dataclasses import replace

from tests.plugins.town import town
from urbanbench import Dataset, hookimpl


def relabelled():
    data = town()
    return replace(data, labels={task: 3 * labels[::-1] + 0.5 for task, labels in data.labels.items()})


@hookimpl
def urbanbench_dataset():
    return [Dataset("town", relabelled)]
