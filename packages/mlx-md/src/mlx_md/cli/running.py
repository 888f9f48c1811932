"""The commands that run dynamics."""

import itertools
import os
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from ..dynamics.minimizer import Minimization
from ..files.reading import noting_inputs
from ..jobs import Job, RunFolder, Start, Stop, create_job, drive, job_settings, open_job
from ..jobs.failures import FAILURES, report
from ..jobs.mdp_settings import as_stated, minimizes
from ..jobs.provenance import Record
from ..jobs.reference import with_reference
from ..jobs.stages import last_stage
from ..model.text import printable
from . import ways_on
from .console import say, shell_word
from .input_options import AllowVacuum, Device, InputOptions, check_solvent, use_device
from .progress import Progress
from .records import command_record, with_record
from .run_options import Length, RunOptions
from .run_settings import as_minimization, check_velocities, make_settings
from .sampling_options import SamplingOptions
from .sampling_start import checked_length, sampling_start

MaxHours = Annotated[
    float | None,
    typer.Option(metavar="H", help="Stop with a checkpoint just before this time is up."),
]


def run(
    source: InputOptions,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the run.")],
    length: Length,
    options: RunOptions,
    sampling: SamplingOptions,
    device: Device = "auto",
    max_hours: MaxHours = None,
    allow_vacuum: AllowVacuum = False,
) -> None:
    """Minimize or run dynamics, in a new folder."""
    stop = Stop(max_hours)
    mdp = source.mdp_file
    sampling.check()
    if sampling.method:
        length = checked_length(sampling, options, length, stated_length=mdp is not None)
    elif mdp and minimizes(mdp) and options.integrator is None:
        length, options = as_minimization(mdp, length, options)
    else:
        options.check(length, stated_length=mdp is not None)
    use_device(device)
    progress = Progress()

    def checked(source: InputOptions, options: RunOptions, length: Length) -> Start:
        start = _start(source, options, length)
        check_solvent(source, start.input, allow_vacuum)
        return start

    def read() -> Start:
        with noting_inputs() as opened:
            if sampling.method:
                start = sampling_start(sampling, source, options, length, checked, progress.say)
            else:
                start = checked(source, options, length)
        return start._replace(input=with_record(start.input, source, opened))

    replicas = options.has_replicas or bool(sampling.method)
    _complete(create_job(out, read, replicas, progress.say), progress, stop)


def resume(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run.")],
    length: Length,
    device: Device = "auto",
    max_hours: MaxHours = None,
) -> None:
    """Go on from a run's last checkpoint, to its original length or to a new one."""
    stop = Stop(max_hours)
    use_device(device)
    files, progress = RunFolder(folder), Progress()
    try:
        settings = job_settings(files)
        steps = length.in_steps(settings.timestep)
        if files.is_finished(settings) and steps in (None, settings.steps):
            done = f"{printable(str(folder))} has finished its {settings.steps:,} steps"
            say(f"{done}. A greater --steps extends it.")
            return
        job = open_job(files, steps, progress.say)
    except FAILURES as error:
        for line in ways_on.new_stage(files):
            error.add_note(line)
        raise
    _complete(job, progress, stop, command_record() | {"from_step": job.step})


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
    run(
        source,
        out,
        Length(steps=500),
        RunOptions(timestep_fs=4.0, friction=5.0),
        SamplingOptions(),
        device,
    )
    say(f"To draw its energy and temperature: mlx-md plot {shell_word(out)}")


def _start(source: InputOptions, options: RunOptions, length: Length) -> Start:
    mdp = source.mdp_file
    last = last_stage(source.topology, source.coordinates, has_mdp=mdp is not None)
    settings = make_settings(options, length, last, source.hydrogen_mass, mdp)
    start = source.read_files(settings.hydrogen_mass)
    start = replace(start, openmm_system=None)  # that is large, and a run has no use for it
    # Without a thermostat, only their velocities set replicas apart.
    draws = options.new_velocities or options.heat_from is not None or bool(settings.replicas)
    if draws:
        start = replace(start, velocities=None)
    if mdp:
        start, settings = as_stated(mdp, start, settings, draws)
    check_velocities(options, settings, drawn=start.velocities is None)
    reference = None
    if source.restraint_reference:
        start, reference = with_reference(start, source.restraint_reference, settings.restrain)
    return Start(start, settings, reference)


def _complete(job: Job, progress: Progress, stop: Stop, resumed: Record | None = None) -> None:
    speaks = job.ranks.leads
    show = progress.running if speaks else lambda _: None

    def watch(so_far: Minimization) -> bool:
        if speaks:
            progress.minimizing(so_far, job.settings)
        return stop.asked

    with stop, closing(job):
        try:
            if resumed:
                job.add_record(resumed)
            with progress:
                begun = drive(job, stop, watch, show)
        except FAILURES as error:
            for line in ways_on.after_failure(job, error):
                error.add_note(line)
            # Before signals act again, as mlx.launch sends one to each rank that outlives another.
            report(error)
            raise typer.Exit(1) from error
    if not begun or job.steps_left:
        if speaks:
            where = f"at step {job.checkpoint_step:,}" if begun else "of the minimization"
            cause = stop.signal.name if stop.signal else "--max-hours"
            say(f"Stopped by {cause}, with a checkpoint {where}.")
            say(f"To go on: {ways_on.resume_command(job.folder)}")
        raise typer.Exit(128 + stop.signal if stop.signal else 0)
    if speaks:
        say(f"Finished. The results are in {printable(str(job.folder.path))}.")
