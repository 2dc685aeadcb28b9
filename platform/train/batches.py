"""Batches of patient days. Every draw is a hash of the seed, the epoch and the patient, so no worker count shows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..data.hashing import fraction, hashed, mix, uniform
from ..runtime.compiled import compiled

TIME_FEATURES = 5
_mix, _fraction = compiled(mix), compiled(fraction)


@dataclass(frozen=True)
class Lists:
    """A ragged array of integers: list i is `values[starts[i] : starts[i + 1]]`."""

    starts: np.ndarray  # int64
    values: np.ndarray  # int32

    def __len__(self) -> int:
        return len(self.starts) - 1

    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), np.diff(self.starts))


@dataclass(frozen=True)
class Hierarchy:
    nodes: Lists  # of each token: its node and all ancestors
    children: Lists  # of each node
    roots: np.ndarray


@dataclass(frozen=True)
class Sequences:
    """Timelines as an encoder reads them. A sequence is a birth day and a run of later days; rows point into it."""

    days: Lists  # the tokens of each day
    date: np.ndarray  # (days,) since 1970
    age: np.ndarray  # (days,) in days; NaN where the birth is unknown
    subject: np.ndarray  # (sequences,) and so are the next four
    birth: np.ndarray  # its first day
    last: np.ndarray  # its last day
    length: np.ndarray  # days, birth included
    cut: np.ndarray  # where the tokens of its last day end: a prediction at noon sees half a day
    rows: Lists  # the rows of each sequence
    row_day: np.ndarray  # (rows,) the day whose output is the row's representation
    label: np.ndarray | None = None  # (rows,) for end-to-end training
    first_target: np.ndarray | None = None  # (rows,) for pretraining: earlier dates are inputs only


@dataclass(frozen=True)
class Noise:
    seed: int
    epoch: int
    codes: float
    days: float


@dataclass(frozen=True)
class Terms:
    """The binary questions of the objective: which `nodes` come after each of some `days`."""

    days: np.ndarray
    nodes: Lists
    present: np.ndarray


@dataclass(frozen=True)
class Batch:
    """Sequences laid end to end, the longest first."""

    hierarchy: Hierarchy
    lengths: np.ndarray
    tokens: Lists  # of each day
    inputs: Lists  # the same, with token 0 for each that was dropped
    time: np.ndarray  # (days, TIME_FEATURES), not yet standardised
    rows: np.ndarray
    row_days: np.ndarray
    labels: np.ndarray | None
    targets: np.ndarray | None  # the days to predict, each from the day before

    @property
    def asks(self) -> bool:
        return len(self.rows if self.targets is None else self.targets) > 0

    @cached_property
    def bags(self) -> Lists:
        """The nodes of each day's inputs."""
        return _union(self.inputs, self.hierarchy.nodes, len(self.hierarchy.children))[0]

    @cached_property
    def terms(self) -> Terms:
        """The children of the root and of a target's nodes. Each present node is among them, as its parents are."""
        assert self.targets is not None
        starts, children = self.tokens.starts, self.hierarchy.children
        days = _gather(self.tokens.values, starts[self.targets], np.diff(starts)[self.targets])
        present, _ = _union(days, self.hierarchy.nodes, len(children))
        return Terms(self.targets - 1, *_union(present, children, len(children), self.hierarchy.roots))


def spans(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`arange(start, start + size)` for each pair, joined."""
    return np.asarray(np.repeat(starts - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum()))


def positions(lengths: np.ndarray) -> np.ndarray:
    """Each day's place in its sequence, for sequences laid end to end."""
    return spans(np.zeros_like(lengths), lengths)


def offsets(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], sizes.cumsum()]).astype(np.int64)


def plan(sequences: Sequences, batch_days: int, noise: Noise | None = None) -> list[np.ndarray]:
    """An epoch's batches, as sequence numbers: shuffled in training, and otherwise by length, which is faster."""
    if noise:
        order = np.argsort(uniform("order", noise.seed, noise.epoch, np.arange(len(sequences.length))), kind="stable")
    else:
        order = np.argsort(-sequences.length, kind="stable")
    batch = offsets(sequences.length[order])[:-1] // batch_days
    return np.split(order, np.flatnonzero(np.diff(batch)) + 1) if len(order) else []


def share(sequences: Sequences, chosen: np.ndarray, rank: int, workers: int) -> np.ndarray:
    """One worker's part of a batch: sequences are dealt by length, back and forth, to even the load."""
    turn, seat = np.divmod(np.arange(len(chosen)), workers)
    dealt = chosen[np.argsort(-sequences.length[chosen], kind="stable")]
    return np.asarray(dealt[np.where(turn % 2, workers - 1 - seat, seat) == rank])


def build(sequences: Sequences, chosen: np.ndarray, hierarchy: Hierarchy, noise: Noise | None = None) -> Batch:
    s, lengths = sequences, sequences.length[chosen]
    owner, firsts = np.repeat(np.arange(len(chosen)), lengths), offsets(lengths)[:-1]
    day = spans(s.last[chosen] - lengths + 1, lengths)
    day[firsts] = s.birth[chosen]
    row_counts = s.rows.starts[chosen + 1] - s.rows.starts[chosen]
    rows = s.rows.values[spans(s.rows.starts[chosen], row_counts)]
    row_days = np.repeat(firsts + lengths - 1 - s.last[chosen], row_counts) + s.row_day[rows]

    kept = np.ones(len(day), bool)
    if noise:
        kept = uniform("day", noise.seed, noise.epoch, s.subject[chosen][owner], s.date[day]) >= noise.days
        kept[firsts] = True
        if s.label is not None:
            kept[row_days] = True
    lengths = np.bincount(owner[kept], minlength=len(chosen))
    # Dropout has changed the lengths, so the kept days are laid out again, the longest sequence first.
    order = np.flatnonzero(kept)[np.argsort(-lengths[owner[kept]], kind="stable")]
    moved = np.zeros(len(day), np.int64)
    moved[order] = np.arange(len(order))
    day, sequence = day[order], chosen[owner[order]]

    first = day == s.birth[sequence]
    sizes = np.where(day == s.last[sequence], s.cut[sequence], s.days.starts[day + 1]) - s.days.starts[day]
    inputs = tokens = _gather(s.days.values, s.days.starts[day], sizes)
    if noise and noise.codes:
        keys = hashed("code", noise.seed, noise.epoch, s.subject[sequence], s.date[day])
        inputs = Lists(tokens.starts, _drop(tokens.starts, tokens.values, keys, noise.codes))

    targets = None
    if s.first_target is not None:
        first_row = s.rows.values[s.rows.starts[sequence]]
        targets = np.flatnonzero(~first & (s.date[day] >= s.first_target[first_row]))
    labels = None if s.label is None else s.label[rows]
    time = _time_features(s.date[day], s.age[day], first)
    return Batch(hierarchy, -np.sort(-lengths), tokens, inputs, time, rows, moved[row_days], labels, targets)


def _gather(values: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> Lists:
    ends = offsets(sizes)
    return Lists(ends, _copy(values, starts, ends))


@compiled
def _copy(values: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    copied = np.empty(ends[-1], np.int32)
    for item in range(len(starts)):
        for entry in range(ends[item + 1] - ends[item]):
            copied[ends[item] + entry] = values[starts[item] + entry]
    return copied


@compiled
def _drop(starts: np.ndarray, tokens: np.ndarray, keys: np.ndarray, share: float) -> np.ndarray:
    """Token 0, which brings no node, replaces a share of the tokens. Each draws from its day's key and its place."""
    kept = np.empty_like(tokens)
    for day in range(len(keys)):
        for place in range(starts[day + 1] - starts[day]):
            draw = _fraction(_mix(keys[day] ^ np.uint64(place)))
            kept[starts[day] + place] = tokens[starts[day] + place] * (draw >= share)
    return kept


def _time_features(date: np.ndarray, age: np.ndarray, first: np.ndarray) -> np.ndarray:
    gap = np.where(first, 0, np.where(np.roll(first, 1), age, date - np.roll(date, 1)))
    return np.stack([age, np.log1p(age), gap, np.log1p(gap), first], axis=1).astype(np.float32)


def _union(bags: Lists, table: Lists, width: int, always: np.ndarray | None = None) -> tuple[Lists, np.ndarray]:
    """For each bag, the union of `always` and of `table[m]` for its members m; and which of those are in the bag."""
    marked = always is not None
    always = np.empty(0, np.int32) if always is None else always
    most = int((table.starts[bags.values + 1] - table.starts[bags.values]).sum()) + len(bags) * len(always)
    starts, values, member = np.zeros(len(bags) + 1, np.int64), np.empty(most, np.int32), np.zeros(most, bool)
    _fill(bags.starts, bags.values, table.starts, table.values, always, marked, width, starts, values, member)
    return Lists(starts, values[: starts[-1]]), member[: starts[-1]]


@compiled
def _fill(
    bag_starts: np.ndarray,
    bags: np.ndarray,
    table_starts: np.ndarray,
    table: np.ndarray,
    always: np.ndarray,
    marked: bool,
    width: int,
    starts: np.ndarray,
    values: np.ndarray,
    member: np.ndarray,
) -> None:
    listed, held = np.full(width, -1), np.full(width, -1)  # the last bag that listed, and that held, each value
    size = 0
    for bag in range(len(bag_starts) - 1):
        for value in always:
            listed[value], values[size] = bag, value
            size += 1
        for item in bags[bag_starts[bag] : bag_starts[bag + 1]]:
            if marked:
                held[item] = bag
            for value in table[table_starts[item] : table_starts[item + 1]]:
                if listed[value] != bag:
                    listed[value], values[size] = bag, value
                    size += 1
        starts[bag + 1] = size
        if marked:
            for position in range(starts[bag], size):
                member[position] = held[values[position]] == bag
