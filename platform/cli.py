"""The command line. Each command imports the API when it is called, so that `--help` answers at once."""

import signal
import sys
import warnings
from typing import Annotated

import typer
from typer import Argument, Option

from .errors import InputError, PredictionWarning, RunError, refuse_secrets, without_secrets

app = typer.Typer(
    help="Measure how clinical prediction models decay over the years, with and without an EHR foundation model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they can print local variables, which here are patients' rows
)

SHIFTS = "recoding,case_mix,discharge_practice,icu_surge"
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting of the study.")]


@app.callback(invoke_without_command=True)
def options(version: Annotated[bool, Option("--version", help="Print the version.")] = False) -> None:
    if version:
        from importlib import metadata

        typer.echo(metadata.version("ehrshift"))
        raise typer.Exit


@app.command()
def demo(
    out: Annotated[str, Option(metavar="DIR", help="The results folder.")] = "ehrshift-demo",
    full: Annotated[bool, Option("--full", help="Add the LightGBM models.")] = False,
    overrides: Overrides = None,
) -> None:
    """Simulate a hospital and run the whole study."""
    from . import api

    api.demo(out, full=full, overrides=overrides or ())


@app.command()
def simulate(
    patients: Annotated[int, Option(help="How many patients.")],
    out: Annotated[str, Option(metavar="DIR", help="A new or empty folder.")],
    seed: int = 0,
    days: Annotated[float, Option(help="Mean recorded days a patient.")] = 39,
    codes: Annotated[float, Option(help="Mean codes a day.")] = 26,
    prevalence: Annotated[float, Option(help="A factor on the odds of the rare outcomes.")] = 1,
    shifts: Annotated[str, Option(help=f"Some of {SHIFTS.replace(',', ', ')}; or none.", show_default="all")] = SHIFTS,
    fatal_code: Annotated[bool, Option("--fatal-code", help="Plant a diagnosis that leaks death.")] = False,
    format: Annotated[str, Option(help="csv, csv.gz or parquet.")] = "csv",
) -> None:
    """Write a synthetic OMOP export."""
    from . import api

    planted = () if shifts == "none" else tuple(shift.strip() for shift in shifts.split(","))
    numbers = {"seed": seed, "days": days, "codes": codes, "prevalence": prevalence}
    api.simulate(out, patients, quiet=False, shifts=planted, fatal_code=fatal_code, format=format, **numbers)
    typer.echo(f"{patients:,} synthetic patients are in {out}")


@app.command()
def init(
    data: Annotated[str, Argument(help="An OMOP or MEDS folder.")],
    out: Annotated[str, Option(metavar="FILE", help="The study file to write.")] = "study.yaml",
    overrides: Overrides = None,
) -> None:
    """Profile the data and write a study file to start from."""
    from . import api

    api.init(data, out, overrides=overrides or ())


@app.command()
def run(
    study: Annotated[str, Argument(help="The study file.")],
    out: Annotated[str, Option(metavar="DIR", help="The results folder. A second run into it reuses the first.")],
    overrides: Overrides = None,
    until: Annotated[
        str, Option(metavar="STAGE", help="events, cohort, features, encoders, predictions, metrics or report.")
    ] = "report",
    dry_run: Annotated[bool, Option("--dry-run", help="List the stages and trials, and run nothing.")] = False,
) -> None:
    """Run a study."""
    from . import api

    api.run(study, out, overrides=overrides or (), until=until, dry_run=dry_run)


@app.command()
def evaluate(
    file: Annotated[str, Argument(help="Predictions, as CSV or Parquet.")],
    id: Annotated[str, Option(metavar="YEARS", help="The years that the model was fitted in, such as 2009-2012.")],
    ood: Annotated[list[str], Option(metavar="YEARS", help="A later group of years. Repeat it for more.")],
    out: Annotated[str, Option(metavar="DIR", help="The results folder.")],
    horizon: Annotated[
        float | None, Option(metavar="DAYS", min=0, help="From a prediction until its outcome is known.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Measure the decay of predictions that were made by any tool."""
    from . import api

    api.evaluate(file, id, ood, out, horizon=horizon, overrides=overrides or ())


@app.command()
def predict(
    model: Annotated[str, Argument(help="A saved model, such as results/models/mortality/count_lr.")],
    data: Annotated[str, Option(metavar="PATH", help="An OMOP or MEDS folder.")],
    at: Annotated[str, Option(metavar="FILE", help="A table of subject_id and prediction_time.")],
    out: Annotated[str, Option(metavar="FILE", help="The .parquet or .csv file to write.")],
    recalibrate: Annotated[bool, Option("--recalibrate", help="Apply the recommended recalibration.")] = False,
    representations: Annotated[bool, Option("--representations", help="Add CLMBR's representations.")] = False,
    overrides: Overrides = None,
) -> None:
    """Score patients with a saved model."""
    from . import api

    api.predict(
        model, data, at, out, recalibrate=recalibrate, representations=representations, overrides=overrides or ()
    )


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that scratch folders are removed
    warnings.simplefilter("ignore", PredictionWarning)  # the terminal has said them
    try:
        for argument in sys.argv[1:]:  # the parser would echo one that it does not expect
            refuse_secrets(argument)
        app()
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
    except (RunError, OSError) as error:
        typer.echo(f"Failed: {without_secrets(str(error))}", err=True)
        sys.exit(1)
