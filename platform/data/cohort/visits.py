"""Whether a study recognises the stays that its export shows. Billing codes of the others would be seen too early."""

from typing import Any

import pandas as pd

from ...errors import InputError
from ..settings import CohortSettings, DataSettings
from .calendar import look_shifted

SHOWN = 12
TOLERATED = 0.1  # unexplained admissions, as a share of the stays


def _overnight(visits: pd.DataFrame) -> pd.DataFrame:
    return visits[(visits.may_be_stay | visits.inpatient) & (visits.overnight > 0)]


def _listed(counts: pd.Series) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in counts.nlargest(SHOWN).items())


def misses_admissions(visits: pd.DataFrame) -> bool:
    """Whether most overnight visits that could be admissions are not counted as such."""
    overnight = _overnight(visits)
    return bool(2 * overnight.overnight[overnight.inpatient].sum() < overnight.overnight.sum())


def check(visits: pd.DataFrame, unexplained: pd.DataFrame, cohort: CohortSettings, data: DataSettings) -> None:
    """A list that the study sets is trusted, unless it finds nothing. An empty one says that there are no stays."""
    stays = visits.inpatient.any()
    if cohort.inpatient != () and (cohort.inpatient is None or not stays) and misses_admissions(visits):
        rows = _overnight(visits)
        raise InputError(
            f"cohort.inpatient: the {'default' if cohort.inpatient is None else 'list'} finds only "
            f"{rows.overnight[rows.inpatient].sum():,} of {rows.overnight.sum():,} overnight visits. By visit concept "
            f"they are {_listed(rows.groupby('name').overnight.sum())}. List the admissions in cohort.inpatient."
        )

    check_signs(visits, unexplained, cohort, data)


def check_signs(visits: pd.DataFrame, unexplained: pd.DataFrame, cohort: CohortSettings, data: DataSettings) -> None:
    stays, still_open = visits.loc[visits.inpatient, ["visits", "open"]].sum()
    signs = unexplained.groupby("kind").events.sum()
    admissions = signs.get("admission", 0) + (0 if stays else signs.get("span", 0))
    unseen = (cohort.inpatient is None or not stays) and admissions > TOLERATED * stays
    unended = min(still_open, signs.get("discharge", 0)) > TOLERATED * stays
    if (unseen or unended) and cohort.inpatient != () and data.availability == "safe":
        raise InputError(
            "The export shows stays that the study does not recognise, so their billing codes could not wait for the "
            f"discharge. Outside any stay it has {_listed(unexplained.groupby('name').events.sum())}. List the codes "
            "that begin a stay in cohort.inpatient, and those that end one in data.meds.discharge. If there are no "
            "stays, set cohort.inpatient: []."
        )


def nameable(names: Any, patients: pd.Series, min_cell: int) -> Any:
    """Which kinds of visit may be named outside the store: a concept's id, or text that enough patients have."""
    return (patients >= min_cell) | names.str.fullmatch(r"-?\d+")


def uncounted(visits: pd.DataFrame, min_cell: int) -> str | None:
    """A sentence for the report, with no small count and no name that few patients have."""
    rows = _overnight(visits).query("not inpatient")
    if rows.empty:
        return None
    names = rows.groupby("name").patients.sum().nlargest(SHOWN)
    common = ", ".join(names.index[nameable(names.index, names, min_cell)]) or "rare kinds"
    by_year = rows.groupby("year").overnight.sum()
    if look_shifted(by_year.index):
        by_year = pd.Series({"all years": by_year.sum()})
    counts = "; ".join(f"{year}: {count if count >= min_cell else f'<{min_cell}'}" for year, count in by_year.items())
    return f"Some overnight visits ({common}) are not counted as stays; see cohort.inpatient. By year: {counts}."
