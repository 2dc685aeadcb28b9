"""All rows of some count features at once, for work that fits on many overlapping sets of rows."""

import numpy as np
import pandas as pd
from scipy import sparse

from .counts import Counts


def flags(counts: Counts, features: pd.Index) -> sparse.csr_array:
    """As `Counts.transform` gives them, but boolean, which takes under half the memory."""
    every = np.ones(len(counts.points), bool)
    rows, blocks = zip(*((rows, block.astype(bool)) for rows, block in counts.blocks(every, features)), strict=True)
    return sparse.vstack(blocks, format="csr")[np.argsort(np.concatenate(rows))]
