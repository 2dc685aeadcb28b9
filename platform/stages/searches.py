"""A grid's trials as one search: its winner, its rows of the trials table, and its runs in MLflow."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import RunError
from ..eval.privacy.derived import LOSS_DIGITS
from ..runtime.steps import Job
from ..runtime.store import Artifact
from ..tune import grids
from .run import Run

COLUMNS = [
    "model", "task", "stage", "years", "settings", "validation_loss", "base_rate_loss", "epochs", "status", "selected",
    "edge", "note", "device",
]  # fmt: skip


@dataclass(frozen=True)
class Search:
    model: str
    task: str  # empty for pretraining
    stage: str  # pretraining, ete or head
    years: str
    grid: Any
    trials: Sequence[Job]  # one for each point of the grid; for a head, one for all of them
    withheld: bool = False  # its losses would reveal a hidden count, and stay out of MLflow

    def losses(self) -> list[float | None]:
        """By point; None where it failed."""
        facts = [trial.out.facts for trial in self.trials]
        return list(facts[0]["losses"]) if self.stage == "head" else [each["validation_loss"] for each in facts]

    def best(self) -> int:
        finished = [(loss, point) for point, loss in enumerate(self.losses()) if loss is not None]
        if not finished:
            raise RunError(
                f"Every trial of {self.model}{self.task and f' for {self.task}'} failed: "
                f"{self.trials[0].out.facts['failure']}. Try a grid with smaller values of rate or c."
            )
        return min(finished)[1]

    def artifact(self, point: int) -> Artifact:
        return self.trials[0 if self.stage == "head" else point].out

    @property
    def winner(self) -> Artifact:
        return self.artifact(self.best())

    @property
    def settings(self) -> dict[str, Any]:
        return grids.points(self.grid)[self.best()]

    def rows(self) -> Iterator[tuple[Any, ...]]:
        best, points, losses = self.best(), grids.points(self.grid), self.losses()
        winners = [point for point, loss in zip(points, losses, strict=True) if loss == losses[best]]
        for number, (point, loss) in enumerate(zip(points, losses, strict=True)):
            facts = self.artifact(number).facts
            yield (
                *(self.model, self.task, self.stage, self.years, json.dumps(point), loss),
                facts.get("base_rate_loss"),
                len(facts["curve"]) if "curve" in facts else None,
                "failed" if loss is None else "ok",
                number == best,
                grids.edges(self.grid, winners) if number == best else "",
                facts["failure"] or ("the fit did not converge" if loss is None else ""),
                self.device(facts),
            )

    def device(self, facts: Mapping[str, Any]) -> str:
        """Empty for a network whose facts do not say."""
        return "cpu" if self.stage == "head" else str(facts.get("device", ""))

    def publish(self, run: Run, number: int) -> None:
        out, name = self.trials[number].out, f"{self.model} {self.task}".strip()
        facts = out.facts
        if self.stage == "head":
            name, settings = f"{name} {self.years}: grid", grids.axes(self.grid)
            metrics = [("validation_loss_by_point", loss, step) for step, loss in enumerate(facts["losses"])]
        else:
            settings = grids.points(self.grid)[number]
            name, metrics = f"{name}: {grids.varied(self.grid, settings)}", []
            for epoch, (training, validation) in enumerate(facts["curve"], 1):
                metrics += [("training_loss", training, epoch), ("validation_loss", validation, epoch)]
        metrics += [
            ("best_validation_loss", facts["validation_loss"], 0),
            ("base_rate_loss", facts.get("base_rate_loss"), 0),
        ]
        if self.withheld:
            metrics = []
        elif self.task:  # the last digits of a loss show how many rows it is the mean of
            metrics = [(key, loss and round(loss, LOSS_DIGITS), step) for key, loss, step in metrics]
        tags = {"model": self.model, "task": self.task, "stage": self.stage, "years": self.years}
        tags["device"] = self.device(facts)
        run.tracker.child(self.key(out), name, tags, settings, metrics, failed=bool(facts["failure"]))

    def key(self, out: Artifact) -> str:
        return f"{self.model}/{self.task}/{out.key}"


def search_all(run: Run, title: str, searches: Sequence[Search], workers: int = 1, neural: bool = True) -> None:
    owners: dict[Artifact, list[tuple[Search, int]]] = {}
    for search in searches:
        for number, trial in enumerate(search.trials):
            owners.setdefault(trial.out, []).append((search, number))

    def arrived(out: Artifact) -> None:
        for search, number in owners[out]:
            search.publish(run, number)

    run.try_all(title, [trial for search in searches for trial in search.trials], workers, neural, arrived)
    for search in searches:
        run.tracker.select(search.key(search.winner))
