import pytest

from ehrshift.capacity import Needs, Resources
from ehrshift.errors import InputError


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
def test_what_can_never_start_is_refused(settings, workers, cluster):
    with pytest.raises(InputError, match="can never start"):
        Resources(**settings).needs(workers, cluster)
