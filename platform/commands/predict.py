"""`ehrshift predict`: a saved model on another export, through the code that training used."""

from contextlib import suppress
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

from ..data.cohort.labels import day, end_of_day
from ..data.cohort.tasks import BUILT_IN, read_points
from ..data.features.counts import POINT, Counts
from ..data.features.tokens import locate, micros
from ..data.sources.sharding import ALWAYS, each_shard, read_clocks, read_events, read_persons
from ..errors import InputError
from ..runtime.store import Artifact, Place
from ..stages.events import Source, read_source
from ..stages.features import adopt, count
from ..stages.run import Run
from ..train import outputs
from ..train.catalogue import HEADS, MODELS
from ..train.outputs import Outputs
from ..train.saved_model import SavedFacts
from ..train.training import NetworkFacts
from .coverage import check_coverage

SCORES = [*POINT, "probability", "logit", "status"]


def check_target(target: Place, at: Place | None, representations: bool) -> None:
    if not target.uri.lower().endswith((".parquet",) if representations else (".parquet", ".csv")):
        raise InputError(f"--out: {target} must end in .parquet{'' if representations else ' or .csv'}.")
    if at == target:
        raise InputError("--out would overwrite --at. Name another file.")
    if target.exists() and not _holds_scores(target):
        raise InputError(f"--out would overwrite {target}, which predict did not write. Name another file.")


def _holds_scores(file: Place) -> bool:
    """Whether a file has the columns that `predict` writes and no others, or nothing to lose."""
    if not file.info().is_file or not file.info().size:
        return bool(file.info().is_file)
    with file.open() as stream, suppress(ValueError):
        parquet = file.uri.lower().endswith(".parquet")
        names = pq.read_schema(stream).names if parquet else stream.read(200).splitlines()[0].decode().split(",")
        return names in (SCORES, [*SCORES, "representation"])
    return False


def score(run: Run, model: Artifact[SavedFacts], at: Place, recalibrate: bool, representations: bool) -> pa.Table:
    """A row for each row of `at`, in its order."""
    facts, kind = model.facts, MODELS[model.facts["model"]]
    if representations and not (kind.encoder and kind.head):
        raise InputError(f"--representations: {facts['model']} has none. Choose a clmbr model.")
    read_points(at, "--at", run.study.data.notation, set())  # a mistake in it is found before the export is read
    source = read_source(run)
    given = read_points(at, "--at", run.study.data.notation, read_clocks(source.events))
    asked = _at_end_of_day(given) if facts.get("end_of_day", facts["task"] in BUILT_IN) else given
    points = asked[asked.subject_id.isin(read_persons(source.events).index)].drop_duplicates()
    points = points.sort_values(POINT, ignore_index=True)
    if points.empty:
        raise InputError(f"--at: none of the {len(asked):,} rows of {at} is of a patient in {run.study.data.path}.")

    inputs, every = _inputs(run, source, model, points), np.ones(len(points), bool)
    logits = np.empty(len(points))
    if kind.head:
        predict = HEADS[kind.head].predictor((model / "head.safetensors").read_arrays())
        for rows, block in inputs.blocks(every, pd.Index(model.frame("features").name)):
            logits[rows] = predict(block)
    elif isinstance(inputs, Outputs):
        logits[:] = inputs.transform(every)[:, 0]
    if recalibrate:
        intercept, slope = (facts["recalibration"][name] for name in ("intercept", "slope"))
        logits = intercept + slope * logits
        line = (
            f"intercept {intercept:.3f}, slope {slope:.3f}" if (intercept, slope) != (0, 1) else "none was recommended"
        )
        run.terminal.say(f"  Recalibration: {line}.")

    history = pd.concat(
        run.map_shards("histories", _has_history, each_shard(source.events, points=points))
    ).sort_index()
    found = {"probability": expit(logits), "logit": logits, "status": np.where(history, "scored", "no history")}
    if representations and isinstance(inputs, Outputs):
        values = inputs.transform(every)
        found["representation"] = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1]).cast(
            pa.list_(pa.float32())
        )
    row = pd.MultiIndex.from_frame(points).get_indexer(pd.MultiIndex.from_frame(asked))
    table = pa.table(found).take(pa.array(row, mask=row < 0))
    columns = {name: table[name] for name in found} | {"status": table["status"].fill_null("unknown patient")}
    return pa.table({**{name: given[name].to_numpy() for name in POINT}, **columns})


def _at_end_of_day(points: pd.DataFrame) -> pd.DataFrame:
    """A date alone, or its last minute, stands for the end of that day: only then is what has no time available."""
    times = points.prediction_time
    meant = (times == day(times)) | (times - day(times) >= pd.Timedelta(hours=23, minutes=59))
    return points.assign(prediction_time=times.mask(meant, end_of_day(times)))


def _inputs(run: Run, source: Source, model: Artifact[SavedFacts], points: pd.DataFrame) -> Counts | Outputs:
    features = adopt(run, source, model, "MODEL")
    check_coverage(run, source, model, features)
    if features.timelines:
        step = outputs.Apply(points, cast(Artifact[NetworkFacts], model), features.timelines)
        return Outputs(run.fill("scoring", {"": step}, source.shards, neural=True)[""], points)
    return count(run, source, model, {"": points})[""]


def _has_history(events: Artifact, shard: int, points: pd.DataFrame) -> pd.Series:
    """Whether anything dated is available by each point."""
    table = read_events(events, shard, ["subject_id", "available"])
    subject, time = table["subject_id"].to_numpy(), micros(table["available"].to_numpy())
    dated = time > micros(ALWAYS)
    starts, stops = locate(subject[dated], time[dated], points.subject_id.to_numpy(), micros(points.prediction_time))
    return pd.Series(stops > starts, points.index)
