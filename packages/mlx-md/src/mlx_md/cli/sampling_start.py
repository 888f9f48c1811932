"""What a free-energy run starts from: its own defaults, a relaxed structure, and its restraints."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..files import Input
from ..jobs import RunSettings, Start
from ..jobs.minimizing import describe_result, minimize
from ..jobs.settings import RANGES
from ..jobs.setup import make_simulation
from ..jobs.stages import last_stage
from ..model.box import volume_of
from ..sampling.boresch import Boresch, receptor_of
from ..sampling.method import Method, recorder_for
from ..sampling.sampler import EXCHANGE_EVERY, INDEPENDENT_REPLICAS, SAMPLE_EVERY
from ..sampling.stored import as_stored
from ..simulation import Simulation
from ..system import System
from ..system.hydrogen_mass import repartition_hydrogen_mass
from .input_options import InputOptions
from .run_options import Length, RunOptions
from .run_settings import make_settings, round_interval
from .sampling_options import SamplingOptions

# A decoupling's defaults. No mass changes a free energy, so hydrogens get what a long step needs.
LENGTH_NS, TIMESTEP_FS, HYDROGEN_MASS, PRESSURE, BAROSTAT_EVERY = 1.0, 4.0, 3.0, 1.0, 100
# In amu/nm^3, or 0.2 g/mL. A box with less gets no barostat by default. One that has just been
# filled with solvent may have little over half of the liquid's density.
LIQUID = 120.0
# Each row and frame holds up all replicas, and the samples have what counts.
REPORT_EVERY, FRAME_EVERY = 20_000, 50_000
BORESCH_PS = 40.0

ReadStart = Callable[[InputOptions, RunOptions, Length], Start]


def checked_length(
    sampling: SamplingOptions, options: RunOptions, length: Length, stated_length: bool
) -> Length:
    """After all that can be refused without the input."""
    flag = f"--{sampling.method}"
    options.refuse(("temperatures", "heat_from", "temperature_schedule"), f"cannot go with {flag}")
    if sampling.metadynamics:
        options.refuse(("exchange_every",), "has no effect, as these replicas are independent")
    else:
        options.refuse(("replicas",), f"cannot go with {flag}, which has a replica for each state")
    for name, every in ("exchange", options.exchange_every), ("sample", sampling.sample_every):
        if every is not None and not 1 <= every <= RANGES["sample_every"][1]:
            raise ValueError(f"--{name}-every must be from 1 to 2^62, not {every}")
    if sampling.decouple is not None and not (length.given or stated_length):
        length = Length(time_ns=LENGTH_NS)
    # As for any replicas, which need a length.
    replicas = 1 if options.replicas is None else options.replicas
    replace(options, replicas=replicas, exchange_every=None).check(length, stated_length)
    return length


def sampling_start(
    sampling: SamplingOptions,
    source: InputOptions,
    options: RunOptions,
    length: Length,
    read: ReadStart,
    say: Callable[[str], None],
) -> Start:
    """`read` gives the start of a plain run."""
    start, settings, reference = read(source, replace(options, exchange_every=None), length)
    last = last_stage(source.topology, source.coordinates, has_mdp=source.mdp is not None)
    if sampling.decouple is not None and source.mdp is None:
        start, settings = _with_defaults(start, settings, source, options, length, last)
    _check(sampling, settings)
    method: Method
    if sampling.decouple is None:
        method = sampling.along_coordinate(start, settings.temperature)
    else:  # with no restraints yet, so that a wrong selection is refused at once
        method = replace(sampling, lambda_restraints=None).decoupling(start, None)
    method.prepared(start.system)
    intervals = _intervals(sampling, options, settings, method)
    receptor = None if sampling.decouple is None else _receptor(sampling, start)

    if settings.restrain and reference is None:
        reference = start.positions
    minimizes = settings.minimize or (last is None and start.velocities is None)
    start, settings = replace(start, velocities=None), replace(settings, replicas=0)
    if minimizes or receptor is not None:
        simulation = make_simulation(settings, start, reference)
        if minimizes:
            say(describe_result(minimize(simulation, settings, 0, lambda _: False)[0], settings))
        if receptor is not None:
            boresch = _boresch(sampling, start, simulation, receptor, settings.steps, say)
            method = sampling.decoupling(start, boresch)
            method.prepared(start.system)
            method.check(simulation)
        system = start.system
        if simulation.step > settings.first_step and simulation.box is not None:
            system = replace(system, box=simulation.box)
        start = replace(start, system=system, positions=simulation.positions)
    return Start(
        replace(start, system=method.prepared(start.system)),
        replace(
            settings,
            **intervals,
            method=as_stored(method),
            replicas=method.states or options.replicas or INDEPENDENT_REPLICAS,
            minimize=False,
        ),
        reference,
    )


def _with_defaults(
    start: Input,
    settings: RunSettings,
    source: InputOptions,
    options: RunOptions,
    length: Length,
    last: RunSettings | None,
) -> tuple[Input, RunSettings]:
    system, mass = start.system, source.hydrogen_mass
    chosen = options.timestep_fs is not None or mass is not None
    if not chosen and settings.timestep < TIMESTEP_FS / 1000 and _has_rigid_hydrogens(system):
        mass, options = HYDROGEN_MASS, replace(options, timestep_fs=TIMESTEP_FS)
        start = replace(start, system=repartition_hydrogen_mass(system, mass))
    liquid = system.box is not None and system.masses.sum() > LIQUID * volume_of(system.box)
    chosen = settings.pressure is not None or options.constant_volume or bool(last and last.steps)
    if liquid and settings.has_thermostat and not chosen:
        options = replace(options, pressure=PRESSURE)
    if options.barostat_every is None and (options.pressure, settings.pressure) != (None, None):
        options = replace(options, barostat_every=BAROSTAT_EVERY)
    return start, make_settings(replace(options, exchange_every=None), length, last, mass)


def _has_rigid_hydrogens(system: System) -> bool:
    """Whether it has hydrogens, and a constraint on each."""
    if system.topology is not None and system.topology.atomic_numbers.any():
        light = system.topology.atomic_numbers == 1
    else:
        light = system.masses < HYDROGEN_MASS + 0.1
    hydrogens = np.flatnonzero(light & (system.masses > 0))
    return bool(len(hydrogens) and np.isin(hydrogens, system.constraint_pairs).all())


def _check(sampling: SamplingOptions, settings: RunSettings) -> None:
    flag = f"--{sampling.method}"
    if not settings.steps:
        raise ValueError(f"{flag} needs a length: give --steps or --time-ns")
    if not (settings.has_thermostat and settings.friction and settings.temperature):
        raise ValueError(f"{flag} needs a thermostat, with a temperature and a friction above 0")
    if settings.make_schedule():
        raise ValueError(f"{flag} needs one temperature, and the mdp file anneals")
    if sampling.decouple is not None and settings.integrator == "rescale":
        raise ValueError(
            f"{flag} needs --integrator langevin, as rescaling all velocities alike does not hold "
            "a decoupled molecule at the temperature"
        )


def _intervals(
    sampling: SamplingOptions, options: RunOptions, settings: RunSettings, method: Method
) -> dict[str, Any]:
    steps, sample, exchange = settings.steps, sampling.sample_every, options.exchange_every
    if exchange is None:
        exchange = round_interval(steps, 10, EXCHANGE_EVERY)
        exchange = max(exchange // sample, 1) * sample if sample else exchange
    if sample is None:
        most = round_interval(steps, 200, SAMPLE_EVERY)
        sample = next(n for n in range(most, 0, -1) if exchange % n == 0)
    recorder_for(method, sample, exchange)
    if exchange > steps:
        raise ValueError(f"a run of {steps:,} steps ends before its first samples are written")
    intervals = {"sample_every": sample, "exchange_every": exchange}
    if settings.mdp is None and options.report_every is None:
        intervals["report_every"] = round_interval(steps, 10, REPORT_EVERY)
    if settings.mdp is None and options.frame_every is None:
        intervals["frame_every"] = round_interval(steps, 5, FRAME_EVERY)
    return intervals


def _receptor(sampling: SamplingOptions, start: Input) -> list[int] | None:
    """The atoms that the solute is restrained to, if any."""
    if sampling.boresch:
        return sampling.boresch
    found: list[int] = []
    if sampling.receptor is None:
        solute = start.select(sampling.decouple or "")
        found = receptor_of(start.system, start.positions, solute).tolist()
    elif sampling.receptor != "none":
        found = start.select(sampling.receptor).tolist()
    if not found and (sampling.lambda_restraints or sampling.boresch_k):
        raise ValueError("--lambda-restraints and --boresch-k need a --receptor, or --boresch")
    return found or None


def _boresch(
    sampling: SamplingOptions,
    start: Input,
    simulation: Simulation,
    receptor: list[int],
    length: int,
    say: Callable[[str], None],
) -> Boresch:
    if sampling.boresch and (given := sampling.boresch_centers):
        boresch = Boresch(sampling.boresch, [given[0], *map(math.radians, given[1:])])
    else:
        if sampling.boresch:  # what is wrong with these shows before the run
            trial = Boresch(sampling.boresch, [1.0] * (6 if len(sampling.boresch) == 6 else 1))
            sampling.decoupling(start, trial).prepared(start.system)
            trial.check(simulation)
        steps = min(round(BORESCH_PS / simulation.timestep), max(length, 200))
        say(f"Running {steps * simulation.timestep:g} ps to choose the ligand's restraints ...")
        ligand = start.select(sampling.decouple or "")
        boresch = Boresch.from_run(simulation, ligand, receptor, steps, sampling.boresch)
    return replace(boresch, force_constants=sampling.boresch_k) if sampling.boresch_k else boresch
