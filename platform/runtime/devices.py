"""The device of neural work. It is what the scheduler gave the task, whatever other cards torch can see."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from ..errors import RunError

T = TypeVar("T")

_GPUS = ContextVar("gpus", default=0.0)


def call_with(gpus: float, function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that may use this share of a GPU. Anything else runs on the CPU."""
    token = _GPUS.set(gpus)
    try:
        return function(*arguments)
    finally:
        _GPUS.reset(token)


def given() -> tuple[str, float]:
    """The device of the running task, and the share of its memory that the task may plan for."""
    if not (gpus := _GPUS.get()):
        return "cpu", 1
    if fault := gpu_fault():
        raise RunError(f"A task was given a GPU that it cannot use: {fault}.")
    return "cuda", gpus


def describe(device: str) -> str:
    import torch

    return device if device == "cpu" else f"cuda ({torch.cuda.get_device_name(device)})"


def gpu_fault() -> str | None:
    """Why torch cannot use the GPUs that this process sees, if so. It takes none of their memory."""
    import torch

    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA"
    try:
        torch.cuda.init()
    except RuntimeError as error:  # such as a driver that is older than torch's CUDA
        return f"torch {torch.__version__} says: {str(error).partition('. ')[0].rstrip('.')}"
    oldest = min(map(int, re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))), default=0)
    for card in range(torch.cuda.device_count()):
        major, minor = torch.cuda.get_device_capability(card)
        if 10 * major + minor < oldest:
            return f"torch {torch.__version__} has no code for a card as old as the {torch.cuda.get_device_name(card)}"
    return None
