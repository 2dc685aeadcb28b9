"""A grid's trials as one search: its winner, its rows of the trials table, and its runs in MLflow."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..data.cohort.domains import Domain
from ..errors import RunError
from ..eval.privacy.derived import LOSS_DIGITS
from ..runtime.steps import Job
from ..runtime.store import Artifact
from ..train.catalogue import Model
from ..tune import grids
from .run import Run


@dataclass(frozen=True)
class Search:
    model: Model
    task: str  # empty for pretraining
    domain: Domain  # that it learns from
    grid: Any
    trials: Sequence[Job[Any]]  # one for each point of the grid; for a head, one for all of them
    withheld: bool = False  # its losses would reveal a hidden count, and stay out of MLflow

    @property
    def tags(self) -> dict[str, str]:
        stage = "head" if self.model.head else "pretraining" if self.model.pretrained else "ete"
        return {"model": self.model.name, "task": self.task, "stage": stage, "years": self.domain.name}

    def losses(self) -> list[float | None]:
        """By point; None where it failed."""
        facts = [trial.out.facts for trial in self.trials]
        return list(facts[0]["losses"]) if self.model.head else [each["validation_loss"] for each in facts]

    def best(self) -> int:
        finished = [(loss, point) for point, loss in enumerate(self.losses()) if loss is not None]
        if not finished:
            raise RunError(
                f"Every trial of {self.model.name}{self.task and f' for {self.task}'} failed: "
                f"{self.trials[0].out.facts['failure']}. Try a grid with smaller values of rate or c."
            )
        return min(finished)[1]

    def artifact(self, point: int) -> Artifact[Any]:
        return self.trials[0 if self.model.head else point].out

    @property
    def winner(self) -> Artifact[Any]:
        return self.artifact(self.best())

    @property
    def settings(self) -> dict[str, Any]:
        return grids.points(self.grid)[self.best()]

    def rows(self) -> Iterator[dict[str, Any]]:
        best, points, losses = self.best(), grids.points(self.grid), self.losses()
        winners = [point for point, loss in zip(points, losses, strict=True) if loss == losses[best]]
        for number, (point, loss) in enumerate(zip(points, losses, strict=True)):
            facts = self.artifact(number).facts
            yield self.tags | {
                "settings": json.dumps(point),
                "validation_loss": loss,
                "base_rate_loss": facts.get("base_rate_loss"),
                "epochs": len(facts["curve"]) if "curve" in facts else None,
                "status": "failed" if loss is None else "ok",
                "selected": number == best,
                "edge": grids.edges(self.grid, winners) if number == best else "",
                "note": facts["failure"] or ("the fit did not converge" if loss is None else ""),
                "device": facts["device"],
                "withheld": self.withheld,
            }

    def publish(self, run: Run, number: int) -> None:
        out, title = self.trials[number].out, f"{self.model.name} {self.task}".strip()
        facts = out.facts
        if self.model.head:
            name, settings = f"{title} {self.domain}: grid", grids.axes(self.grid)
            metrics = [("validation_loss_by_point", loss, step) for step, loss in enumerate(facts["losses"])]
        else:
            settings = grids.points(self.grid)[number]
            name, metrics = f"{title}: {grids.varied(self.grid, settings)}", []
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
        tags = self.tags | {"device": facts["device"]}
        run.tracker.child(self.key(out), name, tags, settings, metrics, failed=bool(facts["failure"]))

    def key(self, out: Artifact) -> str:
        return f"{self.model.name}/{self.task}/{out.key}"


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
