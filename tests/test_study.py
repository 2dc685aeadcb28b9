import re
from pathlib import Path

import pytest

from ehrshift import study
from ehrshift.errors import InputError
from ehrshift.runtime.store import Place

LEAST = "data: {path: export}\nyears: {id: 2009-2012, ood: [2013-2016, 2017]}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "my.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return study.load(Place.of(tmp_path / "my.yaml"), overrides)

    return load


def test_paths_start_at_the_study_file_and_overrides_at_the_working_directory(load, tmp_path):
    loaded = load(
        LEAST + "tasks: [icu, {name: 2020, labels: s3://bucket/l}]", "data.vocabulary=v", "grids.gru.rate=[1e-3, 0.1]"
    )
    assert (loaded.data.path, loaded.data.vocabulary) == (f"{tmp_path}/export", f"{Path.cwd()}/v")
    assert [(task.name, task.labels) for task in loaded.tasks] == [("icu", None), ("2020", "s3://bucket/l")]
    assert loaded.grids.gru.rate == (0.001, 0.1)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + LEAST.replace("\n", "\r\n"),
        LEAST.encode("utf-16"),
        LEAST.replace("2009-2012", "2009 – 2012").replace("2017", "'2017'"),
        LEAST + "cohort:\nseed: 00\nbootstrap: 1000.0\n",
    ],
)
def test_a_file_as_it_is_typed(text, load):
    assert load(text) == load(LEAST)


def test_the_resolved_study_is_a_study_file(load):
    resolved = load(LEAST + "resources: {workers: 2}\ntasks: [{name: t, labels: l}]", "data.end=2021-08-22").sized(500)
    assert study.build(resolved.plain()) == resolved


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LEAST + "bootstraps: 5", "bootstraps: no such key. Did you mean bootstrap?"),
        (LEAST + "grids: {gru: {rates: 1}}", "grids.gru.rates: no such key. Did you mean rate?"),
        (LEAST + "tasks: [{name: a, label: b}]", "tasks.0.label: no such key. Did you mean labels?"),
        (LEAST + "models: [count-lr]", "no model 'count-lr'. Did you mean count_lr?"),
        (LEAST + "tasks: [death]", "choose among mortality, long_stay"),
        (LEAST + "tasks: [icu, icu]", "'icu' is listed twice"),
        (LEAST + "grids: {gru: {dropout: [0, 1.5]}}", "grids.gru.dropout.1: '1.5': Input should be less than 1"),
        (LEAST + "grids: {lr: {c: []}}", "grids.lr.c: []"),
        (
            LEAST + "features: {context: 50001}",
            "features.context: '50001': Input should be less than or equal to 50000",
        ),
        (LEAST + "resources: {workers: {lstm: 2}}", "no encoder 'lstm'"),
        (LEAST.replace("export", "export, end: 2020-01-01, year_offsets: o"), "end cannot be placed"),
        (LEAST + "seed: 1\nseed: 2", "line 4: seed is set twice"),
        (LEAST + "cohort:\n\tadmissions: one", "line 4"),
        (LEAST.replace("2013-2016", "2012-2016"), "2012-2016 must begin after 2009-2012 ends"),
        (LEAST.replace("2009-2012", "09-12"), "years.id: '09-12': write a year"),
        (LEAST.replace("{path: export}", "export"), "data: 'export' must be a section with keys among path"),
        ("data: {path: export}", "years: missing"),
        ("", "must hold keys and values"),
        (LEAST.encode() + b"name: caf\xe9", "not UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(text, message, load):
    with pytest.raises(InputError, match=re.escape(message)):
        load(text)


def test_the_manual_lists_exactly_the_keys_that_exist():
    def keys(path):
        inner = study.keys_at(path)
        return (
            [key for name in inner for key in keys([*path, name])] if inner and path != ["tasks"] else [".".join(path)]
        )

    manual = (Path(__file__).parents[1] / "docs/study.md").read_text()
    assert sorted(re.findall(r"(?m)^\| `([\w.]+)` \|", manual)) == sorted(keys([]))


def aliases(levels):
    lists = [f"&a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 9)}]" for n in range(levels)]
    return f"[{', '.join(lists)}]"


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("years", "{id: 2009, ood: 2017-9999}", "at most 200 years"),
        ("tasks", aliases(9), "over 100,000 values"),
        ("tasks", aliases(5), "tasks.0: "),
        ("name", "[" * 30 + "]" * 30, "nests over 20"),
        ("name", "{a: " * 2000 + "}" * 2000, "nests over 20"),
        ("name", "&a [*a]", "nests over 20"),
        ("models", f"[{'[x], ' * 500}]", "models.0: "),
    ],
    ids=range(7),
)
def test_what_would_take_for_ever_gets_a_short_refusal(key, value, message, load):
    for arguments in ([f"data: {{path: export}}\n{key}: {value}"], [LEAST, f"{key}={value}"]):
        with pytest.raises(InputError, match=message) as raised:
            load(*arguments)
        assert len(str(raised.value)) < 2000


def test_an_alias_repeats_a_section_and_an_override_changes_one_of_them(load):
    grids = load(LEAST + "grids: {gru: &both {rate: 0.1}, transformer: *both}", "grids.gru.rate=0.2").grids
    assert (grids.gru.rate, grids.transformer.rate) == ((0.2,), (0.1,))
