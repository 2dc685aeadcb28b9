from pathlib import Path

import pytest

import inline
from ehrshift import study
from ehrshift.stages import graph
from ehrshift.store import Place
from ehrshift.train import lr
from ehrshift.train.grids import NetworkGrid
from ehrshift.tune import grids

JOBS = Path(__file__).parents[2] / "jobs"


def test_points_do_not_depend_on_how_a_grid_is_written():
    assert grids.points(lr.Grid((1, 0.1, 1))) == [{"c": 0.1}, {"c": 1}]


@pytest.mark.parametrize(
    ("rate", "dropout", "edges"), [(0.01, 0.0, ""), (0.1, 0.1, "rate=0.1"), (0.001, 0.2, "rate=0.001, dropout=0.2")]
)
def test_edges(rate, dropout, edges):
    grid = NetworkGrid(width=(8,), rate=(0.001, 0.01, 0.1), dropout=(0.0, 0.1, 0.2))
    assert grids.edges(grid, {**grids.points(grid)[0], "rate": rate, "dropout": dropout}) == edges


def test_sizes_fill_only_what_is_unset():
    given = grids.Grids(gru=NetworkGrid(width=(5,)))
    small, large = given.sized(200), given.sized(50_000)
    assert small.gru.width == large.gru.width == (5,)
    assert small.transformer.width < large.transformer.width
    assert None not in grids.points(small.transformer)[0].values()


@pytest.mark.parametrize("path", sorted({*JOBS.glob("*.yaml")} - {JOBS / "runtime.yaml"}), ids=lambda path: path.name)
def test_every_shipped_study_is_valid(path):
    assert study.load(Place.of(path)).name == path.stem


def test_the_paper_s_study_has_the_paper_s_grids(tmp_path):
    run = inline.start(study.read(Place.of(JOBS / "paper.yaml")), tmp_path)
    planned = graph.planned_trials(run).set_index("model")
    assert planned.trials[["clmbr_gru", "clmbr_transformer"]].tolist() == [27, 48]
    assert planned.trials[["ete_gru", "ete_transformer"]].sum() == 300
    assert planned.grid[["count_lr", "count_gbm"]].tolist() == [9, 18]
    assert run.study.sized(100) == run.study, "nothing is left to be chosen"
    assert run.study.grids.gru.width == run.study.grids.transformer.width == (800,)
