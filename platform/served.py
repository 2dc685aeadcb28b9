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
        """`rows` has `subject_id`, `prediction_time` and `data`, the path of the export that holds the patients.

        Each row of the answer has `predict`'s `warnings`, since a REST caller sees nothing else.
        """
        if not isinstance(rows, pd.DataFrame) or "data" not in rows or rows["data"].nunique() != 1:
            raise InputError("Give a DataFrame whose column `data` is the path of one OMOP or MEDS export.")
        scored = api.predict(self.folder, rows["data"].iloc[0], rows, quiet=True)
        return scored.assign(warnings=" ".join(scored.attrs["notes"]))


def _load_pyfunc(folder: str) -> Served:
    return Served(folder)
