"""The comparisons that `peers.py` runs. Each checks that both sides agree, and yields what it timed."""

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Result:
    work: str
    peer: str
    ours: float  # seconds
    theirs: float
    note: str  # how closely the answers agree

    def __str__(self) -> str:
        times = f"{self.ours:.3g} s | {self.theirs:.3g} s | {self.theirs / self.ours:.1f}x"
        return f"| {self.work} | {self.peer} | {times} | {self.note} |"


def timed(function: Callable[..., T], *arguments: object) -> tuple[float, T]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def environment(folder: Path, *installs: str) -> Path:
    """The `bin` of a peer's own virtual environment. Each install is the arguments of one `pip install`."""
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for arguments in installs:
            subprocess.run([folder / "bin/pip", "install", "--quiet", *arguments.split()], check=True)
        (folder / "installed").touch()
    return folder.resolve() / "bin"
