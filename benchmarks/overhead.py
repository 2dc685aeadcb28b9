"""Times what every user waits for, whatever the data: the help, a cached run, and each further trial.

python benchmarks/overhead.py WORK
"""

import shutil
import sys
from pathlib import Path

import pandas as pd
from stages import STUDY, timed

from ehrshift import api

MORE = 40
TINY = "tasks: long_stay\nmodels: clmbr_gru_lr\npretraining: {epochs: 1, probes: false}\nresources: {cpus: 1}\n"


def main() -> None:
    folder, command = Path(sys.argv[1], "overhead"), [sys.executable, "-m", "ehrshift"]
    shutil.rmtree(folder, ignore_errors=True)
    api.simulate(folder / "export", 1500, days=10, codes=5, quiet=True)
    (folder / "study.yaml").write_text(STUDY + TINY)
    seconds = []
    for trials in (1, 1 + MORE):
        rates = [0.001 * (1 + number) for number in range(trials)]
        run = [*command, "run", f"{folder}/study.yaml", "--out", f"{folder}/{trials}", f"--set=grids.gru.rate={rates}"]
        timed(run)
        seconds.append(pd.read_csv(folder / f"{trials}/timings.csv").set_index("stage").seconds["encoders"])
    cached, helped = timed(run)[0], timed([*command, "--help"])[0]
    print(f"--help {helped:.2f} s, cached run {cached:.1f} s, a further trial {(seconds[1] - seconds[0]) / MORE:.2f} s")


if __name__ == "__main__":
    main()
