"""What `mlflow.pyfunc.load_model` makes of a saved model."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from . import api
from .errors import InputError


@dataclass(frozen=True)
class Served:
    folder: str

    def predict(self, rows: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """`rows` has `subject_id`, `prediction_time` and `data`, the path of the export that holds the patients."""
        if "data" not in rows or rows["data"].nunique() != 1:
            raise InputError("The rows need a column `data` that gives the path of one OMOP or MEDS export.")
        return api.predict(self.folder, rows["data"].iloc[0], rows, quiet=True)


def _load_pyfunc(folder: str) -> Served:
    return Served(folder)
