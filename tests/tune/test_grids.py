from pathlib import Path

import numpy as np
import pytest

import inline
from ehrshift import study
from ehrshift.errors import InputError
from ehrshift.runtime.store import Place
from ehrshift.stages import graph
from ehrshift.train.axes import NetworkGrid, TransformerGrid
from ehrshift.train.heads import lr
from ehrshift.tune import grids

JOBS = Path(__file__).parents[2] / "jobs"
LEAST = {"data": {"path": "export"}, "years": {"id": 2009, "ood": 2010}}


def test_points_do_not_depend_on_how_a_grid_is_written():
    assert grids.points(lr.LrGrid((1, 0.1, 1))) == [{"c": 0.1}, {"c": 1}]


@pytest.mark.parametrize(
    ("rate", "dropout", "edges"), [(0.01, 0.0, ""), (0.1, 0.1, "rate=0.1"), (0.001, 0.2, "rate=0.001, dropout=0.2")]
)
def test_edges(rate, dropout, edges):
    grid = NetworkGrid(width=(8,), rate=(0.001, 0.01, 0.1), dropout=(0.0, 0.1, 0.2))
    assert grids.edges(grid, [{**grids.points(grid)[0], "rate": rate, "dropout": dropout}]) == edges


def test_an_edge_that_tells_nothing_is_not_reported():
    two = lr.LrGrid((0.1, 1))
    assert [grids.edges(two, [point]) for point in grids.points(two)] == ["", ""]
    deep = TransformerGrid(width=(8,), rate=(0.1,), layers=(1, 2, 3))
    assert [grids.edges(deep, [point]) for point in grids.points(deep)] == ["", "", "layers=3"]
    flat = lr.LrGrid((0.1, 1, 10))
    assert [grids.edges(flat, grids.points(flat)[:tied]) for tied in (1, 2)] == ["c=0.1", ""]


def transformers(settings):
    resolved = study.build(LEAST | {"grids": {"transformer": settings}}).sized(2000)
    points = grids.points(resolved.grids.transformer)
    assert grids.points(study.build(resolved.plain()).grids.transformer) == points
    return sorted({(p["width"], p["heads"], p["head_width"], p["feed_forward"]) for p in points})


def test_each_transformer_gets_the_sizes_of_its_own_width_and_heads():
    assert transformers({}) == [(64, 4, 16, 128)]
    assert transformers({"width": [64, 256]}) == [(64, 4, 16, 128), (256, 4, 64, 512)]
    assert transformers({"heads": [2, 16]}) == [(64, 2, 32, 128), (64, 16, 8, 128)]
    assert transformers({"width": [64, 256], "head_width": 24}) == [(64, 4, 24, 128), (256, 4, 24, 512)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"gru": dict.fromkeys(("rate", "dropout", "decay", "code_dropout"), np.linspace(0.1, 0.9, 1000).tolist())},
            "grids: gru has 1,000,000,000,000 combinations of values, and the limit is 1,000",
        ),
        ({"lr": {"c": list(range(1, 1002))}}, "grids: lr has 1,001 combinations"),
        ({"gru": {"width": 10**9}}, "grids.gru.width.0: 1000000000: Input should be less than or equal to 16384"),
        ({"transformer": {"layers": [2, 10**6]}}, "grids.transformer.layers.1"),
    ],
)
def test_an_absurd_grid_is_refused_in_a_line(settings, message):
    with pytest.raises(InputError, match=message) as refusal:
        study.build(LEAST | {"grids": settings})
    assert len(str(refusal.value)) < 150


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
