"""The metrics. One that is listed here is bootstrapped, tabulated, drawn and sent to MLflow."""

import inspect
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType


@dataclass(frozen=True)
class Metric:
    title: str
    better: int = 0  # the sign of an improvement; a metric that has one is also compared, and scored for each repair
    ideal: float | None = None  # drawn as a guide
    module: str = ""  # beside this file, with a function `score(logit, label, weight)`; none for a compiled metric
    undefined: str = "no replicate gave a number"  # the note where it has no value

    def load(self) -> ModuleType:
        return import_module(f".{self.module}", __package__)


NO_LINE = "the predictions are all equal, or separate the classes"

DEFINITIONS = {
    "auroc": Metric("AUROC", better=1),
    "auprc": Metric("Calibrated AUPRC", better=1, undefined="the ID test rows give no reference prevalence"),
    "ace": Metric("ACE", better=-1),
    "log_loss": Metric("Log loss", better=-1),
    "calibration_slope": Metric("Calibration slope", ideal=1, undefined=NO_LINE),
    "calibration_intercept": Metric("Calibration intercept", ideal=0, undefined=NO_LINE),
    "calibration_ratio": Metric("Observed / expected", ideal=1),
}


def recipe() -> list[object]:
    """For the keys of stored scores, so that a metric that is added or edited is computed."""
    return [(name, each, each.module and inspect.getsource(each.load())) for name, each in DEFINITIONS.items()]
