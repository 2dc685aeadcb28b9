import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import typer

from ehrshift import cli
from processes import ehrshift

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.slow
def test_the_examples_of_the_python_api_run(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    subprocess.run([sys.executable, "-c", "\n".join(examples)], cwd=tmp_path, check=True)
    assert pd.read_csv(tmp_path / "evaluation/metrics.csv").query("period == 'group'").estimate.notna().all()
    assert (tmp_path / "evaluation/report.html").exists()


def commands(page):
    lines = re.findall(r"(?m)^ *(?:python -m )?ehrshift ([a-z]+\b[^\[\n]*)$", page.read_text().replace("\\\n", ""))
    return [shlex.split(line, comments=True) for line in lines]


def test_every_command_in_the_manual_is_well_formed():
    found = [command for page in PAGES for command in commands(page)]
    assert len(found) >= 10
    for name, *arguments in found:
        typer.main.get_command(cli.app).commands[name].make_context(name, arguments)


@pytest.mark.slow
def test_the_demo_and_then_the_manual_s_commands_on_its_data(tmp_path):
    def run(page, name, *more, **places):
        (command,) = (command for command in commands(ROOT / page) if command[0] == name)
        done = ehrshift(tmp_path, *(places.get(word, word) for word in command), *more)
        assert done.returncode == 0, done.stderr
        return done.stdout

    small = ["models=clmbr_gru_lr", "tasks=mortality", "grids.gru.rate=0.01", "resources.workers=1"]
    small += ["pretraining={epochs: 1, probes: false}"]
    said = run("README.md", "demo", "--out", "results", *(f"--set={each}" for each in small))
    assert "results/report.html" in said
    assert (tmp_path / "results").stat().st_mode & 0o077 == 0
    (export,) = tmp_path.glob("results/store/simulation/*/omop")
    run("docs/data.md", "init", DATA=export)
    assert "clmbr_transformer" in run("README.md", "run", "--dry-run")

    predictions = pd.read_parquet(tmp_path / "results/predictions.parquet")
    predictions.to_csv(tmp_path / "predictions.csv", index=False)
    predictions[:50].to_csv(tmp_path / "times.csv", index=False)
    run("docs/predict.md", "predict", NEW_EXPORT=export)
    assert pd.read_parquet(tmp_path / "risk.parquet").logit.tolist() == pytest.approx(predictions.logit[:50], abs=1e-4)
    run("docs/evaluate.md", "evaluate")
    assert (tmp_path / "evaluation/metrics.csv").read_text() == (tmp_path / "results/metrics.csv").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text()
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_files_that_a_page_names_exist(page):
    named = re.findall(r"\b(?:platform|tests|benchmarks|jobs)/[\w/]*(?:\.[a-z]+)?", page.read_text())
    assert [path for path in named if not (ROOT / path).exists()] == []
