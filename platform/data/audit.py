"""The leak audit: codes of the prediction day that alone predict an outcome too well to be believed."""

import numpy as np
import pandas as pd

from .counts import BIN, BINS, MIN_PATIENTS, Counts, tally
from .tokens import STATE

SUSPICIOUS_AUROC = 0.85
SUSPICIOUS_PRECISION = 0.9
SHOWN = 20


def suspects(counts: Counts, rows: pd.DataFrame, mask: np.ndarray, labels: pd.Series) -> pd.DataFrame:
    """Judged on the masked rows. `labels` gives codes their names."""
    label, subject = rows.label.to_numpy(), rows.subject_id.to_numpy()
    parts = []
    for positions, matrix, names in counts.shards(mask):
        today = np.flatnonzero(names.str.endswith(BIN + BINS[0]))
        matrix = matrix[:, today]
        counted = tally(matrix, subject[positions]) | {"events": matrix[label[positions]].sum(0)}
        parts.append(pd.DataFrame(counted, names[today].str.removesuffix(BIN + BINS[0])))
    found = pd.concat(parts).groupby(level=0).sum()

    positives, negatives = label[mask].sum(), (~label[mask]).sum()
    found["sensitivity"] = found.events / positives
    found["precision"] = found.events / found.rows
    found["auroc"] = (1 + found.sensitivity - (found.rows - found.events) / negatives) / 2
    # Where nine rows in ten are positive anyway, a precision of 0.9 says nothing.
    precise = found.precision >= max(SUSPICIOUS_PRECISION, 1 - negatives / mask.sum() / 10)
    separating = (found.auroc - 0.5).abs() >= SUSPICIOUS_AUROC - 0.5
    found = found[(found.patients >= MIN_PATIENTS) & (separating | precise)]
    found = found.loc[(found.auroc - 0.5).abs().nlargest(SHOWN).index]
    parted = [token.partition(STATE) for token in found.index]
    found.insert(0, "name", pd.array([f"{labels.get(code, code)} {state}".strip() for code, _, state in parted], "str"))
    found.insert(0, "code", found.index.str.replace(STATE, " = "))
    return found.reset_index(drop=True)
