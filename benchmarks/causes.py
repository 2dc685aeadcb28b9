"""Plants one shift at a time, and counts the studies that find decay, name each cause and recommend each repair.

python benchmarks/causes.py [--seeds 5] [--patients 8000]
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

from ehrshift import api, study
from ehrshift.data.simulator.simulation import ALL_SHIFTS
from ehrshift.runtime.store import Place
from ehrshift.runtime.terminal import Terminal
from ehrshift.stages import graph
from ehrshift.stages.run import Run

STUDY = {
    "years": {"id": "2009-2012", "ood": ["2013-2016", "2017-2021"]},
    "models": "count_lr",
    "bootstrap": 200,
    "grids": {"lr": {"c": [0.003, 0.01, 0.03, 0.1]}},
}


def findings(patients: int, seed: int, shifts: tuple[str, ...]) -> set[str]:
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder, "export")
        api.simulate(
            export, patients, seed=seed, days=15, codes=10, prevalence=4, shifts=shifts, format="parquet", quiet=True
        )
        settings = study.build({**STUDY, "data": {"path": export}})
        graph.execute(Run(settings, Place(folder), Terminal(quiet=True)), "metrics")
        decay, causes, repairs = (pd.read_csv(f"{folder}/{name}.csv") for name in ("decay", "causes", "recalibration"))
    decay, causes, repairs = decay.query("headline"), causes.query("named"), repairs.query("recommended != 'none'")
    return {
        *(["decay in any task"] if len(decay) else []),
        *(f"decay of {row.metric} in {row.task}" for row in decay.itertuples()),
        *(f"cause {cause} in any task" for cause in causes.cause),
        *(f"cause {row.cause} in {row.task}" for row in causes.itertuples()),
        *(["repair in any task"] if len(repairs) else []),
        *(f"repair by {row.recommended} in {row.task}" for row in repairs.itertuples()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--patients", type=int, default=8000)
    options = parser.parse_args()
    for shifts in [(), *((shift,) for shift in ALL_SHIFTS)]:
        found = [each for seed in range(options.seeds) for each in findings(options.patients, seed, shifts)]
        print(shifts[0] if shifts else "no shift")
        for finding in sorted(set(found)):
            print(f"  {finding}: {found.count(finding)} of {options.seeds} studies", flush=True)


if __name__ == "__main__":
    main()
