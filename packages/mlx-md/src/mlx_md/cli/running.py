"""The commands that run dynamics."""

import itertools
import os
import shlex
from contextlib import nullcontext
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from ..errors import SimulationError
from ..files.reading import FileError
from ..replicas.driver import drive_replicas
from ..replicas.group import ReplicaGroup, Start
from ..runs import Run, RunFolder, RunSettings, Stop, drive
from ..runs.failures import report
from ..runs.reference import read_reference
from .input_options import Device, InputOptions, use_device
from .progress import Progress, say
from .run_options import Length, RunOptions


def run(
    source: InputOptions,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the run.")],
    length: Length,
    options: RunOptions,
    device: Device = "auto",
) -> None:
    """Minimize or run dynamics, in a new folder."""
    settings = options.settings(length)
    use_device(device)
    if settings.replicas:
        _complete(
            ReplicaGroup.create(out, settings, lambda: _start(source, options, settings), say)
        )
    else:
        RunFolder(out).check_unused()
        _complete(Run.create(out, *_start(source, options, settings), say))


def resume(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run.")],
    length: Length,
    device: Device = "auto",
) -> None:
    """Go on from a run's last checkpoint, to its original length or to a new one."""
    use_device(device)
    files = RunFolder(folder)
    settings = files.read_settings()
    if settings.replica is not None:
        raise FileError(folder, "it is one of several replicas; resume the folder that holds them")
    steps = length.in_steps(settings.timestep)
    if (files.completion if settings.replicas else files.state).exists() and steps in (
        None,
        settings.steps,
    ):
        say(f"{folder} has finished its {settings.steps:,} steps. A greater --steps extends it.")
        return
    _complete((ReplicaGroup if settings.replicas else Run).open(folder, steps, say))


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder. Default: mlx-md-demo.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Simulate a small protein in water, with no input and no download."""
    openmm = find_spec("openmm")
    if openmm is None or openmm.origin is None:
        raise ValueError("the demo's protein comes with OpenMM: pip install openmm")
    pdb = Path(openmm.origin).parent / "app" / "data" / "test.pdb"
    names = (f"mlx-md-demo-{n}" if n > 1 else "mlx-md-demo" for n in itertools.count(1))
    out = out or next(Path(name) for name in names if not os.path.lexists(name))
    say("The villin headpiece in water. The first run on a machine also compiles the kernels.\n")
    forcefield = [Path("amber99sb.xml"), Path("tip3p.xml")]
    source = InputOptions(pdb, forcefield=forcefield, hydrogen_mass=1.5)
    run(source, out, Length(steps=500), RunOptions(timestep_fs=4.0, friction=5.0), device)
    say(f"To draw its energy and temperature: mlx-md plot {shlex.quote(str(out))}")


def _start(source: InputOptions, options: RunOptions, settings: RunSettings) -> Start:
    start = source.read()
    earlier = source.coordinates or source.topology
    earlier_run = RunFolder(earlier if earlier.is_dir() else earlier.parent)
    if earlier in (earlier_run.path, earlier_run.state) and earlier_run.settings.exists():
        settings = replace(settings, stage=earlier_run.read_settings().stage + 1)
    # Without a thermostat, only their velocities set replicas apart.
    if options.new_velocities or options.heat_from is not None or settings.replicas:
        start = replace(start, velocities=None)
    reference = None
    if options.restraint_reference:
        reference = read_reference(options.restraint_reference, start)
    return replace(start, openmm_system=None), settings, reference  # that is large, and has served


def _complete(run: Run | ReplicaGroup) -> None:
    folder = run.folder.path
    command = f"mlx-md resume {shlex.quote(str(folder))}"
    speaks = isinstance(run, Run) or run.ranks.leads
    with Stop() as stop:
        try:
            with run, Progress() if speaks else nullcontext(lambda _: None) as progress:
                if isinstance(run, Run):
                    drive(run, stop, progress)
                else:
                    drive_replicas(run, stop, progress)
        except (RuntimeError, OSError) as error:
            note = f"The checkpoint of step {run.checkpoint_step:,} is kept in {folder}."
            error.add_note(
                note if isinstance(error, SimulationError) else f"{note} To go on: {command}"
            )
            # Before signals act again, as mlx.launch sends one to each rank that outlives another.
            report(error)
            raise typer.Exit(1) from error
    if stop.signal and run.steps_left:
        if speaks:
            where = f"with a checkpoint at step {run.checkpoint_step:,}"
            say(f"Stopped by {stop.signal.name}, {where}.\nTo go on: {command}")
        raise typer.Exit(128 + stop.signal)
    if speaks:
        say(f"Finished. The results are in {folder}.")
