"""Times the commands on exports of awkward shapes, each at two sizes, ten times apart.

    python benchmarks/shapes.py WORK [SHAPE]...

Each cell is seconds, and for `run` also the peak memory of all processes. Run nothing else meanwhile.
"""

import argparse
import shutil
import sys
from pathlib import Path

import duckdb
import pandas as pd
from stages import CODES_A_DAY, STUDY, timed

from ehrshift import api

SIZES = (600, 6000)
SMALL_STUDY = "tasks: long_stay\nmodels: [count_lr, clmbr_gru_lr]\npretraining: {epochs: 1, batch_days: 1000}\n"
SMALL_STUDY += "grids: {gru: {width: 64, rate: 0.01}}\n"
STEMS = {"drug_exposure": "drug", "measurement": "measurement", "observation": "observation"}

# For each shape, what replaces some tables.
SHAPES: dict[str, dict[str, str]] = {
    "plain": {},
    "gzip": {},
    "many small files": {},  # of 1,000 rows
    "wide flat vocabulary": {  # a code for about every ten rows, and none in the ontology
        table: f"SELECT * REPLACE (3000000000 + pow(patients * 100, hash({table}_id) / pow(2, 64))::BIGINT "
        f"AS {stem}_concept_id) FROM t"
        for table, stem in STEMS.items()
    },
    "deep ontology": {  # 30 more ancestors for every concept, in 50 chains
        "concept_ancestor": """FROM t UNION ALL BY NAME
            SELECT DISTINCT descendant_concept_id, 9000000 + descendant_concept_id % 50 * 100 + n AS ancestor_concept_id
            FROM t, range(30) r(n) UNION ALL BY NAME
            SELECT 9000000 + c * 100 + a AS descendant_concept_id, 9000000 + c * 100 + b AS ancestor_concept_id
            FROM range(50) x(c), range(30) y(a), range(30) z(b) WHERE b >= a"""
    },
    "a few huge patients": {  # five have a third of all rows
        table: f"SELECT * REPLACE (if({table}_id % 2, person_id, 1 + {table}_id // 2 % 5) AS person_id) FROM t"
        for table in STEMS
    },
}


def reshape(source: Path, out: Path, shape: str, patients: int) -> None:
    out.mkdir(parents=True)
    for file in source.glob("*.parquet"):
        duckdb.read_parquet(str(file)).create_view("t")
        table = duckdb.sql(SHAPES[shape].get(file.stem, "FROM t").replace("patients", str(patients)))
        if shape == "many small files":
            (out / file.stem).mkdir()
            for number, batch in enumerate(table.to_arrow_table().to_batches(1000)):
                duckdb.from_arrow(batch).write_csv(str(out / f"{file.stem}/{number}.csv"))
        else:
            table.write_csv(str(out / f"{file.stem}.csv{'.gz' * (shape == 'gzip')}"))


def measure(work: Path, shape: str, patients: int) -> dict[str, str]:
    source, folder = work / f"shapes/{patients}", work / "shapes/now"
    if not source.exists():
        api.simulate(source, patients, codes=CODES_A_DAY, format="parquet", quiet=True)
    shutil.rmtree(folder, ignore_errors=True)
    reshape(source, folder / "export", shape, patients)
    (folder / "study.yaml").write_text(STUDY + SMALL_STUDY)
    commands = {
        "init": "init {0}/export --out {0}/init.yaml",
        "run": "run {0}/study.yaml --out {0}/out",
        "predict": "predict {0}/out/models/long_stay/clmbr_gru_lr --data {0}/export --at {0}/out/cohort.parquet "
        "--out {0}/risk.parquet",
        "evaluate": "evaluate {0}/out/predictions.parquet --id 2009-2012 --ood 2013-2021 --out {0}/evaluation",
    }
    cells = {}
    for name, command in list(commands.items())[: None if shape == "plain" else -1]:
        seconds, peak = timed([sys.executable, "-m", "ehrshift", *(word.format(folder) for word in command.split())])
        cells[name] = f"{seconds:.0f} s" + f", {peak / 2**30:.1f} GiB" * (name == "run")
    print(shape, patients, cells, pd.read_csv(folder / "out/timings.csv").seconds.tolist(), flush=True)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("shapes", nargs="*", help=", ".join(SHAPES))
    arguments = parser.parse_args()
    rows = {(shape, n): measure(arguments.work, shape, n) for shape in arguments.shapes or SHAPES for n in SIZES}
    print(pd.DataFrame(rows).T.fillna("").to_string())


if __name__ == "__main__":
    main()
