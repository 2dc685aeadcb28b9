"""A causal transformer over sequences laid end to end. Only attention sees any padding."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..batches import TIME_FEATURES, offsets, positions, spans
from ..schedule import Network

if TYPE_CHECKING:
    from ..kernels.gpu.packing import Packing


class Padding:
    """Sequences of like length, padded into one rectangle for each group. Causal attention never sees the padding."""

    def __init__(self, lengths: np.ndarray, device: torch.device) -> None:
        group = np.ceil(np.log2(np.maximum(lengths, 8)))
        leaders = np.flatnonzero(np.diff(group, prepend=-1))  # each group's first, and so longest, sequence
        counts = np.diff(leaders, append=len(lengths))
        padded = np.repeat(lengths[leaders], counts)
        self.shapes = [(int(count), int(length)) for count, length in zip(counts, lengths[leaders], strict=True)]
        self.position = torch.as_tensor(positions(lengths), device=device)
        self.slots = torch.as_tensor(spans(offsets(padded)[:-1], lengths), device=device)

    def attend(self, mixed: Tensor) -> Tensor:
        """(days, 3, heads, head width) to (days, heads × head width)."""
        sizes = [count * length for count, length in self.shapes]
        padded = mixed.new_zeros(sum(sizes), *mixed.shape[1:]).index_copy_(0, self.slots, mixed)
        outputs = []
        for block, shape in zip(padded.split(sizes), self.shapes, strict=True):
            query, key, value = (part.transpose(1, 2) for part in block.unflatten(0, shape).unbind(2))
            attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
            outputs.append(attended.transpose(1, 2).reshape(len(block), -1))
        return torch.cat(outputs).index_select(0, self.slots)


class Block(nn.Module):
    def __init__(self, network: Network, heads: int, head_width: int, feed_forward: int) -> None:
        super().__init__()
        width, inner = network.width, heads * head_width
        self.shape = (3, heads, head_width)
        self.mix = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * inner))
        self.merge = nn.Sequential(nn.Linear(inner, width), nn.Dropout(network.dropout))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, feed_forward),
            nn.GELU(),
            nn.Linear(feed_forward, width),
            nn.Dropout(network.dropout),
        )

    def forward(self, x: Tensor, padding: "Padding | Packing") -> Tensor:
        x = x + self.merge(padding.attend(self.mix(x).unflatten(1, self.shape)))
        return torch.add(x, self.feed_forward(x))


class Transformer(nn.Module):
    def __init__(self, network: Network, layers: int, heads: int, head_width: int, feed_forward: int) -> None:
        super().__init__()
        self.waves, self.head_width = max(1, network.width // 4), head_width
        self.enter = nn.Linear(network.width + TIME_FEATURES + 4 * self.waves, network.width)
        self.blocks = nn.ModuleList(Block(network, heads, head_width, feed_forward) for _ in range(layers))
        self.norm = nn.LayerNorm(network.width)

    def packs(self, processors: int, shared_memory: int) -> bool:
        """Whether flash attention takes heads of this width."""
        return self.head_width % 8 == 0 and self.head_width <= 128

    def forward(self, days: Tensor, lengths: "np.ndarray | Packing", age: Tensor) -> Tensor:
        """(days, width + time features) to (days, width). The longest sequence comes first; `age` is in days."""
        padding = Padding(lengths, days.device) if isinstance(lengths, np.ndarray) else lengths
        exponents = torch.arange(self.waves, device=days.device, dtype=days.dtype) / self.waves
        # The fastest wave of age takes half a year: the gap feature already tells of anything shorter.
        angles = torch.cat([padding.position[:, None] / 10_000**exponents, age[:, None] / (30 * 1000**exponents)], 1)
        x = self.enter(torch.cat([days, angles.sin(), angles.cos()], dim=1)).to(days.dtype)
        for block in self.blocks:
            x = block(x, padding)
        return self.norm.forward(x)
