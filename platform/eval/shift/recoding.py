"""Which codes changed in use, and when. A recoding is a month in which some codes vanish and others appear at once."""

import numpy as np
import pandas as pd
from scipy.special import betainc, chdtrc, xlogy

from ...data.features.usage import TimeBins, Usage, read_usage
from ...data.sources.ontology import code_labels
from ...runtime.steps import Sharded, Work
from ...runtime.store import Artifact
from ..scoring.contrasts import ALPHA
from ..tables import Tables, TableStep

GONE = 0.1  # a code has appeared or vanished when its rate on one side of its change is under this share of the other
ABRUPT, NEARBY = 4, 24  # a recoding must be shown to move rates more than this factor, within this many months
PLAUSIBLE = 10  # a month is consistent with a code's change when its deviance is within this of the best month's


class Coding(TableStep):
    """The whole export's changes of coding."""

    kind, version = "coding", 2

    usage: Artifact[Sharded]
    events: Artifact
    ontology: Artifact
    bins: TimeBins
    min_patients: int  # of a code that is tested

    def tables(self, work: Work) -> Tables:
        usage = read_usage(self.usage, pd.Index(self.events.frame("codes").code), self.bins)
        changes, recodings = code_changes(usage, self.bins, self.min_patients)
        changes["name"] = code_labels(self.ontology).reindex(changes.code).fillna("").to_numpy()
        # By bin: all events, and those whose code had none in the ID years.
        new = usage.events[:, self.bins.within(self.bins.domains.id)].sum(axis=1) == 0
        events, unknown = (counts.sum(axis=0, dtype=float) for counts in (usage.events, usage.events[new]))
        return {"changes": changes, "recodings": recodings, "use": pd.DataFrame({"events": events, "unknown": unknown})}


def code_changes(usage: Usage, bins: TimeBins, min_patients: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each tested code's likeliest change, and the candidates for a recoding. P values allow for the search.

    Rates are patients with the code over patients with any event. One patient's months with a code are not
    independent, so each code's counts are divided by its design effect.
    """
    tested = np.flatnonzero(usage.patients >= min_patients)
    users = usage.users[tested].astype(np.float64)
    users *= (users.sum(axis=1) / usage.squares[tested])[:, None]
    upto = np.pad(users.cumsum(axis=1), ((0, 0), (1, 0)))  # (codes, bins + 1): users before each bin
    exposed = np.r_[0, usage.active.cumsum()]  # (bins + 1,): active patients before each bin

    def log_likelihood(count: np.ndarray, exposure: np.ndarray) -> np.ndarray:
        """Of a Poisson count at its own rate, less the terms that cancel."""
        return np.asarray(xlogy(count, count / np.maximum(exposure, 1)))

    # (codes, bins): the evidence for one rate before each bin and another from it on
    two_rates = log_likelihood(upto, exposed) + log_likelihood(upto[:, -1:] - upto, exposed[-1] - exposed)
    deviance = 2 * np.maximum(two_rates[:, :-1] - two_rates[:, :1], 0)  # a change at the first bin is no change
    when, code, searched = deviance.argmax(axis=1), np.arange(len(tested)), deviance.size
    best = deviance[code, when]
    before = upto[code, when] / np.maximum(exposed[when], 1)
    after = (upto[:, -1] - upto[code, when]) / np.maximum(exposed[-1] - exposed[when], 1)
    change = np.select(
        [before < GONE * after, after < GONE * before, after > before], ["appeared", "vanished", "rose"], "fell"
    )
    p = np.minimum(chdtrc(1, best) * searched, 1)

    # Rare codes date their change loosely, so take the month that suits most codes, date those to it, and repeat.
    recodings, reach = [], 1 if bins.domains.banded else NEARBY
    consistent = deviance >= best[:, None] - PLAUSIBLE
    free = np.isin(change, ["appeared", "vanished"]) & (p < ALPHA)
    while free.any():
        support = consistent[free].sum(axis=0)
        at = int(np.where(support == support.max(), deviance[free].sum(axis=0), -1).argmax())
        members = free & consistent[:, at]
        free &= ~members
        edges = [max(at - reach, 0), at, min(at + reach, len(exposed) - 1)]
        counts, exposures = np.diff(upto[:, edges]), np.diff(exposed[edges])  # (codes, 2) and (2,): before, after
        sides = []
        for side, kind in enumerate(("vanished", "appeared")):
            own = counts[members & (change == kind)]
            share = ABRUPT * exposures[side] / max(ABRUPT * exposures[side] + exposures[1 - side], 1)
            # The binomial tail, for counts that need not be whole, of so many users on that side of the change.
            sides.append(betainc(own[:, side] + 1e-9, own[:, 1 - side] + 1, share).min(initial=1))
        if (adjusted := max(sides) * searched) < 1:
            when[members] = at
            recodings.append((bins.names[at], adjusted))
    changes = {
        "code": usage.codes[tested],
        "change": change,
        "when": np.array(bins.names)[when],
        "patients": usage.patients[tested].astype(np.int64),
        "p": p,
    }
    return pd.DataFrame(changes), pd.DataFrame(recodings, columns=["when", "p"]).astype({"when": "str", "p": float})
