"""Times each stage of `ehrshift run` on simulated CSV exports, and measures the peak memory of all its processes.

    python benchmarks/stages.py WORK                                  # a small and a large export, all five models
    python benchmarks/stages.py WORK --patients 21100 211000 --until features
    python benchmarks/stages.py WORK --patients 211000 --set 'models=[count_lr, count_lr_oracle]'

Exports stay in WORK and are reused; results are made afresh. Run nothing else meanwhile.
"""

import argparse
import contextlib
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil

from ehrshift import api

STUDY = "data: {path: export}\nyears: {id: 2009-2012, ood: [2013-2016, 2017-2021]}\n"
CODES_A_DAY = 12.5  # with 39 days a patient, 211,000 patients have 100 million events


def memory(process: psutil.Process) -> int:
    """Proportional set size, so that a page that processes share counts once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def timed(command: list[str]) -> tuple[float, int]:
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command)
    while process.poll() is None:
        peak = max(peak, memory(process))
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak


def measure(folder: Path, patients: int, options: list[str]) -> dict[str, float]:
    if not (folder / "export/simulation.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        api.simulate(folder / "export", patients, codes=CODES_A_DAY)
    (folder / "study.yaml").write_text(STUDY)
    out = folder / "results"
    shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, "-m", "ehrshift", "run", str(folder / "study.yaml"), "--out", str(out), *options]
    seconds, peak = timed(command)
    stages = pd.read_csv(out / "timings.csv").set_index("stage").seconds
    rows = pd.read_csv(out / "accounting.csv").query("outcome == 'read'").rows.sum()
    return {
        "million rows": rows / 1e6,
        **{f"{stage}, s": value for stage, value in stages.items()},
        "whole command, s": seconds,
        "peak memory, GiB": peak / 2**30,
        "again, all cached, s": timed(command)[0],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--patients", type=int, nargs="+", default=[2110, 21_100])
    arguments, options = parser.parse_known_args()
    results = {f"{n:,} patients": measure(arguments.work / str(n), n, options) for n in arguments.patients}
    print(pd.DataFrame(results).round(1).to_string())


if __name__ == "__main__":
    main()
