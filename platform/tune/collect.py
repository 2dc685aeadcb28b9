"""What the searches come to: every model's predictions in one file, and the table of all trials."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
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


class Collect(Step[NoFacts]):
    kind, version = "predictions", 3

    rows: Mapping[str, pd.DataFrame]  # by task
    logits: Sequence[tuple[str, str, np.ndarray]]  # a task, a model, and NaN for each row that it does not score
    trials: pd.DataFrame

    def make(self, out: Artifact, work: Work) -> NoFacts:
        (out / "trials.parquet").write_table(self.trials)
        (out / "trials.csv").write_bytes(to_csv(self.trials))
        with (out / "predictions.parquet").create() as stream, ExitStack() as stack:
            writer = None
            for task, model, logit in self.logits:
                scored = self.rows[task].assign(model=model, logit=logit, probability=expit(logit))[~np.isnan(logit)]
                table = pa.Table.from_pandas(scored, preserve_index=False)
                writer = writer or stack.enter_context(pq.ParquetWriter(stream, table.schema))
                writer.write_table(table)
                (out / meds_file(task, model)).write_table(_as_meds(scored[scored.split == "test"]))
        return {}


def _as_meds(rows: pd.DataFrame) -> pd.DataFrame:
    """In the schema that meds-evaluation reads. No threshold is chosen, so there is no predicted class."""
    return rows[POINT].assign(
        boolean_value=rows.label,
        predicted_boolean_value=pd.Series(pd.NA, rows.index, "boolean"),
        predicted_boolean_probability=rows.probability.astype(np.float32),
    )


def meds_file(task: str, model: str) -> str:
    return f"meds_predictions/{folder_name(task)}/{model}.parquet"


def folder_name(task: str) -> str:
    """A task's name as one harmless part of a path."""
    return quote(task, safe=" ").replace(".", "%2E")
