"""Check the physics of mlx-md, beside OpenMM. docs/validation.md gives the method.

python tools/validate.py prepare --cases CASES --out inputs
python tools/validate.py run --inputs inputs --out series --jobs 8
python tools/validate.py analyse series --out docs/validation
"""

from pathlib import Path
from typing import Annotated

import typer

from validation import plan

# Each command imports its own modules: the machine that runs need not have what analyses.
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
Folder = Annotated[Path, typer.Option(exists=True, file_okay=False)]
Out = Annotated[Path, typer.Option(file_okay=False)]


@app.command()
def prepare(cases: Folder, out: Out) -> None:
    """Read the reference cases, and build the box of water."""
    from validation import inputs

    inputs.prepare(cases, out)


@app.command()
def run(
    inputs: Folder,
    out: Out,
    experiments: Annotated[
        list[str] | None, typer.Argument(help=f"Of {', '.join(plan.EXPERIMENTS)}; all by default.")
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Simulations at a time.")] = 1,
    scale: Annotated[float, typer.Option(min=0, help="Multiplies every length.")] = 1.0,
    limit_s: Annotated[float | None, typer.Option(help="Stop then, and keep the data.")] = None,
) -> None:
    """Run the simulations that have not finished, longest first."""
    from validation.launcher import launch

    names = experiments or list(plan.EXPERIMENTS)
    if unknown := [name for name in names if name not in plan.EXPERIMENTS]:
        raise typer.BadParameter(f"{unknown[0]}: choose from {', '.join(plan.EXPERIMENTS)}")
    chosen = {job.name: job for name in names for job in plan.EXPERIMENTS[name]}
    try:
        unfinished = launch(chosen.values(), inputs, out, jobs, scale, limit_s)
    except ValueError as error:
        raise SystemExit(str(error)) from None
    if unfinished:
        raise SystemExit(f"not finished: {', '.join(unfinished)}; the logs are in {out}")


@app.command(hidden=True)
def job(name: str, inputs: Path, out: Path, scale: float) -> None:
    from validation.job import run_job

    run_job(plan.JOBS[name], inputs, out, scale)


@app.command()
def analyse(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False)], out: Out
) -> None:
    """Print the table of results, and draw the plots."""
    from validation import checks, plots, results

    runs = results.read_runs(folder)
    rows = checks.evaluate(runs)
    print(results.table(rows), results.provenance(runs), sep="\n\n")
    plots.draw(runs, out)
    raise typer.Exit(any(row.verdict not in ("pass", "") for row in rows))


@app.command()
def integrators(samples: Annotated[int, typer.Option(min=100)] = 300) -> None:
    """Put the thermostats of OpenMM scripts to the kinetic-energy test, on a small system."""
    from validation import integrators, results

    rows = list(integrators.rows(samples))
    print(results.table(rows))
    raise typer.Exit(any(row.verdict != "pass" for row in rows))


if __name__ == "__main__":
    app()
