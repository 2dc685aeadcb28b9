"""The leak audit: codes and result states that alone predict an outcome too well to be believed, in any window.

A window is one or several of the count features' time bins. A set of bins is written as a number, one bit for each.
"""

from typing import TypedDict

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import bdtrc

from ...runtime.steps import Step, Work
from ...runtime.store import Artifact
from ..sources.ontology import code_labels, incidence
from .counts import BIN, BINS, Counts
from .tokens import STATE

SUSPICIOUS_AUROC = 0.85
SUSPICIOUS_PRECISION = 0.9
FALSE_ALARM = 0.05  # the chance that luck alone makes any of a task's codes that precise
SHOWN = 20

_SETS = 1 << len(BINS)
_WINDOWS = sorted(range(1, _SETS), key=int.bit_count)  # from the narrowest, which wins a tie


class AuditFacts(TypedDict):
    suspects: int


class Audit(Step[AuditFacts]):
    kind, version = "audit", 2

    counts: Counts
    rows: pd.DataFrame  # subject_id, label
    mask: np.ndarray
    ontology: Artifact
    least: int

    def make(self, out: Artifact, work: Work) -> AuditFacts:
        found = suspects(self.counts, self.rows, self.mask, code_labels(self.ontology), self.least)
        (out / "suspects.parquet").write_table(found)
        return AuditFacts(suspects=len(found))


def suspects(counts: Counts, rows: pd.DataFrame, mask: np.ndarray, labels: pd.Series, least: int) -> pd.DataFrame:
    """Judged on the masked rows, each in its most telling window where `least` patients have it. `labels` are names."""
    tokens, tallies = _tally(counts, rows, mask)
    windows = []
    for window in _WINDOWS:
        overlapping = np.flatnonzero(np.arange(_SETS) & window)
        had = pd.DataFrame(tallies[:, :, overlapping].sum(axis=2), columns=["rows", "patients", "events"])
        windows.append(had[had.patients >= least].assign(window=window))
    found = pd.concat(windows).reset_index(names="token")

    label = rows.label.to_numpy()[mask]
    found["sensitivity"] = found.events / label.sum()
    found["precision"] = found.events / found.rows
    found["auroc"] = (1 + found.sensitivity - (found.rows - found.events) / (~label).sum()) / 2
    # Where nine rows in ten are positive anyway, a precision of 0.9 says nothing.
    precise = found.precision >= max(SUSPICIOUS_PRECISION, 1 - (~label).mean() / 10)
    chance = bdtrc((found.precision * found.patients).round() - 1, found.patients, label.mean())
    strength = (found.auroc - 0.5).abs()
    suspect = (strength >= SUSPICIOUS_AUROC - 0.5) | (precise & (chance * len(found) < FALSE_ALARM))

    found = found.assign(token=tokens[found.token], weakness=-strength, width=found.window.map(_WINDOWS.index))[suspect]
    found = found.sort_values(["weakness", "token", "width"]).drop_duplicates("token").head(SHOWN)
    parted = [token.partition(STATE) for token in found.token]
    described = {
        "code": [token.replace(STATE, " = ") for token in found.token],
        "name": [f"{labels.get(code, code)} {state}".strip() for code, _, state in parted],
        "window": [_title(window) for window in found.window],
    }
    measured = found[["rows", "patients", "events", "sensitivity", "precision", "auroc"]].reset_index(drop=True)
    return pd.DataFrame(described, dtype="str").join(measured)


def _title(window: int) -> str:
    bins = [name for bit, name in enumerate(BINS) if window & (1 << bit)]
    return "any time" if len(bins) == len(BINS) else ", ".join(bins)


def _tally(counts: Counts, rows: pd.DataFrame, mask: np.ndarray) -> tuple[pd.Index, np.ndarray]:
    """(tokens, 3, sets): the rows, the patients and the positive rows that have each token in just that set of bins."""
    label, subject = rows.label.to_numpy(), rows.subject_id.to_numpy()
    tokens, tallies = pd.Index([], dtype="str"), np.zeros((0, 3, _SETS), np.int32)
    for positions, matrix, names in counts.shards(mask):
        bit = np.select([names.str.endswith(BIN + name) for name in BINS], 1 << np.arange(len(BINS))).astype(np.int8)
        binned = np.flatnonzero(bit)  # all but the age bands
        token, own = names[binned].str.replace(f"{BIN}[^{BIN}]*$", "", regex=True).factorize()
        to_sets = sparse.csr_array((bit[binned], (binned, token)), shape=(len(names), len(own)))

        tokens = tokens.append(own.difference(tokens))
        tallies = np.pad(tallies, ((0, len(tokens) - len(tallies)), (0, 0), (0, 0)))
        place = tokens.get_indexer(own)
        patient, patients = pd.factorize(subject[positions])
        by_patient = incidence(patient, np.arange(len(patient)), (len(patients), len(patient))) @ matrix
        for kind, had in enumerate((matrix, by_patient, matrix[label[positions]])):
            sets = had @ to_sets
            cells = np.bincount(sets.indices.astype(np.int64) * _SETS + sets.data, minlength=len(own) * _SETS)
            tallies[place, kind] += cells.reshape(-1, _SETS)
    return tokens, tallies
