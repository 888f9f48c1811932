"""The commands that run no dynamics and need no options of their own."""

from pathlib import Path
from typing import Annotated

import typer

from .. import files
from ..engine.checks.report import report
from ..model.text import printable
from .console import answer, say
from .input_options import Device, use_device


def plot(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new PNG. Default: DIR/plot.png.")
    ] = None,
) -> None:
    """Draw what a run has: energies, density, area, pressure, RMSD and exchanges."""
    say(printable(str(files.plot(folder, out))))


def check(device: Device = "auto") -> None:
    """Compare every kernel with plain MLX on this device, and print a report."""
    use_device(device)
    text, passed = report()
    answer(text)
    if not passed:
        raise typer.Exit(1)
