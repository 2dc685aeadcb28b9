"""Runs in rapidstats' own environment: ROWS REPLICATES. Prints its seconds, and the intervals of AUROC and AP."""

import json
import sys
import time

import polars as pl
import rapidstats

rows = pl.read_parquet(sys.argv[1])
for replicates in (10, int(sys.argv[2])):  # the first pass warms it up
    start, bootstrap = time.perf_counter(), rapidstats.Bootstrap(replicates, method="percentile", seed=0)
    found = [metric(rows["label"], rows["risk"]) for metric in (bootstrap.roc_auc, bootstrap.average_precision)]
print(json.dumps([time.perf_counter() - start, found]))
