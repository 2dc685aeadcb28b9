"""The columns of the result tables."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

Record = dict[str, Any]

_ESTIMATE = "estimate:float lower:float upper:float"
_SCORED = f"metric {_ESTIMATE} rows:int events:int note patients:int observed:float perfect_ace:float dropped:int"
_TESTED = (
    f"{_ESTIMATE} observed:float p:float p_holm:float significant:bool primary:bool headline:bool dropped:int note"
)

# A column without a type is text.
COLUMNS = {
    "metrics": f"task model years {_SCORED} period logit_sd:float",
    "comparisons": f"task model baseline years metric kind {_TESTED}",
    "decay": f"task model years metric {_TESTED}",
    "subgroups": f"task model years attribute level {_SCORED} logit_sd:float",
    "characteristics": "task years period attribute level rows:int events:int patients:int "
    "age_median:float age_q1:float age_q3:float",
    "calibration": "task model years bin:int rows:int events:int predicted:float observed:float",
    "decisions": "task model years threshold:float rows:int events:int true_positives:int false_positives:int "
    "net_benefit:float treat_all:float",
    "reclassification": "task model baseline years threshold:float rows:int to_right:int to_wrong:int "
    "share_to_right:float share_to_wrong:float",
}
# The tables of the explanations and of the back-test.
FOLLOW_UPS = {
    "drift": f"task years period prevalence:float {_ESTIMATE} unknown_share:float",
    "causes": "task years cause p:float p_holm:float named:bool",
    "loss_split": f"task model years part {_ESTIMATE}",
    "code_changes": "task code name change when patients:int effect:float p:float",
    "repairs": f"task model years update metric value:float {_ESTIMATE}",
    "recalibration": "task model recommended intercept:float slope:float chosen_on note",
}
_TYPES = {"": ("str", ""), "float": ("float64", np.nan), "int": ("int64", 0), "bool": ("bool", False)}


def table(name: str, records: Iterable[Record], **constant: object) -> pd.DataFrame:
    """A result table, with the same columns and types however few the records and whichever keys they lack."""
    listed = list(records)
    columns = {}
    for column, _, kind in (entry.partition(":") for entry in (COLUMNS | FOLLOW_UPS)[name].split()):
        dtype, blank = _TYPES[kind]
        default = constant.get(column, blank)
        columns[column] = pd.Series([record.get(column, default) for record in listed], dtype=dtype)
    return pd.DataFrame(columns)
