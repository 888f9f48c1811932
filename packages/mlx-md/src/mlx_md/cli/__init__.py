"""The mlx-md command. docs/cli.md is its reference."""

import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from ..runs.failures import FAILURES, report
from ..runs.header import version
from .arguments import grouped, spread_lists
from .energy import energy
from .running import demo, resume, run
from .utilities import check, plot, prepare

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (run, resume, energy, prepare, plot, demo, check):
    app.command()(grouped(command))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"mlx-md {version()}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _program(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Molecular dynamics on MLX from AMBER, CHARMM, GROMACS and OpenMM files."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default that of the process, and return its exit status."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
        try:
            app(spread_lists(sys.argv[1:] if arguments is None else arguments), prog_name="mlx-md")
        except SystemExit as end:
            return int(end.code or 0)
        except FAILURES as error:
            report(error)
            return 1
    return 0
