"""What the searches come to: every model's predictions in one file, and the table of all trials."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from urllib.parse import quote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

from ..data.features.counts import POINT
from ..runtime.spreadsheet import to_csv
from ..runtime.steps import NoFacts, Step, Work
from ..runtime.store import Artifact


@dataclass(frozen=True)
class ModelLogits:
    task: str
    model: str
    artifacts: Sequence[Artifact]  # that hold them
    read: Callable[[], np.ndarray] = field(compare=False)  # NaN for a row that the model does not score
    rows: pd.DataFrame = field(compare=False)  # the task's part of the cohort

    @property
    def meds_file(self) -> str:
        return f"meds_predictions/{folder_name(self.task)}/{self.model}.parquet"


@dataclass(frozen=True)
class Collect(Step[NoFacts]):
    kind, version = "predictions", 3

    cohort: Artifact
    logits: Sequence[ModelLogits]
    trials: pd.DataFrame

    def make(self, out: Artifact, work: Work) -> NoFacts:
        (out / "trials.parquet").write_table(self.trials)
        (out / "trials.csv").write_bytes(to_csv(self.trials))
        with (out / "predictions.parquet").create() as stream, ExitStack() as stack:
            writer = None
            for each in self.logits:
                logit = each.read()
                scored = each.rows.assign(model=each.model, logit=logit, probability=expit(logit))[~np.isnan(logit)]
                table = pa.Table.from_pandas(scored, preserve_index=False)
                writer = writer or stack.enter_context(pq.ParquetWriter(stream, table.schema))
                writer.write_table(table)
                (out / each.meds_file).write_table(_as_meds(scored[scored.split == "test"]))
        return {}


def _as_meds(rows: pd.DataFrame) -> pd.DataFrame:
    """In the schema that meds-evaluation reads. No threshold is chosen, so there is no predicted class."""
    return rows[POINT].assign(
        boolean_value=rows.label,
        predicted_boolean_value=pd.Series(pd.NA, rows.index, "boolean"),
        predicted_boolean_probability=rows.probability.astype(np.float32),
    )


def folder_name(task: str) -> str:
    """A task's name as one harmless part of a path."""
    return quote(task, safe=" ").replace(".", "%2E")
