"""A system in motion."""

import functools
import operator
import os
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike

from mlx_neighbor import Exclusions

from . import _simt, check, checkpoint
from .arrays import Floats
from .barostat import MonteCarloBarostat
from .custom import CustomForce
from .engine.forces import ForceField, Inputs, Lists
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
from .engine.lists import ListMaker
from .engine.loop import Loop
from .engine.minimizer import Minimizer
from .engine.probe import Measurement, Probe
from .engine.start import checked_box, checked_vectors, degrees_of_freedom, whole_positions
from .engine.stepper import Cursor, Stepper
from .engine.transform import Transform
from .engine.update import Updater
from .engine.volume_move import first_tally
from .errors import SimulationError
from .integrators import Integrator, checked_timestep, not_negative
from .protocols import Libraries
from .restraints import RestraintForce, Restraints
from .state import Machinery
from .system import BOLTZMANN, System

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
        self.system, self.reporters = system, list(reporters)
        self.seed = secrets.randbits(31) if seed is None else _count("seed", seed)
        self._seed_given = seed is not None
        step = _count("step", step)
        cell = checked_box(system.box if box is None else box, system)
        start = whole_positions(positions, system, cell)
        self._molecules = Molecules(system, start)
        kernels = check.use_kernels()

        restraint_force = None
        if restraints is not None:
            given = restraints.reference
            reference = start if given is None else whole_positions(given, system, cell)
            restraint_force = RestraintForce(
                restraints, system, self._molecules, reference, cell, kernels
            )
        self._field = field = ForceField(
            system, cell, libraries, restraint_force, [*custom_forces], kernels
        )
        self._constraints = libraries.constraints(system)
        frozen = (system.masses == 0).sum() > len(system.site_atoms)
        outside_forces = frozen or restraints is not None or bool(field.custom)
        self._recenters = system.remove_center_of_mass_motion and not outside_forces
        self.degrees_of_freedom = degrees_of_freedom(system, self._constraints, self._recenters)
        self._masses = _simt.to_device(system.masses[:, None])
        updater = Updater(system, self._constraints, kernels)
        self._thermostatted = integrator.temperature is not None
        machinery = Machinery(
            field, updater, self._masses, self.degrees_of_freedom, kernels, self._thermostatted
        )

        self._settings = Settings(
            integrator.timestep, integrator.friction, integrator.temperature or 0.0
        )
        self._ramp_end, self._origin = step, (step, float(time))
        self._measurement: Measurement | None = None
        self._kinetic: tuple[mx.array | None, float] = None, 0.0  # and of which velocities
        exclusions = Exclusions(system.atoms, system.nonbonded.exclusions)
        self._probe = Probe(field, ListMaker(field, exclusions, Transform()), self._inputs)
        maker = ListMaker(field, exclusions, Transform(lazy=machinery.route == "kernels"))
        self._stepper = Stepper(
            machinery,
            self._molecules,
            maker,
            integrator.step,
            self._inputs,
            [self.seed],
            self._recenters,
        )
        cursor = self._cursor_at(start, np.zeros_like(start), cell, step)
        self._loop = Loop(self._stepper, cursor, cell)
        self.restraint_force_constant = restraints.force_constant if restraints else 0.0
        self.barostat = barostat
        if velocities is not None:
            self.velocities = velocities
        elif integrator.temperature:
            self.set_velocities_to_temperature(integrator.temperature)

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

    def minimize(self, tolerance: float = 10.0, max_iterations: int = 1000) -> None:
        """Until the RMS force component, in kJ/mol/nm, is under `tolerance`. Constraints hold."""
        self._constrain_start()

        def evaluate(frame: Frame) -> tuple[Frame, float, mx.array]:
            at = self._probe.measure(self._field.with_sites(frame), self.box)
            return at.frame, sum(at.energies.values()), self._probe.forces(at)

        minimizer = Minimizer(evaluate, self._constraints, self._masses)
        end = minimizer.minimize(self._frame, not_negative("tolerance", tolerance), max_iterations)
        if not np.isfinite(end.energy):
            stuck = np.flatnonzero(~np.isfinite(vectors_of(end.forces)).all(axis=1)).tolist()
            message = f"the energy stays infinite: atoms {stuck[:8]} could not be moved apart"
            raise SimulationError(message, self.step, stuck)
        self._change_frame(end.frame)
        self.velocities = self._tangent(self.velocities)

    def save_checkpoint(
        self, path: str | os.PathLike[str], extra: dict[str, Any] | None = None
    ) -> None:
        """Write all state, and JSON `extra`. A file already there becomes `path`.previous."""
        checkpoint.save(self, Path(path), extra or {})

    def load_checkpoint(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Go on from a checkpoint of the same system, time step and barostat. Returns its `extra`.

        If this simulation was given a seed, it keeps it, so another seed branches the run.
        """
        return checkpoint.load(self, Path(path), self._seed_given)

    # Where it stands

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
        images = _simt.to_host(self._loop.cursor.images)
        positions: Floats = self._positions_near_box() + images @ self.box + self._rounding
        return positions

    @positions.setter
    def positions(self, positions: ArrayLike) -> None:
        self.set_positions(positions)

    @property
    def wrapped_positions(self) -> Floats:
        """(atoms, 3), with each molecule whole and its middle in the box."""
        positions = self._positions_near_box()
        return positions - self._molecules.images(positions, self.box) @ self.box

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
        """Draw from the Maxwell distribution of the constrained system."""
        masses, kt = (
            self.system.masses[:, None],
            BOLTZMANN * not_negative("temperature", temperature),
        )
        random = np.random.default_rng(
            [self.seed if seed is None else seed, VELOCITY_STREAM, self.step]
        )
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
            shares = self._masses * mx.concatenate([v, (v * v).sum(1, True)], 1)
            *momentum, twice = summed(shares)[0]
            twice -= self._recenters * np.square(momentum).sum() / self._total_mass
            self._kinetic = self._frame.velocities, float(twice) / 2
        return self._kinetic[1]

    def temperature(self) -> float:
        return 2 * self.kinetic_energy() / (BOLTZMANN * max(self.degrees_of_freedom, 1))

    def pressure(self) -> float:
        """The instantaneous pressure, from the molecular virial."""
        return self._probe.pressure(self._measured(), self._molecules)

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
        self._configure(friction=not_negative("friction", friction))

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
        if _count("length of a ramp", steps) >= 2**31:
            raise ValueError(f"a ramp must be shorter than {2**31} steps")
        rate = (self.target_temperature - not_negative("temperature", temperature)) / max(steps, 1)
        self._configure(temperature=temperature, ramp_rate=rate)
        self._ramp_end = self.step + steps
        self._set(clock=clock(self.step, self.seed, steps))

    @property
    def restraint_force_constant(self) -> float:
        return self._settings.restraint

    @restraint_force_constant.setter
    def restraint_force_constant(self, value: float) -> None:
        if value and self._field.restraints is None:
            raise ValueError("this simulation has no restraints")
        self._configure(restraint=not_negative("force constant", value))

    @property
    def barostat(self) -> MonteCarloBarostat | None:
        return self._stepper.barostat

    @barostat.setter
    def barostat(self, barostat: MonteCarloBarostat | None) -> None:
        if barostat and not self._thermostatted:
            raise ValueError("a barostat needs an integrator with a temperature")
        if barostat and (self.system.masses == 0).sum() > len(self.system.site_atoms):
            raise ValueError("a barostat would move the frozen atoms: restrain them instead")
        self._configure(pressure=barostat.pressure if barostat else 0.0)
        self._stepper.barostat = barostat

    # Internals

    @property
    def _frame(self) -> Frame:
        return self._loop.cursor.frame

    @property
    def _total_mass(self) -> float:
        return float(self.system.masses.sum())

    @functools.cached_property
    def _fingerprint(self) -> str:
        return checkpoint.fingerprint(self.system)

    def _cursor_at(self, positions: Floats, velocities: Floats, box: Floats, step: int) -> Cursor:
        images = self._molecules.images(positions, box)
        stored = box.astype(np.float32).astype(np.float64)
        # With this, a molecule in a far image comes back where it was given.
        self._rounding = (images @ (box - stored)).astype(np.float32)
        self._constrained = False
        ticks = clock(step, self.seed, self._ramp_steps(step))
        frame = new_frame(self.system, positions - images @ box, velocities, stored, ticks)
        return Cursor(step, frame, _simt.to_device(images, np.int32), first_tally(len(positions)))

    def _positions_near_box(self) -> Floats:
        return vectors_of(self._frame.positions) + vectors_of(self._frame.corrections)

    def _ramp_steps(self, step: int) -> int:
        return max(self._ramp_end - step, 0)

    def _inputs(self, lists: Lists) -> Inputs:
        parameters = {name: force.parameters for name, force in self._field.custom.items()}
        return Inputs(lists, self._settings_on_device, parameters)

    def _configure(self, **changes: float) -> None:
        self._settings = self._settings._replace(**changes)
        self._settings_on_device = self._settings.on_device()
        self._set(forces={})

    def _set(self, **arrays: Any) -> None:
        self._loop.cursor = self._loop.cursor._replace(frame=self._frame._replace(**arrays))
        self._measurement = None

    def _change_frame(self, frame: Frame) -> None:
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
            raise SimulationError(message, self.step, [atom - 1])


def _count(name: str, value: int, least: int = 0) -> int:
    if not least <= operator.index(value) < 2**63:
        raise ValueError(f"the {name} must be a whole number from {least} to 2^63, not {value}")
    return int(value)
