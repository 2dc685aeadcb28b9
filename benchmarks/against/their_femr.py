"""Runs in FEMR's own environment: DATABASE LABELS OUT CORES. Prints the seconds that its count features take."""

import sys
import time
from datetime import timedelta

import meds_reader
import numpy as np
import pandas as pd
from femr.featurizers import CountFeaturizer, FeaturizerList

if __name__ == "__main__":
    labels = pd.read_parquet(sys.argv[2])
    bins = [timedelta(days=days) for days in (1, 8, 31, 100_000)]
    counter = CountFeaturizer(time_bins=bins, numeric_value_decile=True)
    featurizers = FeaturizerList([counter])
    with meds_reader.SubjectDatabase(sys.argv[1], num_threads=int(sys.argv[4])) as database:
        start = time.perf_counter()
        featurizers.preprocess_featurizers(database, labels)
        found = featurizers.featurize(database, labels)
        print(time.perf_counter() - start)
    matrix = found["features"].tocsr()[np.lexsort((found["feature_times"], found["subject_ids"]))].tocoo()
    bin_number, column = np.divmod(matrix.col, counter.num_columns)
    codes = pd.Series(list(counter.code_to_column_index), list(counter.code_to_column_index.values()), "category")
    table = pd.DataFrame({"row": matrix.row, "bin": bin_number, "code": codes.reindex(column).array})
    table[matrix.data > 0].dropna().to_parquet(sys.argv[3])
