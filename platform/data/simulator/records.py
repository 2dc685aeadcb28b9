"""The record that the hidden states leave: outpatient visits, and the codes and lab results of each day."""

import numpy as np

from . import concepts
from .admissions import ILLNESSES
from .columns import Array, Columns, select, stack
from .concepts import DISEASE, FRAILTY, ILLNESS, INTENSIVE, ROUTINE, SEVERITY, SLOTS
from .patients import diseases_on, frailty_on
from .simulation import Simulation
from .timing import HOUR, LAST_DAY, LAST_TIME, RECODING_DAY, SECONDS_A_DAY

# A note is a batch of codes from one hidden state: an outpatient visit, a day of a stay, or a stay's bill.
CLINIC, WARD, BILL = range(3)
# Each code of a note has a source. These are their shares, in twentieths, for each kind of note.
BY_ROUTINE, BY_DISEASE, BY_ILLNESS, BY_SEVERITY, BY_FRAILTY = range(5)
SOURCE_SHARES = ((4, 10, 2, 0, 4), (4, 4, 5, 5, 2), (1, 6, 7, 4, 2))
QUANTILES = 4096
GRADE_EDGES = (-1.0, -0.1, 0.8, 1.7)
FULLY_CHARTED = 39  # from this mean number of days a patient, every day of every stay is on record


def draw_record(
    patients: Columns, stays: Columns, settings: Simulation, rng: np.random.Generator
) -> tuple[Columns, Columns]:
    """The outpatient visits, and the events. An event's `visit` counts through the stays and then those visits."""
    ward = _ward_notes(stays, settings, rng)
    visits = _clinic_notes(patients, stays, settings.days * len(patients["entry"]) - len(ward["start"]), rng)
    notes = stack([visits, ward, _bills(stays)])
    total = settings.codes * (len(visits["start"]) + len(ward["start"]))
    events = _draw_codes(select(notes, np.lexsort((notes["start"], notes["patient"]))), total, patients, rng)
    if settings.fatal_code:
        events = stack([events, _fatal_codes(stays, rng.spawn(1)[0])])
    events["concept"] = concepts.LEAF_ID + events["leaf"]
    if "recoding" in settings.shifts:
        recoded = concepts.leaves().retired[events["leaf"]] & (events["time"] >= RECODING_DAY * SECONDS_A_DAY)
        events["concept"][recoded] += concepts.SUCCESSOR_ID - concepts.LEAF_ID
    return visits, events


def _ward_notes(stays: Columns, settings: Simulation, rng: np.random.Generator) -> Columns:
    days = stays["length"] + 1
    visit = np.repeat(np.arange(len(days)), days)
    nth = np.arange(len(visit)) - np.repeat(days.cumsum() - days, days)
    stay = select(stays, visit)
    day = stay["admission"] // SECONDS_A_DAY + nth
    # The admission day shows nothing of the course to come: the true risks rest on that.
    progress = nth / np.maximum(stay["length"], 1)
    intensive = stay["icu"] & (stay["icu_start"] // SECONDS_A_DAY <= day) & (day <= stay["icu_end"] // SECONDS_A_DAY)
    severity = (1 - progress) * stay["severity"] + progress * np.where(stay["died"], 3, 0.4 * stay["severity"] - 0.8)
    notes = {
        "kind": np.full(len(visit), WARD),
        "patient": stay["patient"],
        "visit": visit,
        "start": np.where(nth == 0, stay["admission"], day * SECONDS_A_DAY + 5 * HOUR),
        "end": np.minimum(stay["discharge"], (day + 1) * SECONDS_A_DAY - 1),
        "illness": stay["illness"],
        "severity": severity + 0.8 * (intensive & (nth > 0)),
        "intensive": intensive,
        "size": np.where(nth == 0, 2.6, 1.1) * np.exp(0.12 * severity),
    }
    charted = (nth == 0) | (nth == stay["length"]) | (rng.random(len(visit)) < settings.days / FULLY_CHARTED)
    return select(notes, charted & (day <= LAST_DAY))


def _bills(stays: Columns) -> Columns:
    """Written at discharge with the whole course in view, and stamped with the admission's time."""
    count = len(stays["patient"])
    notes = {
        "kind": np.full(count, BILL),
        "patient": stays["patient"],
        "visit": np.arange(count),
        "start": stays["admission"],
        "end": stays["admission"],
        "illness": stays["illness"],
        "severity": stays["severity"] + 0.6 * stays["icu"] + 0.8 * stays["died"] + 0.5 * (stays["length"] >= 7),
        "intensive": stays["icu"],
        "size": 0.4 + 0.25 * np.log1p(stays["length"]),
    }
    return select(notes, stays["discharge"] <= LAST_TIME)


def _clinic_notes(patients: Columns, stays: Columns, wanted: float, rng: np.random.Generator) -> Columns:
    """A visit on entering observation, then more at each patient's own steady rate, about `wanted` in all."""
    entry, last = patients["entry"], np.minimum(patients["exit"], LAST_DAY)
    np.minimum.at(last, stays["patient"][stays["died"]], stays["admission"][stays["died"]] // SECONDS_A_DAY)
    exposure = patients["visit_rate"] * (last - entry + 1)
    more = rng.poisson(max(wanted - len(entry), 0) * exposure / exposure.sum())
    patient = np.repeat(np.arange(len(entry)), more)
    day = rng.integers(entry[patient], last[patient] + 1)

    # Patient and day in one sortable key, to drop repeats and the days spent in hospital.
    keys = np.unique(np.concatenate([np.arange(len(entry)) << 16 | entry, patient << 16 | day]))
    begun = np.searchsorted(stays["patient"] << 16 | stays["admission"] // SECONDS_A_DAY, keys, side="right")
    ended = np.searchsorted(stays["patient"] << 16 | stays["discharge"] // SECONDS_A_DAY, keys, side="left")
    patient, day = np.divmod(keys[begun == ended], 1 << 16)
    count = len(patient)
    start = day * SECONDS_A_DAY + rng.integers(8 * HOUR, 17 * HOUR, count)
    return {
        "kind": np.full(count, CLINIC),
        "patient": patient,
        "visit": len(stays["patient"]) + np.arange(count),
        "start": start,
        "end": start + HOUR,
        "illness": rng.integers(ILLNESSES, size=count),
        "severity": 0.3 * frailty_on(day, patient, patients) - 0.3,
        "intensive": np.zeros(count, bool),
        "size": 0.65 * rng.lognormal(-0.18, 0.6, count),
    }


def _slot_quantiles() -> Array:
    """(kinds of note, QUANTILES): slots in Zipf-like proportion, among the domains that each kind of note uses."""
    weight = np.concatenate([1 / np.arange(2, slots + 2) for slots in concepts.DOMAIN_SLOTS])
    billed = concepts.leaves().domain[:SLOTS] < concepts.BILLED_DOMAINS
    cumulative = np.cumsum([weight, weight * ~billed, weight * billed], axis=1)
    return np.array([np.searchsorted(row / row[-1], (np.arange(QUANTILES) + 0.5) / QUANTILES) for row in cumulative])


def _draw_codes(notes: Columns, total: float, patients: Columns, rng: np.random.Generator) -> Columns:
    sizes = 1 + rng.poisson(max(total - len(notes["size"]), 0) * notes["size"] / notes["size"].sum())
    note = np.repeat(np.arange(len(sizes)), sizes)
    count, kind, patient = len(note), notes["kind"][note], notes["patient"][note]
    day = notes["start"] // SECONDS_A_DAY
    sources = np.array([np.repeat(np.arange(len(shares)), shares) for shares in SOURCE_SHARES])
    source = sources[kind, rng.integers(sources.shape[1], size=count)]

    diseases = diseases_on(day, notes["patient"], patients)  # (notes, diseases)
    active = diseases.sum(axis=1)[note]
    disease = np.argsort(~diseases, axis=1, kind="stable")[note, (rng.random(count) * active).astype(np.int64)]
    slow = (source == BY_DISEASE) | (source == BY_FRAILTY)
    state = np.where(slow, frailty_on(day, notes["patient"], patients)[note], notes["severity"][note])
    grade = np.searchsorted(GRADE_EDGES, state + rng.normal(0, 0.6, count))
    topic = np.choose(
        source,
        [
            np.where(notes["intensive"][note], INTENSIVE, ROUTINE),
            np.where(active > 0, DISEASE + disease, ROUTINE),
            ILLNESS + notes["illness"][note],
            SEVERITY + grade,
            FRAILTY + grade,
        ],
    )

    # A quarter of the codes come from the patient's own four for the topic, as a standing prescription would.
    draw = rng.integers(16, size=count)
    own = (patients["habit"][patient] + 1237 * topic + 1021 * draw) % QUANTILES
    leaf = topic * SLOTS + _slot_quantiles()[kind, np.where(draw < 4, own, rng.integers(QUANTILES, size=count))]
    return {
        "patient": patient,
        "visit": notes["visit"][note],
        "time": notes["start"][note] + (rng.random(count) * (notes["end"] - notes["start"])[note]).astype(np.int64),
        "leaf": leaf,
        "billed": kind == BILL,
        "z": concepts.leaves().loading[leaf] * state + rng.normal(0, 0.8, count),  # the result, if it is a lab test
    }


def _fatal_codes(stays: Columns, rng: np.random.Generator) -> Columns:
    given = rng.random(len(stays["died"])) < np.where(stays["died"], 0.9, 0.001)
    visit = np.flatnonzero(given & (stays["discharge"] <= LAST_TIME))
    return {
        "patient": stays["patient"][visit],
        "visit": visit,
        "time": stays["admission"][visit],
        "leaf": np.full(len(visit), concepts.FATAL),
        "billed": np.ones(len(visit), bool),
        "z": np.zeros(len(visit)),
    }
