"""The made-up vocabulary: domain, system, family and leaf, with a family for each topic and domain.

A topic is something hidden that gives rise to codes. Each has the same slots, and leaf = topic × SLOTS + slot.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from .admissions import ILLNESSES
from .columns import Array, Columns, select, stack
from .patients import DISEASES
from .timing import RECODING_DAY, day_of

DOMAINS = ("Condition", "Procedure", "Drug", "Measurement", "Observation", "Device")
BILLED_DOMAINS = 2  # the first two
DOMAIN_SLOTS = (14, 8, 18, 14, 4, 2)
SLOTS = sum(DOMAIN_SLOTS)

# The first topic of each kind. Severity and frailty have one topic a grade.
GRADES = 5
ROUTINE, INTENSIVE, SEVERITY = 0, 1, 2
FRAILTY = SEVERITY + GRADES
DISEASE = FRAILTY + GRADES
ILLNESS = DISEASE + DISEASES
TOPICS = ILLNESS + ILLNESSES
SYSTEMS = 10

LEAVES = TOPICS * SLOTS
FATAL = LEAVES  # one more leaf, which no topic uses

# The first concept id of each level.
ROOT_ID, SYSTEM_ID, FAMILY_ID = 2_000_000_001, 2_000_000_100, 2_000_001_000
LEAF_ID, SUCCESSOR_ID = 2_000_010_000, 2_000_020_000


@dataclass(frozen=True)
class Leaves:
    """One entry a leaf."""

    domain: Array
    families: Array  # (leaves, 2); the two are equal where a leaf has one parent
    retired: Array  # by the recoding
    centre: Array  # a lab result is centre × exp(spread × z), where z is loading × the hidden state, plus noise
    spread: Array
    loading: Array
    has_range: Array


@cache
def leaves() -> Leaves:
    rng = np.random.default_rng(2)  # not the user's seed: every export has the same vocabulary
    topic = np.append(np.arange(LEAVES) // SLOTS, INTENSIVE)
    domain = np.append(np.tile(np.repeat(np.arange(len(DOMAINS)), DOMAIN_SLOTS), TOPICS), 0)
    count = len(topic)
    second = np.where(rng.random(count) < 0.08, rng.integers(TOPICS, size=count), topic)
    return Leaves(
        domain=domain,
        families=domain[:, None] * TOPICS + np.column_stack([topic, second]),
        retired=(rng.random(count) < 0.6) & (topic >= SEVERITY),
        centre=np.exp(rng.uniform(1, 5.5, count)),
        spread=rng.uniform(0.08, 0.3, count),
        loading=rng.choice([-1, 1], count) * rng.uniform(0.2, 1.1, count),
        has_range=rng.random(count) < 0.8,
    )


def concepts(recoding: bool) -> tuple[Columns, Columns]:
    """The made-up rows of `concept`, and all of `concept_ancestor`."""
    root = np.arange(len(DOMAINS))
    system = np.arange(len(DOMAINS) * SYSTEMS)
    family = np.arange(len(DOMAINS) * TOPICS)
    leaf = np.arange(LEAVES + 1)
    retired = leaves().retired & recoding
    rows = stack(
        [
            _level("root", ROOT_ID + root, root),
            _level("system", SYSTEM_ID + system, system // SYSTEMS),
            _level("family", FAMILY_ID + family, family // TOPICS),
            _level("code", LEAF_ID + leaf, leaves().domain),
            select(_level("code", SUCCESSOR_ID + leaf, leaves().domain), retired),
        ]
    )
    ids = rows["concept_id"]
    rows["valid_start_date"] = np.where(ids >= SUCCESSOR_ID, RECODING_DAY, 0)
    rows["valid_end_date"] = np.where(np.isin(ids, LEAF_ID + leaf[retired]), RECODING_DAY - 1, day_of(2099, 12, 31))

    # Every path up from every concept, as (paths, levels). A leaf with two parents has two paths.
    def above(family: Array) -> list[Array]:
        domain, topic = np.divmod(family, TOPICS)
        return [FAMILY_ID + family, SYSTEM_ID + domain * SYSTEMS + topic * SYSTEMS // TOPICS, ROOT_ID + domain]

    paths = [[ROOT_ID + root], [SYSTEM_ID + system, ROOT_ID + system // SYSTEMS], above(family)]
    for parent in leaves().families.T:
        paths += [[LEAF_ID + leaf, *above(parent)], [SUCCESSOR_ID + leaf[retired], *above(parent[retired])]]
    triples = [np.column_stack([up, path[0], np.full(len(up), n)]) for path in paths for n, up in enumerate(path)]
    ancestor, descendant, levels = np.unique(np.concatenate(triples), axis=0).T
    return rows, {
        "ancestor_concept_id": ancestor,
        "descendant_concept_id": descendant,
        "min_levels_of_separation": levels,
        "max_levels_of_separation": levels,
    }


def _level(level: str, ids: Array, domain: Array) -> Columns:
    names, numbers = np.array(DOMAINS)[domain], (ids - ROOT_ID + 1).astype(str)
    return {
        "concept_id": ids,
        "concept_name": np.strings.add("Made-up ", np.strings.lower(names)) + f" {level} " + numbers,
        "domain_id": names,
        "concept_class_id": np.full(len(ids), level.title()),
        "concept_code": np.strings.add("SIM", numbers),
    }
