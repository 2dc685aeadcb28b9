"""A whole step on the GPU: the processor sends each day's tokens, and waits for nothing."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from ...batches import Batch, Hierarchy
from ...gradients import Gradients
from ...objectives.learner import Learner
from .graphs import Graphs
from .packing import Packing
from .shapes import NO, YES, Inputs, longest, pack
from .terms import CrossEntropy, GpuHierarchy


class GpuGradients(Gradients):
    def __init__(self, model: Learner, hierarchy: Hierarchy) -> None:
        super().__init__(model)
        self.hierarchy, self.graphs = GpuHierarchy(hierarchy, model.bias.device), Graphs(model.bias.device)

    def answers(self, batch: Batch) -> Tensor:
        inputs = {name: self.model.encoder.tensor(array) for name, array in pack(batch, self.model.packed).items()}
        answers = self.model.packed_answers(inputs, self.hierarchy.ask)
        return torch.stack([(answers == each).sum(0) for each in (NO, YES)], 1)[: len(self.model.bias)]

    def sums(self, batch: Batch) -> Tensor:
        bound, arrays = longest(batch), pack(batch, self.model.packed)
        sums = self.graphs.run((self.model.training, bound), partial(self._sums, bound), arrays)
        if self.model.training:
            for parameter, part in zip(self.parameters, self.parts, strict=True):
                parameter.grad = part
        return sums

    def _sums(self, bound: int, batch: Inputs) -> Tensor:
        model, encoder, hierarchy = self.model, self.model.encoder, self.hierarchy
        precision = torch.autocast(model.bias.device.type, torch.bfloat16, cache_enabled=False)
        with precision, torch.set_grad_enabled(model.training):
            marks = hierarchy.mark(batch["day_starts"], batch["inputs"], torch.bfloat16)
            embedding = functional.pad(encoder.embedding.bfloat16(), (0, 0, 0, hierarchy.width - hierarchy.size))
            codes = marks @ embedding / marks.sum(1, True, dtype=torch.float32).clamp(min=1)
            packing = Packing(batch["starts"], batch["lengths"], batch["position"], bound)
            logits = model.packed_logits(batch, encoder.states(codes, batch["time"], packing), embedding)
        sums: Tensor = CrossEntropy.apply(logits, model.bias, model.packed_answers(batch, hierarchy.ask))  # type: ignore[no-untyped-call]
        if model.training:
            gradients = torch.autograd.grad(sums[0] / sums[1].detach(), self.parameters)
            torch.cat([gradient.flatten() for gradient in gradients], out=self.flat)
        return sums.detach()
