"""Runs ehrshift and its peers on the same data and cores, checks that they agree, and prints the ratios.

    python benchmarks/peers.py WORK                         # everything
    python benchmarks/peers.py WORK gru transformer grid    # on a GPU if there is one; needs torch, numba and scipy

The export and the peers' own environments stay in WORK and are reused. Run nothing else meanwhile.
"""

import argparse
import os
from importlib import import_module
from pathlib import Path

COMPARISONS = {
    "events": "records",
    "gru": "encoders",
    "transformer": "encoders",
    "grid": "encoders",
    "logistic": "statistics",
    "bootstrap": "statistics",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("only", nargs="*", help=", ".join(COMPARISONS))
    parser.add_argument("--threads", type=int, default=1, help="for torch and BLAS, on both sides")
    arguments = parser.parse_args()
    # Trials and bootstraps each get one core. scikit-learn is faster that way, too.
    os.environ["OMP_NUM_THREADS"] = str(arguments.threads)
    print("| work | peer | ehrshift | the peer | ratio | agreement |\n|---|---|---|---|---|---|")
    for name in arguments.only or COMPARISONS:
        for result in getattr(import_module(f"against.{COMPARISONS[name]}"), name)(arguments.work.resolve()):
            print(result, flush=True)


if __name__ == "__main__":
    main()
