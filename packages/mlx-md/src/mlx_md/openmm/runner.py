"""What stands behind a context: its state, and the simulation that is made from that."""

import contextlib
import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import openmm

from ..dynamics.moves.barostat import HISTORY
from ..dynamics.moves.center_of_mass import StopCenterOfMass
from ..errors import SimulationError
from ..files.from_openmm.further import Refusals
from ..files.from_openmm.reading import plain, refusal
from ..model.arrays import Floats
from ..simulation import Simulation, checked_count
from ..system import System
from . import barostats, platforms
from .integrators import Driver, force_masks, integration_mask
from .loaded import Loaded
from .model import EACH_GROUP, Contents, Model, asked_derivatives
from .nonbonded_changes import NonbondedChanges
from .quantities import whole
from .term_values import TermValues

# Beside outside forces, a CMMotionRemover may skip a step for so many atoms. The centre of mass
# then drifts no more than that of so many does in OpenMM. These intervals fall on reporters'.
ATOMS_PER_REMOVAL_STEP, REMOVAL_INTERVALS = 500, (1, 5, 10, 25, 50, 100)


class Failure(SimulationError, openmm.OpenMMException):  # type: ignore[misc]
    """A script that retries a run which has blown up catches OpenMM's error."""


class Runner:
    """A script sets positions, box, velocities and parameters in any order, so they wait here until
    `simulation` is called. None stands for the simulation's own.

    The engine's step only ever goes up, as it keys the noise. The script's step and time are
    offsets from it.

    Steps may be waiting in a backlog. All but parameters, the clock and new values of terms must
    wait for `catch_up`.
    """

    contents: Contents
    model: Model
    driver: Driver
    parameters: dict[str, float]
    _loaded: Loaded | None = None
    _last_run: object = None  # its `_run_settings`, unless the script has looked since
    _probe: Loaded | None

    def __init__(
        self, system: Any, integrator: Any, platform: Any, properties: Mapping[str, Any] | None
    ) -> None:
        self.integrator = integrator
        self.least_tolerance = math.inf  # that the script has applied constraints with
        refusals, self._replaced = Refusals(), tuple[str, ...]()
        with refusals.gathering():
            self._replaced = platforms.not_applied(platform, properties)
        self.read(system, refusals)
        self._held_tolerance()

    def read(self, system: Any, refusals: Refusals, keeps_noise: bool = False) -> None:
        """Start anew from this System. If it is refused, with every cause, nothing has changed.

        With `keeps_noise`, the random numbers go on, and do not start again.
        """
        step = self._engine_clock[0] if keeps_noise else 0
        before, contents = dict(vars(self)), Contents(system, weakref.proxy(self))
        try:
            self._bind(contents, refusals)
        except Exception:
            vars(self).clear()
            vars(self).update(before)
            if "driver" in before:
                self.driver = self._new_driver()
            raise
        self.apart, self._model_is_current = set[int](), True
        self.nonbonded_changes: dict[int, NonbondedChanges] = {}
        self.term_values: dict[int, TermValues] = {}
        self._loaded = self._probe = None
        self._probed: object = None  # the positions that the probe has
        self._bath: float | None = None  # the temperature that the barostat has on the device
        self._first_step, self._offsets, self._variables = step, (-step, 0.0), dict[str, Any]()
        self.seed = self.asked_seed
        self.positions: Floats | None = None
        self.velocities: Floats | None = np.zeros((self.system.atoms, 3))
        self.box: Floats | None = np.array([plain(vector) for vector in contents.box])
        self.stepped = False  # since the velocities were set

    # Where it stands

    @property
    def system(self) -> System:
        return self.model.system

    @property
    def asked_seed(self) -> int | None:
        """One from the integrator's and the barostat's. OpenMM's zero asks for a fresh one."""
        of_barostat = sum(self.contents.forces[k].getRandomNumberSeed() for k in self._barostats)
        draws_none = isinstance(
            self.integrator, openmm.VerletIntegrator | openmm.NoseHooverIntegrator
        )
        if self.contents.indices(openmm.AndersenThermostat) or not draws_none:
            return self.driver.seed + (of_barostat % 2**31 << 32) if self.driver.seed else None
        return of_barostat % 2**32 or None

    @property
    def clock(self) -> tuple[int, float]:
        """The script's step, and its time in ps."""
        step, time = self._engine_clock
        return step + self._offsets[0], time + self._offsets[1]

    @clock.setter
    def clock(self, clock: tuple[int, float]) -> None:
        step, time = self._engine_clock
        self._offsets = clock[0] - step, clock[1] - time

    @property
    def has_positions(self) -> bool:
        return self._loaded is not None or self.positions is not None

    @property
    def integration_mask(self) -> int:
        integrator = self.integrator
        if isinstance(integrator, openmm.CompoundIntegrator):
            integrator = integrator.getIntegrator(integrator.getCurrentIntegrator())
        return integration_mask(integrator)

    def present_box(self) -> Floats:
        """OpenMM keeps one even for a system that is not periodic."""
        if self.box is not None:
            return self.box
        assert self._loaded is not None
        return np.asarray(self._loaded.simulation.box)

    def present_velocities(self) -> Floats:
        if self.velocities is not None:
            return self.velocities
        assert self._loaded is not None
        velocities = self._loaded.simulation.velocities
        return velocities - (self.system.masses > 0)[:, None] * self._drift(velocities)

    def kinetic_energy(self) -> float:
        simulation = self.simulation()
        stops = simulation.engine.dynamics.stops_center_of_mass
        if self.driver.has_plain_kinetic_energy and stops == self._hides_drift:
            return simulation.kinetic_energy()  # for which no velocity leaves the device
        of_drift = self.system.masses.sum() * np.square(self._drift(simulation.velocities)).sum()
        try:
            return self.driver.kinetic_energy(simulation) - float(of_drift) / 2
        except SimulationError:  # it may depend on the forces, and those on atoms that overlap
            return math.nan

    def simulation(self) -> Simulation:
        """With all that the script has set."""
        return self.loaded().simulation

    def names(self, mask: int) -> tuple[str, ...]:
        """Our force groups for a mask that the integrator has."""
        return (self._loaded or self.loaded()).names(mask)

    def differentiated(self, parameter: str) -> set[str]:
        """Our names for the forces that have asked for the derivative by this parameter."""
        forces, names = self.contents.forces, self.model.names
        asking = (k for k, force in enumerate(forces) if parameter in asked_derivatives(force))
        return {names[index] for index in asking if index in names}

    def loaded(self) -> Loaded:
        masks, tolerance = force_masks(self.integrator), self._held_tolerance()
        divided = all(map(self.model.tells_apart, masks))
        if self._loaded and not (divided and tolerance >= self._loaded.tolerance):
            self.unload()
        box = self.box if self.contents.periodic else None
        if self._loaded is None:
            if self.positions is None:
                raise openmm.OpenMMException("Particle positions have not been set")
            if not (divided and self._model_is_current):
                self.model, self._model_is_current = Model(self.contents, masks, self.apart), True
            self._loaded = self._load(self.positions, box, tolerance)
        elif self.positions is not None or box is not None:
            simulation = self._loaded.simulation
            given = simulation.positions if self.positions is None else self.positions
            simulation.set_positions(given, box)
        if self.velocities is not None:
            self._loaded.simulation.velocities, self.stepped = self.velocities, False
        self.positions = self.velocities = None
        self.box = None if self.contents.periodic else self.box
        self._loaded.follow(self.parameters)
        return self._loaded

    def measuring(self, mask: int) -> Loaded:
        """What tells these force groups from the others, at the present positions.

        Steps are quickest with few kernels. So a second simulation, which takes none, has each
        group apart.
        """
        main = self.loaded()
        if main.model.tells_apart(mask):
            return main
        snapshot = main.simulation.engine.snapshot
        if self._probe is None:
            self._probe = self.copy_with(Model(self.contents, EACH_GROUP, self.apart))
        elif self._probed is not snapshot.near_box:
            self._probe.simulation.set_positions(main.simulation.positions, main.simulation.box)
        self._probed = snapshot.near_box
        self._probe.follow(self.parameters)
        return self._probe

    def integrated(self) -> Loaded:
        """At the present positions, with no force but those that the integrator takes."""
        main, mask = self.loaded(), self.integration_mask
        if main.names(mask) == main.simulation.engine.field.groups:
            return main
        return self.copy_with(Model(self.contents, [mask], within=mask))

    def copy_with(self, model: Model) -> Loaded:
        main = self.loaded()
        other = Loaded(model, main.simulation.positions, main.simulation.box, main.tolerance)
        other.follow(self.parameters)
        return other

    # Changes

    def advance(self, steps: int) -> None:
        steps, loaded = checked_count("number of steps", whole(steps)), self._loaded
        repeats = self._last_run is not None and self._last_run == self._run_settings()
        if loaded and repeats and 0 < steps <= loaded.backlog.length:
            if not loaded.backlog.has_room(steps):
                self._run_backlog()
            loaded.put_off(steps, self.parameters)
            return
        self.catch_up()
        loaded = self.loaded()
        simulation = loaded.simulation
        self._set_moves(loaded)
        if steps > 0 and not self.stepped:
            self.stepped = True
            if (drift := self._drift(velocities := simulation.velocities)).any():
                simulation.velocities = velocities - drift
        try:
            with self._failing_as_openmm():
                self.driver.run(simulation, steps)
        finally:
            self.parameters |= loaded.written()
        if steps and loaded.backlog.length:
            self._last_run = self._run_settings()

    def catch_up(self) -> None:
        """Run the steps that are waiting. The script's next ones are then run at once."""
        self._run_backlog()
        self._last_run = None

    def forget_python_forces(self) -> None:
        for loaded in filter(None, (self._loaded, self._probe)):
            loaded.forget_python_forces()

    def replace_force(self, index: int, force: Any, take: Callable[[Loaded], bool]) -> None:
        """By one with other values. A simulation is made again unless it can `take` them."""
        forces, self._model_is_current = self.contents.forces, False
        old, forces[index] = forces[index], force
        try:
            taken = self._loaded and take(self._loaded)
        except ValueError:
            forces[index] = old
            raise
        if self._probe and not take(self._probe):
            self._probe = None
        if not taken:
            self.unload()

    def term_parameters(self, index: int) -> list[str]:
        """Those by which the simulation that is there can take new values for a force's terms."""
        return self._loaded.term_parameters(index) if self._loaded else []

    def unload(self) -> None:
        """Drop the simulation, and keep its state for the next."""
        if self._loaded is not None:
            simulation, clock = self._loaded.simulation, self.clock
            self.velocities, self.box = self.present_velocities(), self.present_box()
            self.positions = simulation.positions if self.positions is None else self.positions
            self.resume(simulation.step, simulation.seed, simulation.engine.snapshot.variables)
            self.clock = clock

    def resume(self, step: int, seed: int | None, variables: Mapping[str, Any]) -> None:
        """Let the next simulation go on with the noise and the barostat of an earlier one."""
        self._loaded, self._first_step, self.seed = None, step, seed
        self._variables = {k: v for k, v in variables.items() if k == HISTORY}

    # Internals

    def _run_settings(self) -> object:
        """All that steps depend on, but the forces' parameters. None if they cannot wait."""
        assert self._loaded is not None
        if (of_integrator := self.driver.settings(self._loaded.simulation)) is None:
            return None
        frequencies = [self.contents.live(index).getFrequency() for index in self._barostats]
        controls = [self.parameters[name] for name in self.contents.of_controls]
        return of_integrator, frequencies, controls

    def _run_backlog(self) -> None:
        if self._loaded and self._loaded.backlog.steps:
            last_run, self._last_run = self._last_run, None
            with self._failing_as_openmm():
                self._loaded.catch_up(self.driver.go_on)
            self._last_run = last_run

    @contextlib.contextmanager
    def _failing_as_openmm(self) -> Iterator[None]:
        try:
            yield
        except SimulationError as error:
            # Scripts tell a run that has blown up by OpenMM's words.
            words = " In OpenMM's words: Particle coordinate is NaN." * bool(len(error.atoms))
            raise Failure(f"{error}{words}", self.clock[0], error.atoms) from None

    def _bind(self, contents: Contents, refusals: Refusals) -> None:
        self.contents, masks = contents, set[int]()
        with refusals.gathering():
            masks = force_masks(self.integrator)
        vars(self).pop("model", None)
        with refusals.gathering():
            self.model = Model(contents, masks)
        if not hasattr(self, "model"):  # the other causes can be found without any force
            with refusals.gathering():
                self.model = Model(contents, (), within=0)
        self._barostats = contents.indices(barostats.KINDS)
        self.parameters = dict(contents.parameters)
        if hasattr(self, "model"):
            for index in self._barostats:
                with refusals.gathering():
                    if index != self._barostats[0]:
                        raise refusal(contents.forces[index], "beside another barostat")
                    barostats.check_barostat(contents.forces[index], self.system)
            with refusals.gathering():
                self.driver = self._new_driver()
        refusals.raise_any()

    def _new_driver(self) -> Driver:
        forces, indices = self.contents.forces, self.contents.indices(openmm.AndersenThermostat)
        return Driver(self.integrator, [forces[index] for index in indices], self)

    def _held_tolerance(self) -> float:
        asked = min(self.integrator.getConstraintTolerance(), self.least_tolerance)
        asked = asked if self.contents.constraints else math.inf
        platforms.announce(self._replaced, asked)
        return platforms.held_tolerance(asked)

    def _load(self, positions: Floats, box: Floats | None, tolerance: float) -> Loaded:
        integrator = self.driver.integrator()
        loaded = Loaded(
            self.model, positions, box, tolerance, integrator, self.seed, self._first_step
        )
        engine, self._bath = loaded.simulation.engine, None
        engine.replace(variables=engine.snapshot.variables | self._variables)
        return loaded

    @property
    def _engine_clock(self) -> tuple[int, float]:
        if self._loaded is None:
            return self._first_step, 0.0
        engine, waiting = self._loaded.simulation.engine, self._loaded.backlog.steps
        return engine.step + waiting, engine.time + waiting * engine.settings.timestep

    @property
    def _hides_drift(self) -> bool:
        """Of the centre of mass, which OpenMM stops at each step and the engine now and then."""
        assert self._loaded is not None
        stops = self._loaded.simulation.engine.dynamics.stops_center_of_mass
        return self.stepped and stops and self.driver.updates_context

    def _drift(self, velocities: Floats) -> Floats:
        if not self._hides_drift:
            return np.zeros(3)
        return np.asarray(self.system.masses @ velocities / self.system.masses.sum())

    def _set_moves(self, loaded: Loaded) -> None:
        """Like OpenMM, this reads a barostat's frequency anew at each call."""
        simulation, contents, acts = loaded.simulation, self.contents, self.driver.updates_context
        moves: tuple[StopCenterOfMass, ...] = ()
        if acts and not simulation.engine.dynamics.stops_center_of_mass:
            most = self.system.atoms / ATOMS_PER_REMOVAL_STEP
            least = max((steps for steps in REMOVAL_INTERVALS if steps <= most), default=1)
            removers = (contents.forces[k] for k in contents.indices(openmm.CMMotionRemover))
            moves = tuple(StopCenterOfMass(max(r.getFrequency(), least)) for r in removers)
        self.driver.stops_center_of_mass = StopCenterOfMass(1) in moves
        moves = () if self.driver.stops_center_of_mass else moves
        if moves != simulation.moves:
            simulation.moves = moves
        for index in self._barostats:
            force, groups = contents.forces[index], loaded.names(self.integration_mask)
            force.setFrequency(contents.live(index).getFrequency())
            barostat = barostats.read_barostat(force, self.parameters, self.system, groups)
            barostat = barostat if acts else None
            if barostat != simulation.barostat:
                barostats.check_barostat(force, self.system)
                simulation.barostat = barostat
            if barostat and (temperature := self.parameters[force.Temperature()]) != self._bath:
                simulation.variables[barostats.BATH] = barostats.bath_at(temperature)
                self._bath = temperature
