"""A saved model: one folder that holds everything needed to score another export.

manifest.json        the format's version; how events are read; the network; the recalibration; what it has seen
ranges.parquet       the value ranges behind its low, normal and high
features.parquet     a head's count features, and head.safetensors its weights
vocabulary.parquet   an encoder's nodes, links.parquet their ontology, and weights.safetensors its weights
"""

import json
from collections.abc import Callable
from dataclasses import field
from typing import Any, NotRequired, TypedDict

import pandas as pd

from ..data.features.counts import BIN
from ..data.features.ranges import shareable_ranges
from ..data.features.timelines import TimelineFacts
from ..data.features.tokens import LEVELS, STATE, code_of
from ..data.features.vocabulary import WITHHELD
from ..errors import InputError
from ..runtime.steps import Step, Work
from ..runtime.store import MANIFEST, Artifact, Place, digest
from .training import NetworkFacts, network_of

KIND = "model"
FORMAT = 2  # 1 has one range for all units of a code, and `end_to_end` in place of `objective`


class Origin(TypedDict):
    """What a saved model knows of the study that made it."""

    task: str
    model: str  # its name in the catalogue
    settings: dict[str, Any]  # the selected point of its grid
    format: str  # of the export
    synthetic: bool
    data: dict[str, Any]  # the study's settings for reading events
    inpatient: list[str] | None
    years: dict[str, Any]
    seed: int  # of the split
    recalibration: dict[str, Any]
    # Format 1 lacks these.
    icu: NotRequired[list[str] | None]
    stays: NotRequired[bool]  # whether its export had any
    end_of_day: NotRequired[bool]  # whether all its prediction times were at the end of a day
    min_cell: NotRequired[int]


class SavedFacts(Origin):
    files: list[str]
    known: NotRequired[float]  # the share of its study's events whose codes it learnt; not in format 1
    # Only a model with an encoder has these.
    objective: NotRequired[str]
    network: NotRequired[dict[str, Any]]
    context: NotRequired[int]
    inputs: NotRequired[str]


class SavedFiles(TypedDict):
    files: list[str]


class Save(Step[SavedFiles]):
    """The saved model lies in `folder` of the step's result."""

    kind, version = "saved", 2

    folder: str
    origin: Origin
    ranges: Artifact
    head: Artifact | None
    network: Artifact[NetworkFacts] | None
    vocabulary: Artifact | None
    timelines: Artifact[TimelineFacts] | None
    share_of: Callable[[pd.Index], float] = field(compare=False)  # the study's events that have some codes

    def make(self, out: Artifact, work: Work) -> SavedFiles:
        model, facts = create(out / self.folder, out.key), dict(self.origin)
        copies: dict[str, Place] = {}
        if self.head:
            copies["head.safetensors"] = self.head / "weights.safetensors"
            copies["features.parquet"] = self.head / "features.parquet"
        if self.network and self.vocabulary and self.timelines:
            copies["weights.safetensors"] = self.network / "weights.safetensors"
            copies |= {name: self.vocabulary / name for name in ("vocabulary.parquet", "links.parquet")}
            network = network_of(self.network.facts)
            facts |= {"objective": network.objective, "network": network.settings}
            facts |= {"context": self.network.facts["context"], "inputs": self.timelines.facts["inputs"]}
        for name, place in copies.items():
            place.copy_to(model / name)
        # The percentiles of a rare code are single patients' results, and the model has no use for them.
        names = read_names(model, neural=bool(self.network))
        with_levels = code_of(names[names.str.endswith(tuple(STATE + level for level in LEVELS))])
        ranges = shareable_ranges(self.ranges.frame("ranges"), self.origin["min_cell"])
        (model / "ranges.parquet").write_table(ranges[ranges.code.isin(with_levels)])
        known = round(self.share_of(learnt_codes(model, neural=bool(self.network))), 2)
        files = [*copies, "ranges.parquet"]
        model.commit(facts | {"known": known, "files": files})
        return SavedFiles(files=[*files, MANIFEST])


def create(place: Place, key: str) -> Artifact[SavedFacts]:
    return Artifact(place, key, json.dumps({"kind": KIND, "version": FORMAT, "key": key}))


def open_model(place: Place, setting: str) -> Artifact[SavedFacts]:
    try:
        manifest = (place / MANIFEST).read_json()
    except (OSError, ValueError):
        manifest = None
    if not isinstance(manifest, dict) or manifest.get("kind") != KIND:
        raise InputError(
            f"{setting}: {place} is not a saved model: it has no {MANIFEST} of one. Name a folder such as "
            "results/models/TASK/MODEL."
        )
    if manifest["version"] > FORMAT:
        raise InputError(f"{setting}: {place} is of format {manifest['version']}, and needs a later ehrshift.")
    if absent := [name for name in manifest["facts"]["files"] if not (place / name).exists()]:
        raise InputError(f"{setting}: {place} lacks {absent[0]}. Copy the whole folder.")
    return create(place, digest(manifest))


def read_names(model: Artifact[SavedFacts], neural: bool) -> pd.Index:
    """The nodes, or the tokens of the count features, that a saved model reads."""
    names = (model / ("vocabulary.parquet" if neural else "features.parquet")).read_frame(["name"]).name
    return pd.Index(names.str.replace(f"{BIN}.*", "", regex=True))


def learnt_codes(model: Artifact[SavedFacts], neural: bool) -> pd.Index:
    """The codes that a saved model reads as themselves, and not only through their ancestors."""
    names = code_of(read_names(model, neural)).unique()
    names = names[~names.str.startswith(("AGE//", WITHHELD))]
    if not neural:
        return names
    aliases = model.frame("links").query("alias")
    return names.union(aliases.child[aliases.parent.isin(names)].unique())
