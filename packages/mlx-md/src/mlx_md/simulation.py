"""A system in motion."""

import math
import operator
import os
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from .dynamics.annealing import TemperatureSchedule, ramp_from
from .dynamics.integrators import Integrator, checked_temperature, checked_timestep, not_negative
from .dynamics.minimizer import Minimization
from .dynamics.moves.barostat import HISTORY, MonteCarloBarostat
from .dynamics.moves.interface import Move
from .engine import checkpoint
from .engine.checks.report import device_name
from .engine.engine import Engine
from .engine.restraints import GivenRestraints, RestraintSets
from .engine.views import ParameterView, VariableView
from .errors import SimulationError
from .forces.interface import Description
from .forces.libraries import Libraries
from .forces.nonbonded.mesh import Mesh
from .forces.parameters import map_numbers
from .forces.restraints.positions import FORCE_CONSTANT
from .forces.restraints.sets import as_given
from .forces.transfer import as_numpy, rows_of, vectors_of
from .model.arrays import Floats, Indices, bounded_vectors
from .model.box import NO_BOX, checked_box, volume_of
from .model.units import in_units, temperature_of, thermal_energy
from .selection import needs_positions, select
from .system import System
from .system.molecules import Complexes
from .system.restraints import AnyRestraints, Restraints, sets_of
from .system.whole import checked_positions

VELOCITY_STREAM = 2  # keeps these random numbers apart from others made from the seed
GRAMS_PER_ML = 1.66053906892e-3  # in one amu/nm^3


class Reporter(Protocol):
    """Called after each step whose number is a multiple of `every`, once that step is checked.

    If it also has a method `before_steps(simulation)`, each `run` starts by calling that.
    """

    @property
    def every(self) -> int:
        """In steps."""
        ...

    def report(self, simulation: "Simulation") -> None:
        """Read the simulation, or change it."""
        ...


class Simulation:
    """Runs on MLX's default device. Units are nm, ps, amu, e, kJ/mol, K and bar.

    Arrays come out as NumPy float64 copies, in the system's atom order. A property that has a
    setter may be assigned between runs, or from a reporter.

    Args:
        system: What is simulated.
        integrator: The scheme, with its time step and thermostat.
        positions: (atoms, 3) in nm. Molecules that the box has cut are made whole, and virtual
            sites are placed.
        velocities: (atoms, 3) in nm/ps. By default they are drawn at the integrator's temperature,
            or are zero if it has none.
        box: Three lengths or three row vectors in nm. By default the system's. A system that has
            none cannot be given one.
        seed: Of all random numbers. By default one is drawn.
        barostat: For constant pressure.
        restraints: A set of restraints or a list of sets, which act beside `system.restraints`.
        custom_forces: Further forces: `CustomForce`s, or any description with a `build` method.
        moves: Further moves, which act before the barostat.
        reporters: Each is called every so many steps.
        step: Where the steps are counted from.
        time: At that step, in ps.
        libraries: To replace the solver of the mesh, of the constraints or of the neighbor search.
    """

    reporters: list[Reporter]

    def __init__(
        self,
        system: System,
        integrator: Integrator,
        positions: ArrayLike,
        velocities: ArrayLike | None = None,
        box: ArrayLike | None = None,
        *,
        seed: int | None = None,
        barostat: MonteCarloBarostat | None = None,
        restraints: GivenRestraints = None,
        custom_forces: Iterable[Description] = (),
        moves: Iterable[Move] = (),
        reporters: Iterable[Reporter] = (),
        step: int = 0,
        time: float = 0.0,
        libraries: Libraries = Libraries(),  # noqa: B008  (immutable)
    ) -> None:
        _require("the system", system, System)
        _require("the integrator", integrator, Integrator)
        self.reporters = list(reporters)
        self._seed_given = seed is not None
        self._velocity_seed = secrets.randbits(31) if seed is None else checked_count("seed", seed)
        self._velocity_draws = 0
        self._schedule: TemperatureSchedule | None = None
        self._custom = tuple(custom_forces)
        self._complexes = Complexes(system)
        cell = _box_for(system, system.box if box is None else box, system.cutoff)
        whole = checked_positions(positions, system, cell)
        self._restraints = RestraintSets(
            system.restraints,
            _pinned(restraints, lambda text: select(system.topology, text, whole, cell)),
        )
        self._engine = Engine(
            system,
            integrator,
            whole,
            NO_BOX if cell is None else cell,
            [*self._restraints.descriptions, *self._custom],
            libraries,
            checked_count("step", step),
            float(in_units(time, "ps")),
            self._velocity_seed,
        )
        self._set_moves(tuple(moves), barostat)
        if velocities is not None:
            self.velocities = velocities
        elif integrator.temperature:
            self.set_velocities_to_temperature(integrator.temperature, self.seed)

    def __setattr__(self, name: str, value: object) -> None:
        """Refuse an assignment that would have no effect, such as to `temperature`."""
        member = getattr(type(self), name, None)
        settable = name == "reporters" or (isinstance(member, property) and member.fset)
        # A subclass may have attributes of its own.
        if not (settable or name[0] == "_" or (member is None and type(self) is not Simulation)):
            names = [n for n, m in vars(Simulation).items() if isinstance(m, property) and m.fset]
            raise AttributeError(
                f"a simulation's {name} cannot be assigned, only its {', '.join(names)} and "
                "reporters"
            )
        super().__setattr__(name, value)

    # Running

    def run(self, steps: int) -> None:
        """Returns when the steps are done and checked. Raises SimulationError if one fails."""
        target = self.step + checked_count("number of steps", steps)
        self.start_reporters()
        while self.step < target:
            self._engine.run(min(target - self.step, self.steps_to_report()))
            self.report()

    def start_reporters(self) -> None:
        """Call `before_steps` of the reporters that have it."""
        for reporter in self.reporters:
            if hasattr(reporter, "before_steps"):
                reporter.before_steps(self)

    def steps_to_report(self) -> int:
        """Until the next reporter or point of the temperature schedule is due, or else 2^63."""
        intervals = (checked_count("report interval", r.every, least=1) for r in self.reporters)
        to_point = max(self._engine.ramp_steps, 1) if self._schedule else 2**63
        return min([to_point, *(every - self.step % every for every in intervals)])

    def report(self) -> None:
        """Call the reporters that are due at this step."""
        if not self._engine.ramp_steps:
            self._follow_schedule()
        for reporter in self.reporters:
            if self.step % reporter.every == 0:
                reporter.report(self)

    def minimize(
        self,
        tolerance: float = 10.0,
        max_iterations: int = 1000,
        report: Callable[[Minimization], object] | None = None,
        *,
        each_atom: bool = False,
    ) -> Minimization:
        """Lower the potential energy, with the constraints held, and say how far that got.

        After an interruption, such as Ctrl-C, the simulation has the positions reached. The
        velocities keep their kinetic energy.

        Args:
            tolerance: The RMS force on an atom at which to stop, in kJ/mol/nm.
            max_iterations: At which to stop anyway.
            report: Called after each iteration. If it returns true, the minimization stops there.
            each_atom: Whether the force on every atom must be within `tolerance`, as in GROMACS.
        """
        tolerance = not_negative("tolerance", tolerance, "kJ/mol/nm")
        max_iterations = checked_count("number of iterations", max_iterations)
        engine, minimizer = self._engine, self._engine.minimizer()
        try:
            result = minimizer.minimize(
                tolerance, max_iterations, report or (lambda _: None), each_atom
            )
        finally:
            if math.isfinite(minimizer.point.energy):
                # Velocities lose what turns along a constraint, so all are scaled back.
                before = engine.along_constraints(self.velocities)
                engine.move_to(minimizer.point.snapshot)
                after = engine.along_constraints(before)
                old, new = ((self.system.masses @ np.square(v)).sum() for v in (before, after))
                self.velocities = after * math.sqrt(old / new) if new else after
        if not math.isfinite(result.energy):
            forces = vectors_of(minimizer.point.forces)
            stuck = np.flatnonzero(~np.isfinite(forces).all(axis=1)).tolist()
            message = f"the energy stays infinite: atoms {stuck[:8]} could not be moved apart"
            raise SimulationError(message, self.step, stuck)
        return result

    def save_checkpoint(
        self, path: str | os.PathLike[str], extra: dict[str, Any] | None = None
    ) -> None:
        """Write all state, and JSON `extra`. A file already there becomes `path`.previous."""
        more = {"extra": extra or {}, "velocity_draws": self._velocity_draws}
        more["temperature_schedule"] = self._schedule and asdict(self._schedule)
        checkpoint.save(self._engine, Path(path), more)

    def load_checkpoint(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Go on from a checkpoint of the same system, time step, barostat and restrained atoms.

        It restores the parameters, the variables, and if both have a thermostat, its settings. If
        this simulation was given a seed, it keeps it, so another seed branches the run.

        Returns:
            The checkpoint's `extra`.
        """
        content = checkpoint.load(self._engine, Path(path), self._seed_given)
        # Never fewer, or velocities drawn after each of several loads would be the same.
        self._velocity_draws = max(self._velocity_draws, content["velocity_draws"])
        if content["thermostat"] and self._engine.dynamics.has_temperature:
            schedule = content.get("temperature_schedule")
            self._schedule = TemperatureSchedule(**schedule) if schedule else None
        extra: dict[str, Any] = content["extra"]
        return extra

    # Where it stands

    @property
    def engine(self) -> Engine:
        """What this is a view of. It is for this package's use, and may change in any release."""
        return self._engine

    @property
    def system(self) -> System:
        """What is simulated."""
        return self._engine.system

    @property
    def step(self) -> int:
        """The count of steps so far."""
        return self._engine.step

    @property
    def time(self) -> float:
        """In ps."""
        return self._engine.time

    @property
    def box(self) -> Floats | None:
        """(3, 3) row vectors in nm, or None if the system has no box."""
        box = self._engine.box
        return None if box is None else box.copy()

    @property
    def positions(self) -> Floats:
        """(atoms, 3) in nm, unwrapped: no atom ever jumps by a box vector."""
        return self._engine.positions()

    @positions.setter
    def positions(self, positions: ArrayLike) -> None:
        self.set_positions(positions)

    @property
    def wrapped_positions(self) -> Floats:
        """(atoms, 3) in nm, with each molecule whole and its middle in the box.

        But a complex stays together: only its largest molecule has its middle in the box.
        Without a box, these are the `positions`.
        """
        positions, box = self._engine.near_box(), self.box
        if box is None:
            return positions
        wrapped = positions - self._engine.molecules.images(positions, box) @ box
        return self._complexes.gather(wrapped, box)[0]

    @property
    def velocities(self) -> Floats:
        """(atoms, 3) in nm/ps."""
        return vectors_of(self._engine.snapshot.velocities)

    @velocities.setter
    def velocities(self, velocities: ArrayLike) -> None:
        values = bounded_vectors(velocities, "velocities", self.system.atoms)
        self._engine.replace(velocities=rows_of(values * (self.system.masses > 0)[:, None]))

    @property
    def parameters(self) -> ParameterView:
        """Those of the forces, by name. Assigning to an item compiles nothing.

        Where several forces have one name, it stands for them all, and "force.name" for one.
        """
        return ParameterView(self._engine)

    @property
    def variables(self) -> VariableView:
        """Those of the integrator and the moves, by name. An item may be assigned."""
        return VariableView(self._engine)

    def select(self, text: str) -> Indices:
        """The atoms of a selection, as `mlx_md.selection.select` finds them at this step."""
        return select(self.system.topology, text, self.positions, self.box)

    def set_positions(self, positions: ArrayLike, box: ArrayLike | None = None) -> None:
        """Go on from these (atoms, 3) positions in nm, perhaps in another box."""
        cell = self.box if box is None else _box_for(self.system, box, self._engine.field.cutoff)
        whole = checked_positions(positions, self.system, cell)
        for move in self._engine.moves:
            move.check(self.system, cell, self._engine.dynamics.has_temperature)
        self._engine.set_positions(whole, NO_BOX if cell is None else cell)

    def set_velocities_to_temperature(self, temperature: float, seed: int | None = None) -> None:
        """Draw from the Maxwell distribution of the constrained system, at `temperature` in K.

        Each draw is new, also after loading a checkpoint, unless you give the same `seed` again.
        """
        masses, kt = self.system.masses[:, None], thermal_energy(checked_temperature(temperature))
        if seed is None:
            self._velocity_draws += 1
            key = [self._velocity_seed, VELOCITY_STREAM, self.step, self._velocity_draws]
        else:
            key = [checked_count("seed", seed), VELOCITY_STREAM, self.step]
        spread = np.sqrt(kt / np.where(masses > 0, masses, np.inf))
        velocities = spread * np.random.default_rng(key).normal(size=(len(masses), 3))
        if self._engine.dynamics.stops_center_of_mass:
            velocities -= (masses * velocities).sum(axis=0) / masses.sum()
        self.velocities = self._engine.along_constraints(velocities)

    # What it measures

    def potential_energy(self) -> float:
        """In kJ/mol."""
        return sum(self._engine.measured().energies.values())

    def energy_terms(self) -> dict[str, float]:
        """The potential energy by term, in kJ/mol. docs/method.md says what each holds."""
        state, energies = self._engine.measured()
        return self._engine.field.itemized(energies, state.lazy.configuration())

    def energy_derivative(self, parameter: str) -> Any:
        """Of the potential energy by one of the `parameters`, with that one's shape."""
        derivative = self._engine.measured().state.energy_derivative(parameter)
        return map_numbers(lambda array: as_numpy(array)[()], derivative)

    def collective_variables(self, force: str) -> dict[str, float]:
        """The values of the variables of the `CustomCVForce` of that name."""
        values = self._engine.measured().state.collective_variables(force)
        return {name: float(as_numpy(value)) for name, value in values.items()}

    def forces(self) -> Floats:
        """(atoms, 3) in kJ/mol/nm. A virtual site's is on its parents."""
        return as_numpy(self._engine.measured().state.forces())

    def kinetic_energy(self) -> float:
        """In kJ/mol. It leaves out that of the centre of mass, where that motion is removed."""
        return self._engine.kinetic_energy()

    def conserved_energy(self) -> float:
        """The total energy plus the integrator's `bath_energy`, in kJ/mol."""
        engine, bath_energy = self._engine, self._engine.integrator.bath_energy
        if engine.moves or (bath_energy is None and engine.dynamics.has_temperature):
            cause = "a barostat or move" if engine.moves else "a thermostat without a bath_energy"
            raise ValueError(f"no energy is conserved under {cause}")
        bath = float(as_numpy(bath_energy(engine.measured().state))) if bath_energy else 0.0
        return self.potential_energy() + self.kinetic_energy() + bath

    @property
    def degrees_of_freedom(self) -> int:
        """Three for each atom that can move, less the independent constraints, and less three where
        the motion of the centre of mass is removed."""
        return self._engine.dynamics.degrees_of_freedom

    def temperature(self) -> float:
        """From the kinetic energy, in K."""
        return temperature_of(self.kinetic_energy(), self.degrees_of_freedom)

    def pressure(self) -> float:
        """The instantaneous pressure in bar, whose mean is the one that a barostat holds."""
        return float(np.trace(self.pressure_tensor())) / 3

    def pressure_tensor(self) -> Floats:
        """(3, 3) in bar, from the molecular virial. Only these nine numbers leave the device."""
        return as_numpy(self._engine.measured().state.pressure_tensor())

    def volume(self) -> float:
        """In nm^3."""
        if (box := self.box) is None:
            raise ValueError("the system has no periodic box, and so no volume or density")
        return volume_of(box)

    def density(self) -> float:
        """In g/ml."""
        return float(self.system.masses.sum()) * GRAMS_PER_ML / self.volume()

    @property
    def device(self) -> str:
        """Where it runs, in words."""
        return device_name()

    @property
    def route(self) -> str:
        """Is "kernels", or "plain" if the slow plain-MLX route has taken over any job."""
        return "kernels" if self._engine.on_kernels else "plain"

    @property
    def long_range(self) -> Any:
        """The PME object, with `alpha` and `grid`. None with a reaction field."""
        return next((mesh.long_range for mesh in self._meshes), None)

    @property
    def lj_long_range(self) -> Any:
        """The same for LJ-PME. None without it."""
        return next((mesh.dispersion for mesh in self._meshes), None)

    @property
    def _meshes(self) -> list[Mesh]:
        return [force for force in self._engine.field.forces.values() if isinstance(force, Mesh)]

    def statistics(self) -> Mapping[str, float]:
        """Counts of lists, replays, host waits and volume moves so far, and the present skins."""
        loop, variables = self._engine.loop, self._engine.snapshot.variables
        history = as_numpy(variables[HISTORY]) if HISTORY in variables else np.zeros((1, 4))
        _, trials, accepted, _ = map(int, history.sum(axis=0))
        moves = {"volume moves": trials, "volume moves accepted": accepted}
        return {"rebuilds": 0, "replays": 0, **loop.counts, **moves, **loop.plan._asdict()}

    # What can change in mid-run

    @property
    def timestep(self) -> float:
        """In ps."""
        return self._engine.settings.timestep

    @timestep.setter
    def timestep(self, timestep: float) -> None:
        self._engine.configure(timestep=checked_timestep(timestep))
        self._follow_schedule()

    @property
    def friction(self) -> float:
        """In 1/ps."""
        return self._engine.settings.friction

    @friction.setter
    def friction(self, friction: float) -> None:
        if not self._engine.integrator.has_friction:
            raise ValueError("this integrator has no friction to change")
        self._engine.configure(friction=not_negative("friction", friction, "1/ps"))

    @property
    def target_temperature(self) -> float:
        """The thermostat's at this step, in K."""
        return self._engine.settings.temperature_with(self._engine.ramp_steps)

    @target_temperature.setter
    def target_temperature(self, temperature: float) -> None:
        self.ramp_temperature(temperature, 0)

    def ramp_temperature(self, temperature: float, steps: int) -> None:
        """Let the target go linearly to `temperature`, in K, during the next `steps` steps."""
        self._check_thermostat()
        temperature = checked_temperature(temperature)
        if checked_count("length of a ramp", steps) >= 2**31:
            raise ValueError(f"a ramp must be shorter than {2**31} steps")
        self._schedule = None
        self._start_ramp(self.target_temperature, temperature, int(steps))

    @property
    def temperature_schedule(self) -> TemperatureSchedule | None:
        """Which the thermostat follows. A new target, ramp or integrator ends it.

        Assigning None keeps the temperature that it has reached.
        """
        return self._schedule

    @temperature_schedule.setter
    def temperature_schedule(self, schedule: TemperatureSchedule | None) -> None:
        _require("a temperature schedule", schedule, TemperatureSchedule | None)
        if schedule:
            self._check_thermostat()
            self._schedule = schedule
            self._follow_schedule()
        elif self._schedule:
            self.ramp_temperature(self.target_temperature, 0)

    @property
    def integrator(self) -> Integrator:
        """With the present settings. A new one brings its own, with its variables, and no ramp."""
        temperature = self.target_temperature if self._engine.dynamics.has_temperature else None
        return self._engine.integrator.with_settings(self.timestep, temperature, self.friction)

    @integrator.setter
    def integrator(self, integrator: Integrator) -> None:
        _require("the integrator", integrator, Integrator)
        self._engine.set_integrator(integrator)
        self._schedule = None

    @property
    def barostat(self) -> MonteCarloBarostat | None:
        """None at constant volume."""
        return self._barostat

    @barostat.setter
    def barostat(self, barostat: MonteCarloBarostat | None) -> None:
        self._set_moves(self._moves, barostat)

    @property
    def moves(self) -> tuple[Move, ...]:
        """Those beside the barostat."""
        return self._moves

    @moves.setter
    def moves(self, moves: Iterable[Move]) -> None:
        self._set_moves(tuple(moves), self._barostat)

    @property
    def restraints(self) -> Any:
        """Those beside the system's, as they were given: None, one set or a tuple of sets.

        They have the present force constants, and their references in the present box.
        """
        return self._restraints.own(self._engine)

    @restraints.setter
    def restraints(self, restraints: GivenRestraints) -> None:
        sets = self._restraints.with_own(self._engine, _pinned(restraints, self.select))
        self._engine.set_forces([*sets.descriptions, *self._custom])
        self._restraints = sets

    @property
    def restraint_force_constant(self) -> Any:
        """The largest in the set of position restraints, in kJ/mol/nm^2. Zero without any.

        For several sets it is a list, with the system's first. An assignment scales each set's
        force constants, so that the largest is that number, or that set's entry in a list.
        """
        if not self._restraints.has_positions:
            return 0.0
        return as_given(self.parameters[FORCE_CONSTANT]).tolist()

    @restraint_force_constant.setter
    def restraint_force_constant(self, value: float | ArrayLike) -> None:
        unit = "kJ/mol/nm^2"
        values = [not_negative("force constant", k, unit) for k in np.ravel(in_units(value, unit))]
        one = len(values) == 1
        if self._restraints.has_positions:
            shape = np.shape(self.parameters[FORCE_CONSTANT])
            self.parameters[FORCE_CONSTANT] = np.full(shape, values[0]) if one else values
        elif any(values):
            raise ValueError("this simulation has no restraints on positions")

    @property
    def custom_forces(self) -> tuple[Description, ...]:
        """Those beside the system's and the restraints. One that stays keeps its parameters."""
        return self._custom

    @custom_forces.setter
    def custom_forces(self, forces: Iterable[Description]) -> None:
        custom = tuple(forces)
        self._engine.set_forces([*self._restraints.descriptions, *custom])
        self._custom = custom

    @property
    def seed(self) -> int:
        """Of the thermostat, the moves and new velocities."""
        return self._engine.seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._velocity_seed, self._seed_given = checked_count("seed", seed), True
        self._engine.reseed(self._velocity_seed)

    def _check_thermostat(self) -> None:
        if not self._engine.dynamics.has_temperature:
            raise ValueError("this integrator has no temperature to change")

    def _follow_schedule(self) -> None:
        if self._schedule:
            self._start_ramp(*ramp_from(self._schedule, self.time, self.timestep))

    def _start_ramp(self, start: float, end: float, steps: int) -> None:
        self._engine.ramp_end = self.step + steps
        self._engine.configure(temperature=end, ramp_rate=(start - end) / max(steps, 1))

    def _set_moves(self, moves: tuple[Move, ...], barostat: MonteCarloBarostat | None) -> None:
        _require("a barostat", barostat, MonteCarloBarostat | None)
        for move in moves:
            _require("a move", move, Move)
            checked_count("interval of a move", move.every, least=1)
        self._engine.set_moves((*moves, barostat) if barostat else moves)
        self._moves, self._barostat = moves, barostat


def checked_count(name: str, value: int, least: int = 0) -> int:
    if not least <= operator.index(value) < 2**63:
        raise ValueError(f"the {name} must be a whole number from {least} to 2^63, not {value}")
    return int(value)


def _pinned(restraints: GivenRestraints, find: Callable[[str], Indices]) -> GivenRestraints:
    """With indices for a selection by distance, which would find other atoms at a later step."""
    sets = [
        replace(each, atoms=find(each.atoms))
        if isinstance(each, Restraints)
        and isinstance(each.atoms, str)
        and needs_positions(each.atoms)
        else each
        for each in sets_of(restraints)
    ]
    return sets[0] if isinstance(restraints, AnyRestraints) else sets


def _box_for(system: System, box: ArrayLike | None, cutoff: float) -> Floats | None:
    if box is not None and system.box is None:
        raise ValueError("the system is not periodic, so it cannot be given a box")
    return None if box is None else checked_box(box, cutoff)


def _require(what: str, value: object, kind: Any) -> None:
    if not isinstance(value, kind):
        wanted = getattr(kind, "__args__", [kind])[0].__name__
        raise ValueError(f"{what} must be an mlx_md.{wanted}, not {type(value).__name__}")
