"""What a newcomer gets wrong is said early, and costs nothing."""

import numpy as np
import pandas as pd
import pytest

import exports
import inline
from ehrshift import api, study
from ehrshift.errors import InputError
from ehrshift.eval.scoring.bootstrap import Sample


def labelled(tmp_path, *rows, **task):
    (tmp_path / "labels.csv").write_text("\n".join(["subject_id,prediction_time,label", *rows]))
    tasks = [{"name": "own", "labels": str(tmp_path / "labels.csv"), "horizon": 30, **task}]
    return exports.study(exports.omop(tmp_path / "x"), tasks=tasks)


def test_labels_that_are_left_out_are_counted_aloud(tmp_path, capsys):
    settings = labelled(tmp_path, "1,2019-11-01,1", "1,2019-11-02,", "2,2019-11-01,0", "3,2019-11-01,0")
    inline.run(settings, tmp_path / "out", until="cohort", quiet=False)
    assert "of 4 labels, left out: 1 no label; 2 no such patient" in capsys.readouterr().err


def test_a_mistyped_label_file_is_found_before_the_export_is_read(tmp_path):
    with pytest.raises(InputError, match=r"tasks.own.labels: .*nope.csv does not exist"):
        api.run(labelled(tmp_path, labels="nope.csv"), tmp_path / "out", dry_run=True)


def test_the_form_that_an_error_suggests_reads_the_date(tmp_path):
    settings = labelled(tmp_path, "1,11/30/2005 11:49,1")
    with pytest.raises(InputError, match=r"data.date_format: '%m/%d/%Y %H:%M'\.$"):
        inline.run(settings, tmp_path / "out", until="cohort")
    inline.run(settings, tmp_path / "out", "data.date_format=%m/%d/%Y %H:%M", until="cohort")
    assert pd.read_parquet(tmp_path / "out/cohort.parquet").prediction_time[0] == pd.Timestamp("2005-11-30 11:49")


def test_a_result_does_not_replace_a_user_s_file_even_after_the_store_is_deleted(tmp_path):
    settings, own = labelled(tmp_path, "1,2005-01-01,1"), tmp_path / "out/attrition.csv"
    own.parent.mkdir()
    own.write_text("mine")
    with pytest.raises(InputError, match=r"attrition.csv, not written by ehrshift"):
        inline.run(settings, own.parent, until="cohort")
    assert own.read_text() == "mine"
    own.unlink()
    (inline.run(settings, own.parent, until="cohort").out / "store").delete()
    inline.run(settings, own.parent, "seed=1", until="cohort")
    assert "candidate rows" in own.read_text()


def test_years_without_rows_are_refused_before_any_training(small_study, tmp_path):
    run = inline.start(small_study, tmp_path, "years.ood=[2015-2021, 2030-2035]")
    with pytest.raises(InputError, match="no task has a row in 2030-2035"):
        inline.graph.execute(run, "report")
    assert not run.backend.trials
    assert any("Too few to measure" in note and "long_stay in 2030-2035" in note for note in run.notes)


@pytest.mark.parametrize("override", ["models=count_lr,ete_gru", "grids.gru.rate=0.1,0.01"])
def test_a_list_without_brackets_is_told_so(override, small_study):
    with pytest.raises(InputError, match=r"list.* \["):
        study.build(small_study, [override])


def test_many_rows_of_a_few_patients_get_no_number():
    label = np.arange(200) % 2 == 0
    assert [Sample("", np.arange(200) % patients, label, {}).large_enough for patients in (18, 20)] == [False, True]
