from dataclasses import replace

import numpy as np
import pytest

import toy
from ehrshift.train.batches import Noise, build, plan, share

LENGTHS = [60, *np.random.default_rng(0).integers(1, 15, 200)]
SEQUENCES = toy.sequences(toy.timelines(LENGTHS))
ALL = np.arange(len(LENGTHS))


def bags(batch):
    return [set(bag) for bag in np.split(batch.bags.values, batch.bags.starts[1:-1])]


def test_an_epoch_holds_every_patient_once_in_an_order_of_its_own():
    first, again, second = (plan(SEQUENCES, 50, Noise(0, epoch, 0, 0)) for epoch in (0, 0, 1))
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(plan(SEQUENCES, 50))) == list(ALL)
    assert list(np.concatenate(first)) == list(np.concatenate(again)) != list(np.concatenate(second))
    assert all(SEQUENCES.length[batch[:-1]].sum() < 50 for batch in first)


@pytest.mark.parametrize("workers", [2, 3, 7])
def test_workers_parts_make_up_the_same_noisy_batch(workers):
    def content(batches):
        return sorted(
            (*time, *sorted(bag)) for b in batches for time, bag in zip(b.time.tolist(), bags(b), strict=True)
        )

    noise = Noise(0, 3, 0.3, 0.2)
    parts = [build(SEQUENCES, share(SEQUENCES, ALL, rank, workers), toy.HIERARCHY, noise) for rank in range(workers)]
    assert content(parts) == content([build(SEQUENCES, ALL, toy.HIERARCHY, noise)])


def test_time_features():
    time = build(toy.sequences(toy.timelines([3])), ALL[:1], toy.HIERARCHY).time
    np.testing.assert_allclose(
        time, [[0, 0, 0, 0, 1], [10, np.log(11), 10, np.log(11), 0], [20, np.log(21), 10, np.log(11), 0]], rtol=1e-6
    )


def test_code_dropout_comes_before_ancestors_and_spares_the_targets():
    sequences = toy.sequences([[[0]] + [[10]] * 2000])
    clean, noisy = (build(sequences, ALL[:1], toy.HIERARCHY, noise) for noise in (None, Noise(0, 0, 0.3, 0)))
    assert all(bag in (set(), toy.ancestors(9)) for bag in bags(noisy))
    assert np.mean([not bag for bag in bags(noisy)]) == pytest.approx(0.3, abs=0.04)
    assert (noisy.terms.present == clean.terms.present).all()


def test_day_dropout_spares_birth_and_the_day_of_a_label():
    labelled = replace(SEQUENCES, label=ALL.astype(np.float32), first_target=None)
    batch = build(labelled, ALL, toy.HIERARCHY, Noise(0, 0, 0, 0.2))
    assert batch.time[:, -1].sum() == len(ALL)
    assert (batch.time[batch.row_days, 0] == 10 * (SEQUENCES.length[batch.rows] - 1)).all()
    assert (batch.labels == batch.rows).all()
    between = np.maximum(SEQUENCES.length - 2, 0).sum()
    assert (SEQUENCES.length.sum() - len(batch.time)) / between == pytest.approx(0.2, abs=0.04)
    assert (np.diff(batch.lengths) <= 0).all()
