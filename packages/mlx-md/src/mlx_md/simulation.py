"""A system in motion."""

import functools
import math
import operator
import os
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike

from . import _simt, check, checkpoint
from .barostat import MonteCarloBarostat
from .custom import CustomForce
from .engine import self_check
from .engine.assembly import Assembler
from .engine.forces import ForceField
from .engine.frame import (
    Frame,
    Molecules,
    Settings,
    clock,
    moved,
    new_frame,
    rows_of,
    summed,
    vectors_of,
)
from .engine.minimizer import Minimization, Minimizer
from .engine.pressure import pressure
from .engine.probe import Measurement
from .engine.start import checked_box, checked_vectors, whole_positions
from .engine.stepper import Cursor, Stepper
from .engine.volume_move import first_tally
from .errors import SimulationError
from .integrators import Integrator, checked_temperature, checked_timestep, not_negative
from .model.arrays import Floats
from .model.units import in_units
from .protocols import Libraries
from .restraints import RestraintForce, Restraints
from .system import BOLTZMANN, System
from .system.molecules import Complexes

VELOCITY_STREAM = 2  # keeps these random numbers apart from others made from the seed


class Reporter(Protocol):
    """Called after each step whose number is a multiple of `every`, once that step is checked."""

    @property
    def every(self) -> int: ...

    def report(self, simulation: "Simulation") -> None: ...


class Simulation:
    """Runs on MLX's default device. Units are nm, ps, amu, e, kJ/mol, K and bar.

    Without `velocities`, they are drawn at the integrator's temperature, or are zero if it has
    none. `box` is the system's unless given. Without a `seed`, one is drawn. `step` and `time` are
    where the counting starts.
    """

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
        restraints: Restraints | None = None,
        custom_forces: Iterable[CustomForce] = (),
        reporters: Iterable[Reporter] = (),
        step: int = 0,
        time: float = 0.0,
        libraries: Libraries = Libraries(),  # noqa: B008  (immutable)
    ) -> None:
        _require("the system", system, System)
        _require("the integrator", integrator, Integrator)
        self.reporters = list(reporters)
        self._seed = secrets.randbits(31) if seed is None else _count("seed", seed)
        self._seed_given = seed is not None
        self._velocity_seed, self._velocity_draws = self._seed, 0
        step = _count("step", step)
        cell = checked_box(system.box if box is None else box, system)
        start = whole_positions(positions, system, cell)
        self._molecules, self._complexes = Molecules(system, start), Complexes(system)
        self._constraints = libraries.constraints(system)
        alpha = libraries.long_range(system, cell).alpha
        self._variant = self_check.variant_of(system, self._constraints, alpha)
        kernels = check.use_kernels() and self_check.step_route(self._variant).use_kernels()
        self._assembler = Assembler(system, libraries, self._constraints, self._molecules, kernels)

        self._integrator, self._restraints = integrator, restraints
        self._settings = Settings(
            integrator.timestep, integrator.friction, integrator.temperature or 0.0
        )
        self._settings_on_device = self._settings.on_device()
        self._ramp_end, self._origin = step, (step, float(in_units(time, "ps")))
        self._measurement: Measurement | None = None
        self._kinetic: tuple[mx.array | None, float] = None, 0.0  # and of which velocities
        self._loop, self._probe = self._assembler.assemble(
            integrator,
            self._restraint_force(restraints, start, cell),
            _custom_forces(custom_forces),
            lambda: self._settings_on_device,
            self._seed,
            self._cursor_at(start, np.zeros_like(start), cell, step),
            cell,
        )
        self.restraint_force_constant = restraints.force_constant if restraints else 0.0
        self.barostat = barostat
        if velocities is not None:
            self.velocities = velocities
        elif integrator.temperature:
            self.set_velocities_to_temperature(integrator.temperature, self._seed)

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
        target = self.step + _count("number of steps", steps)
        while self.step < target:
            self._constrain_start()
            intervals = [_count("report interval", r.every, least=1) for r in self.reporters]
            stop = min([target, *(self.step + n - self.step % n for n in intervals)])
            # The parameters of a custom force may have changed since it was last evaluated.
            known, custom = self._frame.forces, self._field.custom
            self._set(forces={group: f for group, f in known.items() if group not in custom})
            self._loop.advance(stop - self.step, self.timestep)
            for reporter in self.reporters:
                if self.step % reporter.every == 0:
                    reporter.report(self)

    def minimize(
        self,
        tolerance: float = 10.0,
        max_iterations: int = 1000,
        report: Callable[[Minimization], object] | None = None,
    ) -> Minimization:
        """Lower the potential energy, with the constraints held, and say how far that got.

        After an interruption, such as Ctrl-C, the simulation has the positions reached. The
        velocities keep their kinetic energy.

        Args:
            tolerance: The RMS force on an atom at which to stop, in kJ/mol/nm.
            max_iterations: At which to stop anyway.
            report: Called after each iteration. If it returns true, the minimization stops there.
        """
        tolerance = not_negative("tolerance", tolerance, "kJ/mol/nm")
        max_iterations = _count("number of iterations", max_iterations)
        self._constrain_start()
        minimizer = Minimizer(self._field, self._probe, self._frame, self.box)
        try:
            result = minimizer.minimize(tolerance, max_iterations, report or (lambda _: None))
        finally:
            if math.isfinite(minimizer.point.energy):
                self._move_at_rest(minimizer.point.frame)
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
        checkpoint.save(self, Path(path), extra or {})

    def load_checkpoint(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Go on from a checkpoint of the same system, time step, barostat and restrained atoms.

        It restores the thermostat's settings, if both have a thermostat, and the parameters of
        custom forces. Returns its `extra`.

        If this simulation was given a seed, it keeps it, so another seed branches the run.
        """
        return checkpoint.load(self, Path(path), self._seed_given)

    # Where it stands

    @property
    def system(self) -> System:
        return self._assembler.system

    @property
    def step(self) -> int:
        return self._loop.cursor.step

    @property
    def time(self) -> float:
        return self._origin[1] + (self.step - self._origin[0]) * self.timestep

    @property
    def box(self) -> Floats:
        return self._loop.box.copy()

    @property
    def positions(self) -> Floats:
        """(atoms, 3), unwrapped: no atom ever jumps by a box vector."""
        images = _simt.to_host(self._frame.images)
        positions: Floats = self._positions_near_box() + images @ self.box + self._rounding
        return positions

    @positions.setter
    def positions(self, positions: ArrayLike) -> None:
        self.set_positions(positions)

    @property
    def wrapped_positions(self) -> Floats:
        """(atoms, 3), with each molecule whole and its middle in the box.

        But a complex stays together: only its largest molecule has its middle in the box.
        """
        positions, box = self._positions_near_box(), self.box
        wrapped = positions - self._molecules.images(positions, box) @ box
        return self._complexes.gather(wrapped, box)[0]

    @property
    def velocities(self) -> Floats:
        return vectors_of(self._frame.velocities)

    @velocities.setter
    def velocities(self, velocities: ArrayLike) -> None:
        values = checked_vectors("velocities", velocities, self.system.atoms)
        self._set(velocities=rows_of(values * (self.system.masses > 0)[:, None]))

    def set_positions(self, positions: ArrayLike, box: ArrayLike | None = None) -> None:
        cell = self.box if box is None else checked_box(box, self.system)
        start = whole_positions(positions, self.system, cell)
        self._loop.restart(self._cursor_at(start, self.velocities, cell, self.step), cell)
        self._measurement = None

    def set_velocities_to_temperature(self, temperature: float, seed: int | None = None) -> None:
        """Draw from the Maxwell distribution of the constrained system, at `temperature` in K.

        Each draw is new, also after loading a checkpoint, unless you give the same `seed` again.
        """
        masses, kt = self.system.masses[:, None], BOLTZMANN * checked_temperature(temperature)
        if seed is None:
            self._velocity_draws += 1
            key = [self._velocity_seed, VELOCITY_STREAM, self.step, self._velocity_draws]
        else:
            key = [_count("seed", seed), VELOCITY_STREAM, self.step]
        random = np.random.default_rng(key)
        spread = np.sqrt(kt / np.where(masses > 0, masses, np.inf))
        velocities = spread * random.normal(size=(len(masses), 3))
        if self._recenters:
            velocities -= (masses * velocities).sum(axis=0) / masses.sum()
        self.velocities = self._tangent(velocities)

    # What it measures

    def potential_energy(self) -> float:
        return sum(self._measured().energies.values())

    def energy_terms(self) -> dict[str, float]:
        """The potential energy by term. docs/method.md says what each holds."""
        at = self._measured()
        others = {name: energy for name, energy in at.energies.items() if name != "bonded"}
        return self._field.bonded.terms(at.frame.positions, at.frame.corrections) | others

    def forces(self) -> Floats:
        """(atoms, 3), from the kernels that the run uses. A virtual site's is on its parents."""
        return vectors_of(self._probe.forces(self._measured()))

    def kinetic_energy(self) -> float:
        """Without that of the centre of mass, where its motion is removed."""
        if self._kinetic[0] is not self._frame.velocities:
            v = self._frame.velocities[:, :3]
            shares = self._stepper.machinery.masses * mx.concatenate([v, (v * v).sum(1, True)], 1)
            *momentum, twice = summed(shares)[0]
            twice -= self._recenters * np.square(momentum).sum() / self._total_mass
            self._kinetic = self._frame.velocities, float(twice) / 2
        return self._kinetic[1]

    @property
    def degrees_of_freedom(self) -> int:
        return self._stepper.machinery.degrees_of_freedom

    def temperature(self) -> float:
        return 2 * self.kinetic_energy() / (BOLTZMANN * max(self.degrees_of_freedom, 1))

    def pressure(self) -> float:
        """The instantaneous pressure in bar, whose mean is the one that a barostat holds."""
        kt = BOLTZMANN * self.temperature() if self._recenters else None
        fused = self._field.kernels and self_check.impulse_route(self._variant).use_kernels()
        return pressure(self._field, self._probe, self._measured(), self._molecules, kt, fused)

    def volume(self) -> float:
        return abs(float(np.linalg.det(self.box)))

    def density(self) -> float:
        """In g/ml."""
        return self._total_mass * 1.66053906892e-3 / self.volume()

    @property
    def device(self) -> str:
        return check.device_name()

    @property
    def route(self) -> str:
        """ "kernels", or "plain" if the slow plain-MLX route has taken over any job."""
        return self._stepper.machinery.route

    @property
    def long_range(self) -> Any:
        """The PME object, with `alpha` and `grid`."""
        return self._field.long_range

    def statistics(self) -> Mapping[str, float]:
        """Counts of lists, replays, host waits and volume moves so far, and the present skins."""
        trials, accepted = _simt.to_host(self._loop.cursor.tally)[:, 1:3].sum(axis=0).tolist()
        moves = {"volume moves": int(trials), "volume moves accepted": int(accepted)}
        return {
            "rebuilds": 0,
            "replays": 0,
            **self._loop.counts,
            **moves,
            **self._loop.plan._asdict(),
        }

    # What can change in mid-run

    @property
    def timestep(self) -> float:
        return self._settings.timestep

    @timestep.setter
    def timestep(self, timestep: float) -> None:
        origin = self.step, self.time
        self._configure(timestep=checked_timestep(timestep))
        self._origin = origin

    @property
    def friction(self) -> float:
        return self._settings.friction

    @friction.setter
    def friction(self, friction: float) -> None:
        if not self._integrator.has_friction:
            raise ValueError("this integrator has no friction to change")
        self._configure(friction=not_negative("friction", friction, "1/ps"))

    @property
    def target_temperature(self) -> float:
        """The thermostat's, at this step."""
        return self._settings.temperature + self._settings.ramp_rate * self._ramp_steps(self.step)

    @target_temperature.setter
    def target_temperature(self, temperature: float) -> None:
        self.ramp_temperature(temperature, 0)

    def ramp_temperature(self, temperature: float, steps: int) -> None:
        """Let the target go linearly to `temperature` during the next `steps` steps."""
        if not self._thermostatted:
            raise ValueError("this integrator has no temperature to change")
        temperature = checked_temperature(temperature)
        if _count("length of a ramp", steps) >= 2**31:
            raise ValueError(f"a ramp must be shorter than {2**31} steps")
        rate = (self.target_temperature - temperature) / max(steps, 1)
        self._configure(temperature=temperature, ramp_rate=rate)
        self._ramp_end = self.step + steps
        self._set(clock=clock(self.step, self.seed, steps))

    @property
    def restraint_force_constant(self) -> float:
        return self._settings.restraint

    @restraint_force_constant.setter
    def restraint_force_constant(self, value: float) -> None:
        value = not_negative("force constant", value, "kJ/mol/nm^2")
        if value and self._field.restraints is None:
            raise ValueError("this simulation has no restraints")
        self._configure(restraint=value)

    @property
    def barostat(self) -> MonteCarloBarostat | None:
        return self._stepper.barostat

    @barostat.setter
    def barostat(self, barostat: MonteCarloBarostat | None) -> None:
        _require("a barostat", barostat, MonteCarloBarostat | None)
        if barostat and not self._thermostatted:
            raise ValueError("a barostat needs an integrator with a temperature")
        if barostat and self.system.has_frozen_atoms:
            raise ValueError("a barostat would move the frozen atoms: restrain them instead")
        self._configure(pressure=barostat.pressure if barostat else 0.0)
        self._stepper.barostat = barostat

    @property
    def integrator(self) -> Integrator:
        """With the present settings. A new one brings its own, and ends any temperature ramp."""
        temperature = self.target_temperature if self._thermostatted else None
        return self._integrator.with_settings(self.timestep, temperature, self.friction)

    @integrator.setter
    def integrator(self, integrator: Integrator) -> None:
        _require("the integrator", integrator, Integrator)
        if self.barostat and integrator.temperature is None:
            raise ValueError("a barostat needs an integrator with a temperature: remove it first")
        self._reassemble(integrator, self._field.restraints, self.custom_forces)
        self.timestep, self._ramp_end = integrator.timestep, self.step
        self._configure(
            friction=integrator.friction, temperature=integrator.temperature or 0.0, ramp_rate=0.0
        )
        self._set(clock=clock(self.step, self.seed, 0))

    @property
    def restraints(self) -> Restraints | None:
        """With the present force constant, and the reference in the present box."""
        if self._restraints is None or (force := self._field.restraints) is None:
            return None
        constant = self.restraint_force_constant
        return Restraints(self._restraints.atoms, constant, force.targets(self.box))

    @restraints.setter
    def restraints(self, restraints: Restraints | None) -> None:
        force = self._restraint_force(restraints, self.positions, self.box)
        self._reassemble(self._integrator, force, self.custom_forces)
        self._restraints = restraints
        self.restraint_force_constant = restraints.force_constant if restraints else 0.0

    @property
    def custom_forces(self) -> tuple[CustomForce, ...]:
        return tuple(self._field.custom.values())

    @custom_forces.setter
    def custom_forces(self, forces: Iterable[CustomForce]) -> None:
        self._reassemble(self._integrator, self._field.restraints, _custom_forces(forces))

    @property
    def seed(self) -> int:
        """Of the thermostat, the barostat and new velocities."""
        return self._seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._seed = self._velocity_seed = _count("seed", seed)
        self._seed_given = True
        self._stepper.proposals.reseed([self._seed])
        self._set(clock=clock(self.step, self._seed, self._ramp_steps(self.step)))

    # Internals

    @property
    def _stepper(self) -> Stepper:
        return self._loop.stepper

    @property
    def _field(self) -> ForceField:
        return self._stepper.machinery.forces

    @property
    def _recenters(self) -> bool:
        return self._stepper.recenter

    @property
    def _thermostatted(self) -> bool:
        return self._integrator.temperature is not None

    @property
    def _frame(self) -> Frame:
        return self._loop.cursor.frame

    @property
    def _total_mass(self) -> float:
        return float(self.system.masses.sum())

    @functools.cached_property
    def _fingerprint(self) -> str:
        return checkpoint.fingerprint(self.system)

    def _restraint_force(
        self, restraints: Restraints | None, positions: Floats, box: Floats
    ) -> RestraintForce | None:
        _require("restraints", restraints, Restraints | None)
        if restraints is None:
            return None
        if restraints.reference is not None:
            positions = whole_positions(restraints.reference, self.system, box)
        kernels = self._assembler.kernels
        return RestraintForce.on(restraints.atoms, self.system, positions, box, kernels)

    def _reassemble(
        self,
        integrator: Integrator,
        restraints: RestraintForce | None,
        custom: Sequence[CustomForce],
    ) -> None:
        """Go on from here with these. If one is refused, nothing has changed."""
        old = self._loop
        cursor = old.cursor._replace(frame=self._frame._replace(forces={}))
        self._loop, self._probe = self._assembler.assemble(
            integrator,
            restraints,
            custom,
            lambda: self._settings_on_device,
            self.seed,
            cursor,
            self.box,
        )
        self._loop.counts, self._stepper.barostat = old.counts, old.stepper.barostat
        self._integrator, self._measurement, self._kinetic = integrator, None, (None, 0.0)

    def _cursor_at(self, positions: Floats, velocities: Floats, box: Floats, step: int) -> Cursor:
        images = self._molecules.images(positions, box)
        stored = box.astype(np.float32).astype(np.float64)
        # With this, a molecule in a far image comes back where it was given.
        self._rounding = (images @ (box - stored)).astype(np.float32)
        self._constrained = False
        ticks = clock(step, self.seed, self._ramp_steps(step))
        frame = new_frame(self.system, positions - images @ box, images, velocities, stored, ticks)
        return Cursor(step, frame, first_tally(len(positions)))

    def _positions_near_box(self) -> Floats:
        return vectors_of(self._frame.positions) + vectors_of(self._frame.corrections)

    def _ramp_steps(self, step: int) -> int:
        return max(self._ramp_end - step, 0)

    def _configure(self, **changes: float) -> None:
        self._settings = self._settings._replace(**changes)
        self._settings_on_device = self._settings.on_device()
        self._set(forces={})

    def _set(self, **arrays: Any) -> None:
        self._loop.cursor = self._loop.cursor._replace(frame=self._frame._replace(**arrays))
        self._measurement = None

    def _move_at_rest(self, frame: Frame) -> None:
        """Take the positions of `frame`. Velocities lose what turns along a constraint, so all are
        scaled back to their kinetic energy."""
        before = self._tangent(self.velocities)
        self._change_frame(frame)
        after = self._tangent(before)
        old, new = ((self.system.masses @ np.square(v)).sum() for v in (before, after))
        self.velocities = after * math.sqrt(old / new) if new else after

    def _change_frame(self, frame: Frame) -> None:
        mx.eval(frame.positions, frame.corrections)  # so that a device's failure changes nothing
        self._loop.restart(self._loop.cursor._replace(frame=frame), self.box)
        self._measurement = None

    def _measured(self) -> Measurement:
        if self._measurement is None or self._field.custom:  # whose parameters may have changed
            self._measurement = self._probe.measure(self._frame, self.box)
        return self._measurement

    def _tangent(self, velocities: Floats) -> Floats:
        frame = self._frame
        at = frame.positions, frame.corrections
        solved, status = self._constraints.solve_velocities(*at, rows_of(velocities), None)
        self._require_met(status)
        return vectors_of(solved)

    def _constrain_start(self) -> None:
        """Energies are of the positions as given, but dynamics starts with the constraints met."""
        if self._constrained:
            return
        frame = self._frame
        still = mx.zeros_like(frame.positions)
        solved, status = self._constraints.solve(frame.positions, frame.corrections, still, None)
        self._require_met(status)
        self._change_frame(self._field.with_sites(moved(frame, solved)))
        self._constrained = True

    def _require_met(self, status: mx.array) -> None:
        if atom := int(_simt.to_host(status).max(initial=0)):
            message = f"the constraints of atom {atom - 1} cannot be met at the given positions"
            message += ": its atoms are far from their places, or redundant constraints disagree"
            raise SimulationError(message, self.step, [atom - 1])


def _custom_forces(given: Iterable[CustomForce]) -> list[CustomForce]:
    forces = list(given)
    for force in forces:
        _require("a custom force", force, CustomForce)
    return forces


def _require(what: str, value: object, kind: Any) -> None:
    if not isinstance(value, kind):
        wanted = getattr(kind, "__args__", [kind])[0].__name__
        raise ValueError(f"{what} must be an mlx_md.{wanted}, not {type(value).__name__}")


def _count(name: str, value: int, least: int = 0) -> int:
    if not least <= operator.index(value) < 2**63:
        raise ValueError(f"the {name} must be a whole number from {least} to 2^63, not {value}")
    return int(value)
