"""The recurrence and attention over a packed batch."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional
from torch.nn.attention.varlen import varlen_attn

from .recurrence import Recurrence


@dataclass(frozen=True)
class Packing:
    """What an encoder gets in place of the sequences' lengths."""

    starts: Tensor  # of each sequence
    lengths: Tensor
    position: Tensor  # of each day in its sequence
    longest: int

    def recur(self, days: Tensor, w_input: Tensor, w_state: Tensor, b_input: Tensor, b_state: Tensor) -> Tensor:
        aligned = (0, -days.shape[1] % 8)  # as the matrix units need their rows
        inputs = functional.linear(functional.pad(days, aligned), functional.pad(w_input, aligned), b_input)
        states: Tensor = Recurrence.apply(inputs, w_state, b_state, self.starts, self.lengths)  # type: ignore[no-untyped-call]
        return states

    def attend(self, mixed: Tensor) -> Tensor:
        """(days, 3, heads, head width) to (days, heads × head width)."""
        (query, key, value), longest = mixed.unbind(1), self.longest
        attended = varlen_attn(query, key, value, self.starts, self.starts, longest, longest, window_size=(-1, 0))
        assert isinstance(attended, Tensor)
        return attended.flatten(1)
