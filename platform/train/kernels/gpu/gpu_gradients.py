"""A whole step on the GPU: the processor sends each day's tokens, and waits for nothing."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...batches import Batch, Hierarchy, Lists, offsets
from ...encoders.encoder import Learner, Outcome
from ...gradients import Steps
from . import terms
from .graphs import Graphs, Inputs
from .packing import Packing, longest, pack


class GpuSteps(Steps):
    def __init__(self, model: Learner, hierarchy: Hierarchy) -> None:
        super().__init__(model)
        children, nodes = hierarchy.children, len(hierarchy.children)
        by_child = np.argsort(children.values, kind="stable")
        parents = Lists(offsets(np.bincount(children.values, minlength=nodes)), children.owners()[by_child])
        self.nodes, self.parents = self._table(hierarchy.nodes), self._table(parents)
        self.width = -(-nodes // 64) * 64  # the matrix units need aligned rows
        self.graphs = Graphs(model.bias.device)
        # Odd sizes go last, so that the others' gradients stay aligned for the optimiser.
        self.parameters = sorted(model.parameters(), key=lambda parameter: parameter.numel() % 4)
        sizes = [parameter.numel() for parameter in self.parameters]
        self.flat = model.bias.new_zeros(sum(sizes))
        self.gradients = [part.view_as(p) for part, p in zip(self.flat.split(sizes), self.parameters, strict=True)]

    def _table(self, lists: Lists) -> terms.Table:
        return self.model.encoder.tensor(lists.starts), self.model.encoder.tensor(lists.values)

    def answers(self, batch: Batch) -> Tensor:
        answers = self._answers({name: self.model.encoder.tensor(array) for name, array in pack(batch).items()})
        return torch.stack([(answers == each).sum(0) for each in (terms.NO, terms.YES)], 1)[: len(self.model.bias)]

    def sums(self, batch: Batch) -> Tensor:
        bound = longest(batch)
        sums = self.graphs.run((self.model.training, bound), partial(self._sums, bound), pack(batch))
        if self.model.training:
            for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
                parameter.grad = gradient
        return sums

    def _answers(self, batch: Inputs) -> Tensor:
        if "answers" in batch:
            return batch["answers"]
        present = terms.mark((batch["day_starts"], batch["tokens"]), self.nodes, self.width, torch.int8)
        return terms.ask(present, batch["before_target"], self.parents)

    def _sums(self, bound: int, batch: Inputs) -> Tensor:
        model, encoder = self.model, self.model.encoder
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False), torch.set_grad_enabled(model.training):
            marks = terms.mark((batch["day_starts"], batch["inputs"]), self.nodes, self.width, torch.bfloat16)
            embedding = functional.pad(encoder.embedding.bfloat16(), (0, 0, 0, self.width - len(encoder.embedding)))
            codes = marks @ embedding / marks.sum(1, True, dtype=torch.float32).clamp(min=1)
            packing = Packing(batch["starts"], batch["lengths"], batch["position"], bound)
            states = encoder.states(codes, batch["time"], packing)
            if isinstance(model, Outcome):
                logits = model.logit(encoder.output(states.index_select(0, batch["row_days"])))
            else:
                logits = encoder.output(states) @ embedding.T
        sums: Tensor = terms.CrossEntropy.apply(logits, model.bias, self._answers(batch))  # type: ignore[no-untyped-call]
        if model.training:
            gradients = torch.autograd.grad(sums[0] / sums[1].detach(), self.parameters)
            torch.cat([gradient.flatten() for gradient in gradients], out=self.flat)
        return sums.detach()
