"""CUDA graphs. A step is hundreds of short kernels, which Python launches more slowly than the GPU runs them."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np
import torch
from torch import Tensor

from .shapes import Inputs


class Graphs:
    """Records a function once for each set of its inputs' shapes, and from then on replays it."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream, self.pool = device, torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self.recorded: dict[Hashable, tuple[Inputs, torch.cuda.CUDAGraph, Tensor]] = {}

    def run(self, name: Hashable, function: Callable[[Inputs], Tensor], arrays: Mapping[str, np.ndarray]) -> Tensor:
        key = name, *(array.shape for array in arrays.values())
        if key not in self.recorded:
            self.recorded[key] = self._record(function, arrays)
        inputs, graph, output = self.recorded[key]
        for part, array in arrays.items():
            inputs[part].copy_(torch.from_numpy(array).pin_memory(), non_blocking=True)
        graph.replay()
        return output.clone()  # the graphs share their memory

    def _record(
        self, function: Callable[[Inputs], Tensor], arrays: Mapping[str, np.ndarray]
    ) -> tuple[Inputs, torch.cuda.CUDAGraph, Tensor]:
        inputs = {part: torch.as_tensor(array, device=self.device) for part, array in arrays.items()}
        torch.cuda.synchronize(self.device)
        # A rehearsal compiles the kernels. Its random draws are undone, since a resumed run rehearses at other steps.
        with torch.cuda.stream(self.stream), torch.random.fork_rng(devices=[self.device]):
            function(inputs)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
            output = function(inputs)
        return inputs, graph, output
