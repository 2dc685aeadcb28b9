"""Publishes results to MLflow, from the driver alone. Runs are matched by key, so publishing twice changes nothing."""

import math
import os
import shlex
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import yaml

from ..errors import InputError, without_secrets
from .private_ray import environment
from .store import Artifact, Place

EXPERIMENT = "ehrshift"
_TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}  # the UI opens on runs, not on traces
KEY = "ehrshift.key"

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # the default waits minutes for a server that is down
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_SERVER = "MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI= MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false"

_FILES = "mlflow-files"
_LOCATIONS = {  # the columns in which MLflow keeps absolute paths
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


class Tracker:
    """With no `uri` it does nothing. Once the server fails it does nothing more, and a later run fills the gaps."""

    def __init__(self, uri: str | None = None, files: Place | None = None, warn: Callable[[str], None] = print) -> None:
        self.uri, self.files, self.warn = uri, files, warn
        self.failed = False
        self.provenance: Mapping[str, Any] = {}
        self.client: Any = None
        self.parent: Any = None
        self.children: dict[str, Any] = {}

    @classmethod
    def for_results(cls, out: Place, warn: Callable[[str], None]) -> "Tracker":
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        if not uri and not out.local:
            raise InputError(f"--out {out} cannot hold MLflow's SQLite file. Set MLFLOW_TRACKING_URI to a server.")
        uri = uri or f"sqlite:///{out}/mlflow.db".replace("%", "%25").replace("?", "%3F")
        # A server stores files itself. With a database alone, MLflow would put them in the working directory.
        if database := _sqlite_file(uri):  # the experiment has one location, which must outlast any one study's folder
            return cls(uri, database.parent / _FILES, warn)
        return cls(uri, out / _FILES if uri.startswith(("postgresql", "mysql", "mssql")) else None, warn)

    @property
    def server_command(self) -> str | None:
        """What opens the UI on an SQLite file. It names this interpreter, whose programs need not be on the PATH."""
        if not self.uri or not _sqlite_file(self.uri):
            return None
        server = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--backend-store-uri", self.uri]
        return f"{_SERVER} {shlex.join(server)}"

    def describe(self, key: str, study: Mapping[str, Any], provenance: Mapping[str, Any]) -> None:
        """Say which study this is. Its run is made when there is first something to put under it."""
        self.key, self.study, self.provenance = key, study, provenance

    def child(
        self,
        key: str,
        name: str,
        tags: Mapping[str, str],
        settings: Mapping[str, Any],
        metrics: Sequence[tuple[str, float | None, int]],
        failed: bool = False,
    ) -> None:
        with self._guard():
            if self._open() and (key not in self.children or self.children[key].info.status == "RUNNING"):
                tags = {**tags, "mlflow.parentRunId": self.parent.info.run_id}
                run = self.children.get(key) or self._create(key, name, tags)
                self._log(run, settings, metrics)
                self.client.set_terminated(run.info.run_id, "FAILED" if failed else "FINISHED")
                self.children[key] = self.client.get_run(run.info.run_id)

    def select(self, key: str) -> None:
        with self._guard():
            if self._open() and "selected" not in self.children[key].data.tags:
                self.client.set_tag(self.children[key].info.run_id, "selected", "true")

    def model(self, key: str, folder: Place) -> None:
        """Log a saved model under its final run, as `runs:/ID/model`."""
        with self._guard():
            if self._open() and "logged_model" not in self.children[key].data.tags:
                from mlflow import pyfunc

                # MLflow would upload the working directory's uv.lock and pyproject.toml as the model's own.
                with tempfile.TemporaryDirectory() as scratch, environment({"MLFLOW_UV_AUTO_DETECT": "false"}):
                    for name in folder.walk():
                        (folder / name).copy_to(Place(scratch) / f"saved/{name}")
                    # This package is not listed: restoring the environment would fetch whatever has its name.
                    pyfunc.save_model(f"{scratch}/model", "ehrshift.served", f"{scratch}/saved", pip_requirements=[])
                    self.client.log_artifacts(self.children[key].info.run_id, f"{scratch}/model", "model")
                self.client.set_tag(self.children[key].info.run_id, "logged_model", "model")

    def attach(self, artifact: Artifact, names: Sequence[str]) -> None:
        with self._guard():
            if self._open() and self.parent.data.tags.get("report") != artifact.key:
                with tempfile.TemporaryDirectory() as folder:
                    for name in names:
                        (artifact / name).copy_to(Place(folder) / name)
                    Path(folder, "study.yaml").write_text(yaml.safe_dump(dict(self.study), sort_keys=False))
                    self.client.log_artifacts(self.parent.info.run_id, folder)
                self.client.set_tag(self.parent.info.run_id, "report", artifact.key)

    def close(self, status: str) -> None:
        with self._guard():
            if self.parent and not self.failed and self.parent.info.status != "FINISHED":
                self.client.set_terminated(self.parent.info.run_id, status)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # whatever MLflow, its database or its storage raises must not cost a result
            self.failed = True
            cause = without_secrets(str(error))[:150]
            self.warn(f"  MLflow is not being updated ({cause}). The next run adds what is missing.")

    def _open(self) -> bool:
        if self.uri is None or self.failed or self.parent:
            return self.uri is not None and not self.failed
        for name, value in _DEFAULTS.items():
            os.environ.setdefault(name, value)
        from mlflow import MlflowClient

        location = None
        if self.files:
            location = Path(self.files.path).as_uri() if self.files.local else self.files.uri
            self.files.make_folder()
        if database := _sqlite_file(self.uri):
            database.make_file()
        self.client = MlflowClient(self.uri)
        if database and location:
            _follow_move(database, location)
        self.experiment = self._experiment(location)
        versions = {f"version.{name}": number for name, number in self.provenance["versions"].items()}
        tags = {"stage": "study", "fingerprint": self.provenance["fingerprint"], **versions}
        parent = next(self._search(KEY, self.key), None) or self._create(self.key, self.name, tags)
        if not parent.data.params:
            self._log(parent, pd.json_normalize(dict(self.study)).iloc[0].to_dict(), [])
        self.children = {run.data.tags.get(KEY): run for run in self._search("mlflow.parentRunId", parent.info.run_id)}
        self.parent = parent
        return True

    def _experiment(self, location: str | None) -> Any:
        """The one that MLflow's own variables name, or else ehrshift's."""
        name, number = os.environ.get("MLFLOW_EXPERIMENT_NAME"), os.environ.get("MLFLOW_EXPERIMENT_ID")
        found = self.client.get_experiment(number) if number else self.client.get_experiment_by_name(name or EXPERIMENT)
        if not found:
            return self.client.get_experiment(
                self.client.create_experiment(name or EXPERIMENT, location, _TRAINING_VIEW)
            )
        if name and number and found.name != name:
            raise InputError(f"MLFLOW_EXPERIMENT_ID is that of {found.name!r}, and MLFLOW_EXPERIMENT_NAME is {name!r}")
        if found.lifecycle_stage == "deleted":  # it keeps its name, so no new one can take its place
            self.client.restore_experiment(found.experiment_id)
            self.warn(f"  MLflow's experiment {found.name!r} had been deleted, and is restored.")
        return found

    @property
    def name(self) -> str:
        return f"{self.study['name']} {self.key[:6]}" + (" (synthetic)" if self.provenance["synthetic"] else "")

    def _search(self, tag: str, value: str) -> Iterator[Any]:
        token = None
        while True:
            page = self.client.search_runs(
                [self.experiment.experiment_id], f"tags.`{tag}` = '{value}'", page_token=token
            )
            yield from page
            if not (token := page.token):
                return

    def _create(self, key: str, name: str, tags: Mapping[str, str]) -> Any:
        tags = {**tags, KEY: key, "study": self.name, "synthetic": str(self.provenance["synthetic"]).lower()}
        tags = {tag: value for tag, value in tags.items() if value}
        return self.client.create_run(self.experiment.experiment_id, run_name=name, tags=tags)

    def _log(self, run: Any, settings: Mapping[str, Any], metrics: Sequence[tuple[str, float | None, int]]) -> None:
        from mlflow.entities import Metric, Param

        # With the run's start as their time, points that are logged twice are stored once.
        when = run.info.start_time
        known = [
            Metric(name, value, when, step)
            for name, value, step in metrics
            if value is not None and math.isfinite(value)
        ]
        self.client.log_batch(
            run.info.run_id, known, [Param(name, str(value)[:6000]) for name, value in settings.items()]
        )


def _sqlite_file(uri: str) -> Place | None:
    path = unquote(uri.removeprefix("sqlite:///").partition("?")[0])
    return Place.of(path) if uri.startswith("sqlite:///") else None


def _follow_move(database: Place, location: str) -> None:
    """Point a database that was moved or copied at the files that lie beside it now. MLflow has no call for that."""
    with closing(sqlite3.connect(database.path, timeout=60)) as connection, connection:
        elsewhere = (
            "SELECT artifact_location FROM experiments WHERE artifact_location GLOB ? AND artifact_location != ?"
        )
        for (old,) in connection.execute(elsewhere, [f"file://*/{_FILES}", location]).fetchall():
            for table, column in _LOCATIONS.items():
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE instr({column} || '/', :old || '/') = 1",
                    {"old": old, "new": location},
                )
