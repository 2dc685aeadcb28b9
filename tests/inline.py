"""Runs a study's stages in the test's own process, for tests of what is computed rather than of where."""

from ehrshift import study as studies
from ehrshift.runtime.cluster import InProcess
from ehrshift.runtime.store import Place
from ehrshift.runtime.terminal import Terminal
from ehrshift.runtime.tracking import Tracker
from ehrshift.stages import graph
from ehrshift.stages.run import Run


class Inline(InProcess):
    def __init__(self):
        self.trials = []

    def run_trials(self, launch, trials, *arguments):
        self.trials += [trial.step for trial in trials]
        super().run_trials(launch, trials, *arguments)


def start(settings, out, *overrides, tracker=None, quiet=True):
    return Run(studies.build(settings, overrides), Place.of(out), Terminal(quiet), tracker or Tracker(), Inline())


def run(settings, out, *overrides, until="report", **options):
    this = start(settings, out, *overrides, **options)
    this.timings = graph.execute(this, until)
    return this
