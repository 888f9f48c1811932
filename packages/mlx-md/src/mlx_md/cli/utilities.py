"""The commands that run no dynamics and need no options of their own."""

from pathlib import Path
from typing import Annotated

import typer

from .. import files
from ..engine.checks.report import report
from ..files.writing import check_new_file
from ..jobs import RunFolder
from ..model.text import printable
from .console import answer, say
from .input_options import Device, InputOptions, use_device


def prepare(
    source: InputOptions,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new file, such as system.mlxmd.")],
    device: Device = "auto",
) -> None:
    """Save a system with its coordinates as one file, which runs without OpenMM."""
    use_device(device)
    check_new_file(out)
    start = source.read()
    files.write_prepared(out, start)
    say(f"{printable(str(out))}: {start.system.atoms:,} atoms")


def plot(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new PNG. Default: DIR/plot.png.")
    ] = None,
) -> None:
    """Draw a run's energy, temperature and density."""
    RunFolder(folder).check_single()
    say(printable(str(files.plot(folder, out))))


def check(device: Device = "auto") -> None:
    """Compare every kernel with plain MLX on this device, and print a report."""
    use_device(device)
    text, passed = report()
    answer(text)
    if not passed:
        raise typer.Exit(1)
