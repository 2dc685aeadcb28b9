"""Checks that planted shifts are found, that oracles undo them, and that nothing is found where nothing was planted.

    python benchmarks/shifts.py [--seeds 20]

An oracle learns from one year's rows, so its yardstick is the same oracle in a hospital with no shift.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

from ehrshift import api, study
from ehrshift.data.simulator.simulation import Simulation
from ehrshift.runtime.store import Place
from ehrshift.runtime.terminal import Terminal
from ehrshift.stages import graph
from ehrshift.stages.run import Run

YEARS = {"id": "2009-2012", "ood": ["2013-2016", "2017-2021"]}


def results(patients: int, seed: int, shifts: tuple[str, ...], models: list[str]) -> dict[str, pd.DataFrame]:
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder, "export")
        api.simulate(
            export, patients, seed=seed, days=15, codes=10, prevalence=4, shifts=shifts, format="parquet", quiet=True
        )
        settings = study.build({"data": {"path": export}, "years": YEARS, "seed": seed, "models": models})
        graph.execute(Run(settings, Place(folder), Terminal(quiet=True)), "metrics")
        return {name: pd.read_csv(f"{folder}/{name}.csv") for name in ("metrics", "decay")}


def late_auroc(metrics: pd.DataFrame) -> pd.Series:
    rows = metrics.query("metric == 'auroc' and period == 'year' and years >= '2017'")
    return rows.groupby(["task", "model"])["observed"].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = parser.parse_args().seeds

    shifted, calm = (results(40_000, 0, on, ["count_lr", "count_lr_oracle"]) for on in (Simulation(1).shifts, ()))
    print("Headlines with the shifts on:")
    print(
        shifted["decay"].query("headline")[["task", "model", "metric", "estimate", "lower", "upper", "p_holm"]].round(4)
    )
    auroc = pd.DataFrame({"no shift": late_auroc(calm["metrics"]), "shifted": late_auroc(shifted["metrics"])})
    print(
        "Mean AUROC of the years 2017 to 2021:",
        auroc.round(3),
        auroc.groupby("model").mean().round(3),
        sep="\n",
        flush=True,
    )

    alarms = [seed for seed in range(1, seeds + 1) if results(8000, seed, (), ["count_lr"])["decay"].headline.any()]
    print(f"With the shifts off, count-LR's decay is a headline in {len(alarms)} of {seeds} seeds: {alarms}")


if __name__ == "__main__":
    main()
