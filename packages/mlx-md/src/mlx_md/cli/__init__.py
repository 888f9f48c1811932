"""The mlx-md command. docs/cli.md is its reference."""

import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ..jobs.failures import FAILURES, complain, report
from ..jobs.header import version
from .arguments import Command, grouped
from .console import abandon_failed_streams, answer, prepare_streams
from .energy import energy
from .running import demo, resume, run
from .utilities import check, plot, prepare

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (run, resume, energy, prepare, plot, demo, check):
    app.command(cls=Command)(grouped(command))


def _show_version(asked: bool) -> None:
    if asked:
        answer(f"mlx-md {version()}")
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
    if arguments is not None:
        return _execute(arguments)
    prepare_streams()
    try:
        if signal.getsignal(signal.SIGINT) == signal.SIG_DFL:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        status = _execute(sys.argv[1:])
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # all is done, and Python is about to exit
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        status = 128 + signal.SIGINT
    abandon_failed_streams()
    return status


def _execute(arguments: Sequence[str]) -> int:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: complain(f"warning: {message}")
        try:
            app(list(arguments), prog_name="mlx-md")
        except SystemExit as end:
            return int(end.code or 0)
        except FAILURES as error:
            report(error)
            return 1
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            complain(
                f"error: {type(error).__name__}: {error}\nmlx-md did not expect this, at line "
                f"{place.lineno} of {Path(place.filename).name}. Please report it."
            )
            return 1
    return 0
