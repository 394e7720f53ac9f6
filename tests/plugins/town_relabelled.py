from dataclasses import replace

from urbanbench import Dataset, hookimpl
from urbanbench_plugins.cities.demo import load


def relabelled():
    data = load(30)
    return replace(data, labels={task: 3 * labels[::-1] + 0.5 for task, labels in data.labels.items()})


@hookimpl
def urbanbench_dataset():
    return [Dataset("town", relabelled)]
