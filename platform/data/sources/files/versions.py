"""Folders in which a log, and not the listing, says which files are the table: Delta, Iceberg, Hudi and the like."""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import unquote

from ....runtime.store import Place

_SIGN = re.compile(
    r"(?P<folder>(?:.*?/)??)(?:(?P<Delta>_delta_log/)|(?P<Iceberg>metadata/[^/]*\.metadata\.json)|(?P<Hudi>\.hoodie/)"
    r"|(?P<streaming>_spark_metadata/)|(?P<Databricks>_committed_|_started_)|(?P<unfinished>_temporary/))"
)
_EXPORT = (
    "whose files may hold rows that were since replaced or deleted. Write its current rows to a new folder as plain "
    "Parquet, in Spark with spark.table(NAME).write.parquet(FOLDER)"
)
_UNFINISHED = "belongs to a write that has not finished, so rows may be missing. Export the table again to a new folder"


def is_log(name: str) -> bool:
    return bool(_SIGN.match(name))


def current(root: Place, names: Collection[str]) -> dict[str, str]:
    """The files that count now, each with the reason why it cannot be trusted, or with ''."""
    logs = defaultdict(list)
    for name in names:
        if sign := _SIGN.match(name):
            logs[sign["folder"], sign.lastgroup].append(name)
    faults, ordered = dict.fromkeys(names, ""), sorted(names)
    for (folder, kind), log in logs.items():
        inside = faults.keys() & ordered[bisect_left(ordered, folder) : bisect_left(ordered, folder + "\U0010ffff")]
        stale, fault = set(), ""
        try:
            if kind == "Delta":
                stale = inside - _delta_files(root, folder, log, names)
            elif kind == "Databricks" and (folder, "Delta") not in logs:
                stale, fault = _replaced(root, folder, log, inside)
            elif kind == "unfinished":
                stale, fault = (set(log), "") if f"{folder}_SUCCESS" in names else (set(), _UNFINISHED)
            elif kind != "Databricks":
                fault = f"is part of a table in the {kind} format, {_EXPORT}"
        except (ValueError, KeyError, AttributeError, OSError) as error:
            fault = f"is part of a {kind} table ({error}), {_EXPORT}"
        for name in stale & inside:
            del faults[name]
        if fault:
            faults |= dict.fromkeys(inside - stale, fault)
    return faults


def _replaced(root: Place, folder: str, log: list[str], inside: set[str]) -> tuple[set[str], str]:
    """The files that Databricks has replaced and not yet deleted, and the fault if a write is still open."""
    commits = [name for name in log if name.startswith(f"{folder}_committed_")]
    begun, ended = ({name.rpartition("_")[2] for name in marks} for marks in (log, commits))
    writes = {write[1] for name in inside if (write := re.search(r"-tid-(\d+)-", name))}
    written_once = bool(writes) and len(begun | writes) == 1  # so nothing has been replaced
    entries = [] if written_once else _entries(root, commits)
    removed = {folder + name for entry in entries for name in entry.get("removed", ())}
    return removed, _UNFINISHED if writes & (begun - ended) else ""


def _delta_files(root: Place, folder: str, log: list[str], names: Collection[str]) -> set[str]:
    """Replays the log. Raises ValueError where whole files are not the whole truth."""
    commits = sorted(name for name in log if re.search(r"_delta_log/\d+\.json$", name))
    if not commits or [int(name.rpartition("/")[2][:-5]) for name in commits] != list(range(len(commits))):
        raise ValueError("its log does not reach back to its first version")
    live: dict[str, bool] = {}  # whether some of the file's rows are marked as deleted
    actions = _entries(root, commits)
    for action in actions:
        if added := action.get("add"):
            live[folder + unquote(added["path"])] = bool(added.get("deletionVector"))
        elif removed := action.get("remove"):
            # A commit that marks rows as deleted removes a file and adds it again, in either order.
            if live.get(path := folder + unquote(removed["path"])) == bool(removed.get("deletionVector")):
                del live[path]
        elif action.get("metaData", {}).get("configuration", {}).get("delta.columnMapping.mode", "none") != "none":
            raise ValueError("it maps its columns' names")
    if any(live.values()):
        raise ValueError("it has deletion vectors")
    if not any("add" in action for action in actions) or not all(name in names for name in live):
        raise ValueError("its log does not match its files")
    return set(live)


def _entries(root: Place, names: list[str]) -> list[dict[str, Any]]:
    with ThreadPoolExecutor(16) as pool:
        contents = pool.map(lambda name: (root / name).read_bytes(), names)
        return [json.loads(line) for content in contents for line in content.splitlines() if line.strip()]
