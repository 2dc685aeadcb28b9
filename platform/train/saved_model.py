"""A saved model: one folder that holds everything needed to score another export.

manifest.json        the format's version; how events are read; the network; the recalibration; what it has seen
ranges.parquet       the value ranges behind its low, normal and high
features.parquet     a head's count features, and head.safetensors its weights
vocabulary.parquet   an encoder's nodes, links.parquet their ontology, and weights.safetensors its weights
"""

import json

from ..errors import InputError
from ..runtime.store import MANIFEST, Artifact, Place, digest

KIND = "model"
FORMAT = 2  # 1 has one range for all units of a code


def create(place: Place, key: str) -> Artifact:
    return Artifact(place, key, json.dumps({"kind": KIND, "version": FORMAT, "key": key}))


def open_model(place: Place, setting: str) -> Artifact:
    try:
        manifest = (place / MANIFEST).read_json()
    except (OSError, ValueError):
        manifest = None
    if not isinstance(manifest, dict) or manifest.get("kind") != KIND:
        raise InputError(
            f"{setting}: {place} is not a saved model: it has no {MANIFEST} of one. Name a folder such as "
            "results/models/TASK/MODEL."
        )
    if manifest["version"] > FORMAT:
        raise InputError(f"{setting}: {place} is of format {manifest['version']}, and needs a later ehrshift.")
    if absent := [name for name in manifest["facts"]["files"] if not (place / name).exists()]:
        raise InputError(f"{setting}: {place} lacks {absent[0]}. Copy the whole folder.")
    return create(place, digest(manifest))
