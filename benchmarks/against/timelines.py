"""Random timelines of the paper's shape: 38 days a patient, skewed, with 26 codes a day over 10,000 nodes."""

import numpy as np
from scipy import sparse

from ehrshift.train.batches import Hierarchy, Lists, Sequences, offsets, spans

LEVELS = (5, 60, 600, 9335)
NODES, CODES_A_DAY, PROFILES = sum(LEVELS), 26, 50


def hierarchy() -> Hierarchy:
    """Each node has a parent in the level above, and three in ten have a second. Token n + 1 is node n."""
    rng, edges = np.random.default_rng(0), offsets(np.array(LEVELS))
    child = np.arange(LEVELS[0], NODES)
    child = np.concatenate([child, child[rng.random(len(child)) < 0.3]])
    level = np.searchsorted(edges, child, side="right") - 1
    up = sparse.csr_array((np.ones(len(child)), (child, rng.integers(edges[level - 1], edges[level]))), (NODES, NODES))
    closure = sparse.linalg.matrix_power(up + sparse.eye_array(NODES), len(LEVELS)).tocsr()
    down = up.T.tocsr()
    return Hierarchy(
        Lists(np.append(0, closure.indptr).astype(np.int64), closure.indices.astype(np.int32)),
        Lists(down.indptr.astype(np.int64), down.indices.astype(np.int32)),
        np.arange(LEVELS[0], dtype=np.int32),
    )


def timelines(patients: int, seed: int) -> Sequences:
    """Codes follow Zipf's law. Half of them are ranked by the patient's profile, which an encoder can learn."""
    rng, number = np.random.default_rng(seed), np.arange(patients)
    length = np.clip(rng.lognormal(np.log(23), 1, patients).astype(np.int64), 2, 4000)
    owner, step, ends = np.repeat(number, length), spans(0 * length, length), length.cumsum()
    sizes = np.where(step, 1 + rng.poisson(CODES_A_DAY - 1, len(step)), 1)
    rank = (LEVELS[-1] ** rng.random(sizes.sum())).astype(np.int64)
    shift = np.repeat(rng.integers(PROFILES, size=patients)[owner], sizes) * (rng.random(len(rank)) < 0.5)
    tokens = (NODES - (rank + shift * (LEVELS[-1] // PROFILES)) % LEVELS[-1]) * np.repeat(step > 0, sizes)
    days, date = Lists(offsets(sizes), tokens.astype(np.int32)), 30 * step + rng.integers(30, size=len(step))
    age = np.where(step, date + rng.integers(7000, 30_000, patients)[owner], 0).astype(np.float32)
    last, rows = ends - 1, Lists(np.arange(patients + 1), number)
    return Sequences(
        days, date, age, number, ends - length, last, length, days.starts[ends], rows, last, first_target=0 * number
    )
