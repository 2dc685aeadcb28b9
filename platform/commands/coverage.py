"""Whether an export holds what a saved model reads. A model scores a missing table as a healthy patient."""

import numpy as np
import pandas as pd

from ..data.cohort.tasks import BUILT_IN
from ..data.features.tokens import SCALE, needs_range, ranges_of, scales_of
from ..data.sources import omop
from ..data.sources.sharding import each_shard, read_events
from ..errors import InputError
from ..runtime.store import Artifact
from ..stages.events import Source
from ..stages.features import Features
from ..stages.run import Run
from ..train.saved_model import SavedFacts, learnt_codes, read_names

MANY_PATIENTS = 30  # among whom a common kind of event cannot be absent by chance
COMMON_KIND = 0.05  # of the model's codes
LEAST_KNOWN = 0.8  # of the share of events that the model knew in its own study
MOST_UNSCALED = 0.05  # of the numeric results
STAYS = "visit_occurrence"
TABLES = {stem.upper(): table for table, (stem, _) in omop.CLINICAL.items()}


def check_coverage(run: Run, source: Source, model: Artifact[SavedFacts], features: Features) -> None:
    learnt, reached = learnt_codes(model, bool(features.timelines)), pd.Index(source.table("codes").code)
    known, own = source.share_of(learnt), model.facts.get("known")
    text = f"The model knows the codes of {known:.0%} of the events" + (f" ({own:.0%} in its study)" if own else "")
    if features.timelines:
        tokens = features.timelines.frame("tokens")
        tokens = tokens[tokens.name.isin(reached) & (tokens.nodes.str.len() > 0)]
        related = source.share_of(pd.Index(tokens.name).difference(learnt))
        text += f"; it reads {related:.0%} more only through their ancestors"
        reached = reached.union(read_names(model, neural=True)[tokens.nodes.explode().unique().astype(int)])
    _check_kinds(run, source, model, _kinds(learnt), _kinds(reached))
    if known < (LEAST_KNOWN * own if own else 0.5):
        run.note(f"{text}. If codes have changed since it was fitted, its scores may not hold.")
    else:
        run.terminal.say(f"  {text}.")
    _check_units(run, source, model)


def _kinds(codes: pd.Index) -> pd.Index:
    """A code's first part: in OMOP its table, and in MEDS mostly the same."""
    return codes.str.replace("(?s)/.*", "", regex=True)


def _check_kinds(run: Run, source: Source, model: Artifact[SavedFacts], learnt: pd.Index, present: pd.Index) -> None:
    shares = learnt.value_counts(normalize=True).drop(present.unique(), errors="ignore")
    if model.facts.get("stays", model.facts["task"] in BUILT_IN) and not source.has_stays:
        shares[STAYS if source.export.reader is omop.READER else "stays"] = 1.0
    no_file = np.zeros(len(shares), bool)
    if source.export.reader is omop.READER:
        shares = shares.rename(TABLES)
        no_file = shares.index.isin([*TABLES.values(), STAYS]) & ~shares.index.isin(source.export.tables)
    unexplained = ~shares.index.isin(run.study.data.absent)
    common, many = shares >= COMMON_KIND, source.events.facts["patients"] >= MANY_PATIENTS
    if missing := list(shares.index[unexplained & (no_file | common & many)]):
        raise InputError(
            f"--data: the model reads {', '.join(missing)}, and {run.study.data.path} has none. Export them too. If "
            f"these patients truly have none, add --set 'data.absent=[{', '.join(missing)}]'."
        )
    if lacking := list(shares.index[unexplained & (common | many)]):
        run.note(f"The model reads {', '.join(lacking[:9])}, and the export has none.")


def _check_units(run: Run, source: Source, model: Artifact[SavedFacts]) -> None:
    ranges = model.frame("ranges")
    if "unit" not in ranges or ranges.empty:
        return
    counts = run.map_shards("units", _count_results, each_shard(source.events))
    scales = ranges_of(pd.concat(counts).groupby(SCALE, as_index=False).sum(), ranges)
    scales = scales[scales.code.isin(ranges.code)]
    unscaled = scales[scales.low.isna()]
    if unscaled.results.sum() > MOST_UNSCALED * scales.results.sum():
        run.note(
            f"{unscaled.results.sum() / scales.results.sum():.0%} of the results with no reference range are in units "
            f"that the model has not seen, so it cannot tell low from high: {', '.join(unscaled.code.unique()[:5])}."
        )


def _count_results(events: Artifact, shard: int) -> pd.DataFrame:
    table = read_events(events, shard, [*SCALE, "value", "low", "high"])
    value, low, high = (table[name].to_numpy() for name in ("value", "low", "high"))
    scale, scales = scales_of(table, np.flatnonzero(needs_range(value, low, high)))
    return scales.assign(results=np.bincount(scale, minlength=len(scales)))
