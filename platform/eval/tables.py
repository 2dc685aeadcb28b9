"""The result tables. Each declares its columns, and the small-count rules under which it may leave the hospital."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from ..runtime.spreadsheet import to_csv
from ..runtime.steps import Step, Work
from ..runtime.store import Artifact
from .privacy import counted, derived
from .privacy.suppression import Secrets

Record = dict[str, Any]
Tables = dict[str, pd.DataFrame]  # by name
Rule = Callable[[pd.DataFrame, Secrets], pd.DataFrame]

_TYPES = {"": ("str", ""), "float": ("float64", np.nan), "int": ("int64", 0), "bool": ("bool", False)}


@dataclass(frozen=True)
class Table:
    columns: str  # each as name:type, or by its name alone if it is text
    rules: list[Rule]  # applied in this order
    always: bool = False  # whether they apply even under `min_cell: 1`

    def __post_init__(self) -> None:
        if not self.rules:
            raise ValueError("A result table needs a small-count rule. If it counts no patients, that is `no_counts`.")

    @property
    def types(self) -> dict[str, str]:
        return {name: kind for name, _, kind in (column.partition(":") for column in self.columns.split())}


_ESTIMATE = "estimate:float lower:float upper:float"
_SCORED = f"metric {_ESTIMATE} rows:int events:int note patients:int observed:float perfect_ace:float dropped:int"
_TESTED = (
    f"{_ESTIMATE} observed:float p:float p_holm:float significant:bool primary:bool headline:bool dropped:int note"
)

TABLES = {
    "metrics": Table(f"task model years {_SCORED} period logit_sd:float", [derived.scores, counted.cells]),
    "subgroups": Table(f"task model years attribute level {_SCORED} logit_sd:float", [derived.scores, counted.cells]),
    "comparisons": Table(f"task model baseline years metric kind {_TESTED}", [derived.differences]),
    "decay": Table(f"task model years metric {_TESTED}", [derived.differences]),
    "characteristics": Table(
        "task years period attribute level rows:int events:int patients:int age_median:float age_q1:float age_q3:float",
        [counted.cells],
    ),
    "calibration": Table(
        "task model years bin:int rows:int events:int predicted:float observed:float",
        [derived.flat_curves, counted.curves, counted.calibration],
    ),
    "decisions": Table(
        "task model years threshold:float rows:int events:int true_positives:int false_positives:int "
        "net_benefit:float treat_all:float",
        [derived.flat_curves, counted.curves, counted.decisions],
    ),
    "reclassification": Table(
        "task model baseline years threshold:float rows:int to_right:int to_wrong:int "
        "share_to_right:float share_to_wrong:float",
        [counted.curves, counted.reclassification],
    ),
    "drift": Table(f"task years period prevalence:float {_ESTIMATE} unknown_share:float", [derived.drift]),
    "causes": Table("task years cause p:float p_holm:float named:bool", [derived.causes]),
    "loss_split": Table(f"task model years part {_ESTIMATE}", [derived.loss_split]),
    "code_changes": Table(
        "task code name change when patients:int effect:float p:float", [counted.code_changes], always=True
    ),
    "repairs": Table(f"task model years update metric value:float {_ESTIMATE}", [derived.repairs]),
    "recalibration": Table(
        "task model recommended intercept:float slope:float chosen_on note", [derived.recalibration]
    ),
}
EVALUATED = tuple(TABLES)  # those that eval/ computes. The rest come from a study's other stages.
TABLES |= {
    "attrition": Table("task rule removed:int left:int", [counted.attrition]),
    "accounting": Table("table outcome reason rows:int", [counted.accounting]),
    "availability": Table("rule events:int", [counted.alone("events")]),
    "suspects": Table(
        "code name window rows:int patients:int events:int sensitivity:float precision:float auroc:float task",
        [counted.suspects, derived.suspects],
    ),
    "trials": Table(
        "model task stage years settings validation_loss:float base_rate_loss:float epochs:int status selected:bool "
        "edge note device withheld:bool",
        [derived.trials],
    ),
    "probes": Table(
        "encoder kind settings pretraining_patients:int pretraining_loss:float task years log_loss:float auroc:float",
        [derived.probes, counted.alone("pretraining_patients")],
    ),
    "notes": Table("text", [counted.no_counts]),
}


def table(name: str, records: Iterable[Record] = (), **constant: object) -> pd.DataFrame:
    """A result table, with the same columns and types however few the records and whichever keys they lack."""
    listed = list(records)
    columns = {}
    for column, kind in TABLES[name].types.items():
        dtype, blank = _TYPES[kind]
        default = constant.get(column, blank)
        columns[column] = pd.Series([record.get(column, default) for record in listed], dtype=dtype)
    return pd.DataFrame(columns)


def stacked(parts: list[Tables]) -> Tables:
    """The tasks' tables of each name, one below the other."""
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: pd.concat([part[name] for part in parts if name in part], ignore_index=True) for name in names}


class Listed(TypedDict):
    tables: list[str]


class TableStep(Step[Listed]):
    """A step whose result is named tables."""

    def tables(self, work: Work) -> Tables:
        raise NotImplementedError

    def make(self, out: Artifact, work: Work) -> Listed:
        return write_tables(out, self.tables(work))


def write_tables(out: Artifact, tables: Mapping[str, pd.DataFrame], csv: bool = False) -> Listed:
    for name, each in tables.items():
        (out / f"{name}.parquet").write_table(each)
        if csv:
            (out / f"{name}.csv").write_bytes(to_csv(each))
    return Listed(tables=list(tables))


def read_tables(artifact: Artifact[Listed]) -> Tables:
    return {name: artifact.frame(name) for name in artifact.facts["tables"]}
