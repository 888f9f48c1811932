"""The mlx-md command. docs/cli.md is its reference."""

import gc
import importlib
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from .arguments import COMMAND_LINE, Command, grouped
from .console import abandon_failed_streams, answer, prepare_streams

HELP = ["-h", "--help"]
# Each subcommand's module, and the first line of its help. Only the one that is run is imported.
COMMANDS = {
    "prepare": ("preparing", "Complete and solvate a structure, or save any system as one file."),
    "run": ("running", "Minimize or run dynamics, in a new folder."),
    "resume": (
        "running",
        "Go on from a run's last checkpoint, to its original length or to a new one.",
    ),
    "energy": ("energy", "Print the potential energy, term by term."),
    "rerun": ("energy", "Write the energies of each frame of a trajectory."),
    "plot": (
        "utilities",
        "Draw what a run has: energies, density, area, pressure, RMSD and exchanges.",
    ),
    "free-energy": (
        "free_energy",
        "Give the free energy of a decoupling, or a profile, with its error.",
    ),
    "demo": ("running", "Simulate a small protein in water, with no input and no download."),
    "check": (
        "utilities",
        "Compare every kernel with plain MLX on this device, and print a report.",
    ),
}


def application(arguments: Sequence[str]) -> typer.Typer:
    """The program for this command line. A subcommand that it does not name is only listed."""
    if set(arguments) - set(HELP):
        importlib.import_module(".._siblings", __name__)  # which imports and checks the libraries
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback(context_settings={"help_option_names": HELP})(_program)
    for name, (module, summary) in COMMANDS.items():
        if name in arguments:
            command = getattr(
                importlib.import_module(f".{module}", __name__), name.replace("-", "_")
            )
            app.command(cls=Command)(grouped(command))
        else:
            app.command(name, help=summary)(lambda: None)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        from ..jobs.header import version

        answer(f"mlx-md {version()}")
        raise typer.Exit


def _program(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Molecular dynamics on MLX from AMBER, CHARMM, GROMACS and OpenMM files."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default that of the process, and return its exit status."""
    if arguments is not None:
        return _execute(application(arguments), arguments)
    prepare_streams()
    gc.disable()  # Imports make many objects and no garbage, so these are never searched for it.
    app = application(sys.argv[1:])  # while Ctrl-C still ends the process at once
    gc.freeze()
    gc.enable()
    try:
        if signal.getsignal(signal.SIGINT) == signal.SIG_DFL:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        status = _execute(app, sys.argv[1:])
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # all is done, and Python is about to exit
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        status = 128 + signal.SIGINT
    abandon_failed_streams()
    return status


def _execute(app: typer.Typer, arguments: Sequence[str]) -> int:
    COMMAND_LINE.set(arguments)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: _warn(message)
        try:
            app(list(arguments), prog_name="mlx-md")
        except SystemExit as end:
            return int(end.code or 0)
        except Exception as error:
            _report(error)
            return 1
    return 0


def _warn(message: Warning | str) -> None:
    from ..jobs.failures import complain

    complain(f"warning: {message}")


def _report(error: Exception) -> None:
    from ..jobs.failures import FAILURES, complain, report

    if isinstance(error, FAILURES):
        report(error)
        return
    place = traceback.extract_tb(error.__traceback__)[-1]
    complain(
        f"error: {type(error).__name__}: {error}\nmlx-md did not expect this, at line "
        f"{place.lineno} of {Path(place.filename).name}. Please report it."
    )
