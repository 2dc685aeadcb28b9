from pathlib import Path

import pytest

from ehrshift import study
from ehrshift.runtime.capacity import Needs, Resources
from ehrshift.runtime.store import Place


def nodes(*sizes):
    return [{"CPU": cpus, "GPU": gpus} for cpus, gpus in sizes]


@pytest.mark.parametrize(
    ("settings", "workers", "cluster", "needs", "at_once"),
    [
        ({}, 1, nodes((8, 0)), Needs(1, 1, 0), 8),
        ({}, 2, nodes((1, 0)), Needs(2, 0.5, 0), 1),
        ({}, 3, nodes((1, 0), (1, 0)), Needs(3, 0.5, 0), 1),
        ({}, 2, nodes((0, 0), (32, 4), (32, 4)), Needs(2, 1, 1), 4),
        ({}, 2, nodes((16, 1)), Needs(1, 1, 1), 1),
        ({"gpus_per_worker": 0.25}, 1, nodes((16, 2)), Needs(1, 1, 0.25), 8),
        ({"gpus_per_worker": 0.25}, 2, nodes((16, 2)), Needs(2, 1, 1), 1),
        ({"gpus_per_worker": 0}, 2, nodes((16, 2)), Needs(2, 1, 0), 8),
        ({"cpus_per_worker": 3}, 2, nodes((4, 0), (4, 0), (4, 0)), Needs(2, 3, 0), 1),
    ],
)
def test_what_a_worker_gets(settings, workers, cluster, needs, at_once):
    assert Resources(**settings).needs(workers, cluster) == needs
    assert needs.trials_at_once(cluster) == at_once


@pytest.mark.parametrize(
    ("settings", "workers", "cluster"),
    [
        ({"cpus_per_worker": 8}, 1, nodes((4, 0), (4, 0))),
        ({"gpus_per_worker": 1}, 1, nodes((4, 0))),
        ({"gpus_per_worker": 1}, 8, nodes((64, 4))),
        ({}, 64, nodes((2, 0))),
        ({}, 1, nodes((0, 0))),
    ],
)
def test_what_the_study_sets_never_bends(settings, workers, cluster):
    assert Resources(**settings).needs(workers, cluster) is None


def test_the_large_study_takes_eight_gpus_or_nothing():
    resources = study.load(Place.of(Path(__file__).parents[2] / "jobs/large.yaml")).resources
    assert resources.needs(resources.most_workers, nodes((4, 0))) is None
    assert resources.needs(resources.most_workers, nodes((4, 0), (16, 4))) is None
    assert resources.needs(resources.most_workers, nodes((4, 0), (16, 4), (16, 4))) == Needs(8, 1, 1)
