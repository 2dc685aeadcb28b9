"""Each addition's row in its table. They are added before the study file's keys are made from the tables."""

from dataclasses import dataclass

from ehrshift.data.cohort import tasks
from ehrshift.data.sources import export
from ehrshift.train.axes import Positive, Values
from ehrshift.train.catalogue import ENCODERS, HEADS, MODELS, OBJECTIVES, Component, Head, Objective, all_models

from . import register, weekend


@dataclass(frozen=True)
class GapGrid:
    """Apart from its objective, so that reading a study does not import torch."""

    within: Values[Positive] = (30,)


ENCODERS["mlp"] = Component("MLP", "additions.perceptron:Perceptron", ".axes:NetworkGrid")
HEADS["centroid"] = Head("centroid", "additions.centroid", "additions.centroid:CentroidGrid")
OBJECTIVES["gap"] = Objective("Gap", "additions.gap:Gap", "additions.rows:GapGrid")
MODELS.update(all_models())
tasks.BUILT_IN["weekend"] = weekend.WEEKEND
export.READERS += (register.READER,)
