"""The stand-in for `openmm.Context`."""

import operator
import secrets
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import openmm
from openmm import unit

from ..dynamics.moves.barostat import MonteCarloBarostat
from ..files.checkpoint import fingerprint, read_checkpoint
from ..files.from_openmm import UnsupportedError
from ..files.from_openmm.reading import plain
from ..model.arrays import Floats, bounded_vectors
from ..model.box import box_or_none, checked_box
from ..simulation import Simulation
from ..system.molecules import molecule_means
from . import settings
from .settings import in_unit
from .state import State

SPEED = unit.nanometer / unit.picosecond


class _BoundStep:
    """Takes the place of an integrator's `step`. A copy of the integrator must not run it."""

    def __init__(self, context: "Context | None") -> None:
        self._context = weakref.ref(context) if context else None

    def __call__(self, steps: int) -> None:
        context = self._context() if self._context else None
        if context is None:
            raise openmm.OpenMMException(
                "this integrator's mlx-md simulation is gone, or it is a copy: make a new one"
            )
        context.advance(steps)

    def __deepcopy__(self, memo: object) -> "_BoundStep":
        return _BoundStep(None)


class Context:
    """A script sets positions, box and velocities in any order, so they wait here until needed.

    The engine's step only ever goes up, as it keys the noise. The script's step and time are
    offsets from it.
    """

    _model: settings.Model

    def __init__(self, system: Any, integrator: Any) -> None:
        self._system, self._integrator = system, integrator
        self._simulation: Simulation | None = None
        self._first_step = 0
        self.reinitialize()
        # A real context, of one idle particle, marks the integrator as taken and judges boxes.
        idle = openmm.System()
        idle.addParticle(1)
        idle.setDefaultPeriodicBoxVectors(*system.getDefaultPeriodicBoxVectors())
        self._idle = openmm.Context(idle, integrator, openmm.Platform.getPlatform("Reference"))
        integrator.step = _BoundStep(self)

    def reinitialize(self, preserveState: bool = False) -> None:
        """Read the System again, as after adding a barostat."""
        model = settings.read_model(self._system)
        settings.read_integrator(self._integrator, model)
        kept = None
        if preserveState:
            placed = self._simulation is not None or self._positions is not None
            kept = self.getState(positions=placed, velocities=True, parameters=True)
            if model.system.atoms != self._model.system.atoms:
                raise ValueError("the state cannot be preserved, as the number of atoms changed")
        self._model, self._seed = model, settings.read_seed(self._integrator, model)
        self._parameters = settings.default_parameters(model.barostat)
        self._first_step = self._clock[0] if preserveState else 0
        self._simulation, self._offsets, self._stepped = None, (0, 0.0), False
        self._positions: Floats | None = None
        self._box: Floats | None = model.system.box
        self._velocities: Floats | None = np.zeros((model.system.atoms, 3))
        if kept is not None:
            self._restore(kept, self._parameters.keys() & dict(kept.getParameters()).keys())

    def getSystem(self) -> Any:
        return self._system

    def getIntegrator(self) -> Any:
        return self._integrator

    def getPlatform(self) -> Any:
        raise UnsupportedError("getPlatform is not supported: no OpenMM platform runs this context")

    def getMolecules(self) -> tuple[tuple[int, ...], ...]:
        molecules = self._model.system.molecules
        atoms = np.argsort(molecules, kind="stable")
        groups = np.split(atoms, np.cumsum(np.bincount(molecules))[:-1])
        return tuple(sorted(tuple(group.tolist()) for group in groups))

    # Setting the state

    def setPositions(self, positions: Any) -> None:
        values = in_unit(positions, unit.nanometer)
        self._positions = bounded_vectors(values, "positions", self._model.system.atoms)

    def setVelocities(self, velocities: Any) -> None:
        values = in_unit(velocities, SPEED)
        self._velocities = bounded_vectors(values, "velocities", self._model.system.atoms)

    def setVelocitiesToTemperature(self, temperature: Any, randomSeed: int | None = None) -> None:
        seed = secrets.randbits(32) if randomSeed is None else randomSeed % 2**32
        self._ready().set_velocities_to_temperature(float(in_unit(temperature, unit.kelvin)), seed)

    def setPeriodicBoxVectors(self, a: Any, b: Any, c: Any) -> None:
        self._idle.setPeriodicBoxVectors(a, b, c)
        if self._model.system.box is not None:
            self._box = checked_box(in_unit([a, b, c], unit.nanometer), self._model.system.cutoff)

    def setState(self, state: Any) -> None:
        has_parameters = state.getDataTypes() & openmm.State.Parameters
        self._restore(state, set(state.getParameters()) if has_parameters else set())

    def getStepCount(self) -> int:
        return self._clock[0] + self._offsets[0]

    def setStepCount(self, count: int) -> None:
        self._offsets = operator.index(count) - self._clock[0], self._offsets[1]

    def getTime(self) -> Any:
        return (self._clock[1] + self._offsets[1]) * unit.picosecond

    def setTime(self, time: Any) -> None:
        self._offsets = self._offsets[0], float(in_unit(time, unit.picosecond)) - self._clock[1]

    def getParameters(self) -> dict[str, float]:
        return dict(self._parameters)

    def getParameter(self, name: str) -> float:
        if name not in self._parameters:
            raise openmm.OpenMMException(f"this context has no parameter named {name}")
        return self._parameters[name]

    def setParameter(self, name: str, value: Any) -> None:
        self.getParameter(name)
        units = {"Pressure": unit.bar, "Temperature": unit.kelvin}
        wanted = units.get(name.split("MonteCarlo")[-1], unit.bar * unit.nanometer)
        changed = self._parameters | {name: float(in_unit(value, wanted))}
        settings.read_barostat(self._model.barostat, changed)
        self._parameters = changed

    def applyConstraints(self, tol: float) -> None:
        settings.check_tolerance("applyConstraints", tol, self._model)
        self._ready().engine.get_ready()

    def applyVelocityConstraints(self, tol: float) -> None:
        settings.check_tolerance("applyVelocityConstraints", tol, self._model)
        simulation = self._ready()
        simulation.velocities = simulation.engine.along_constraints(simulation.velocities)

    def computeVirtualSites(self) -> None:
        """They are placed whenever positions are set."""
        self._ready()

    # Reading it

    def getState(
        self,
        positions: bool = False,
        velocities: bool = False,
        forces: bool = False,
        energy: bool = False,
        parameters: bool = False,
        parameterDerivatives: bool = False,
        integratorParameters: bool = False,
        enforcePeriodicBox: bool = False,
        groups: int | set[int] = -1,
        getPositions: bool = False,
        getVelocities: bool = False,
        getForces: bool = False,
        getEnergy: bool = False,
        getParameters: bool = False,
        getParameterDerivatives: bool = False,
        getIntegratorParameters: bool = False,
    ) -> State:
        """The supported integrators have no parameters, so asking for those adds nothing."""
        if parameterDerivatives or getParameterDerivatives:
            raise UnsupportedError("getState is not supported with parameterDerivatives")
        forces, energy = forces or getForces, energy or getEnergy
        if forces or energy:
            settings.check_groups("getState", groups, self._model)
        vectors, energies = {}, None
        if positions or getPositions:
            vectors["Positions"] = (
                self._wrapped() if enforcePeriodicBox else self._ready().positions
            )
        if velocities or getVelocities:
            given = self._velocities
            vectors["Velocities"] = (
                self._recentered(self._ready().velocities) if given is None else given
            )
        if forces:
            vectors["Forces"] = self._ready().forces()
        if energy:
            energies = self._kinetic_energy(), self._ready().potential_energy()
        return State(
            self.getStepCount(),
            plain(self.getTime()),
            self._present_box(),
            vectors,
            energies,
            self._parameters if parameters or getParameters else None,
        )

    # Checkpoints

    def createCheckpoint(self) -> bytes:
        simulation = self._ready()
        saved = {"offsets": self._offsets, "parameters": self._parameters, "stepped": self._stepped}
        with tempfile.TemporaryDirectory() as folder:
            simulation.save_checkpoint(path := Path(folder, "checkpoint"), {"openmm": saved})
            return path.read_bytes()

    def loadCheckpoint(self, data: bytes) -> None:
        """As in OpenMM, the parameters are restored, and the integrator's settings are not."""
        if data.startswith(b"OpenMM Binary Checkpoint"):
            raise UnsupportedError(
                "OpenMM's own checkpoints are not supported: use saveState and loadState"
            )
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "checkpoint")).write_bytes(data)
            content, arrays = read_checkpoint(path)
            saved = content["extra"].get("openmm")
            if saved is None:
                raise ValueError("this checkpoint was not written by mlx_md.openmm.Simulation")
            if content["system"] != fingerprint(self._model.system):
                raise ValueError("this checkpoint was written with another system")
            if saved["parameters"].keys() != self._parameters.keys():
                raise ValueError("this checkpoint was written with another choice of barostat")
            simulation = self._new_simulation(
                arrays["positions"][:, :3], box_or_none(arrays["box"])
            )
            simulation.timestep = content["settings"]["timestep"]
            barostat = content["moves"].get("barostat")
            simulation.barostat = barostat and MonteCarloBarostat(**barostat)
            simulation.load_checkpoint(path)
        self._simulation, self._parameters = simulation, saved["parameters"]
        self._offsets, self._stepped = tuple(saved["offsets"]), saved["stepped"]
        self._positions = self._box = self._velocities = None

    # Internals

    @property
    def _clock(self) -> tuple[int, float]:
        simulation = self._simulation
        return (self._first_step, 0.0) if simulation is None else (simulation.step, simulation.time)

    def _restore(self, state: Any, parameters: set[str]) -> None:
        """All of `state`, or nothing."""
        before, types = dict(vars(self)), state.getDataTypes()
        try:
            self.setPeriodicBoxVectors(*state.getPeriodicBoxVectors())
            if types & openmm.State.Positions:
                self.setPositions(state.getPositions(asNumpy=True))
            if types & openmm.State.Velocities:
                self.setVelocities(state.getVelocities(asNumpy=True))
            for name in sorted(parameters):
                self.setParameter(name, state.getParameters()[name])
        except Exception:
            vars(self).update(before)
            raise
        self.setStepCount(state.getStepCount())
        self.setTime(state.getTime())

    def _new_simulation(self, positions: Floats, box: Floats | None) -> Simulation:
        integrator = settings.read_integrator(self._integrator, self._model)
        system, at_rest = self._model.system, np.zeros_like(positions)
        return Simulation(
            system, integrator, positions, at_rest, box, seed=self._seed, step=self._first_step
        )

    def _present_box(self) -> Floats:
        """OpenMM keeps one even for a system that is not periodic."""
        if self._model.system.box is None:
            return np.asarray(plain(self._idle.getState().getPeriodicBoxVectors(asNumpy=True)))
        return np.asarray(self._ready().box if self._box is None else self._box)

    def _ready(self) -> Simulation:
        """The simulation, with all that the script has set."""
        simulation, positions, box = self._simulation, self._positions, self._box
        if simulation is None:
            if positions is None:
                raise openmm.OpenMMException("Particle positions have not been set")
            simulation = self._simulation = self._new_simulation(positions, box)
        elif positions is not None or box is not None:
            simulation.set_positions(simulation.positions if positions is None else positions, box)
        if self._velocities is not None:
            simulation.velocities, self._stepped = self._velocities, False
        self._positions = self._box = self._velocities = None
        return simulation

    def advance(self, steps: int) -> None:
        """Like OpenMM, this reads the integrator and the barostat's frequency anew at each call."""
        simulation, force = self._ready(), self._model.barostat
        integrator = settings.read_integrator(self._integrator, self._model)
        for live in self._system.getForces():
            if type(live) is type(force):
                force.setFrequency(live.getFrequency())
        barostat = settings.read_barostat(force, self._parameters)
        if barostat and self._model.system.has_frozen_atoms:
            raise UnsupportedError(
                "a barostat is not supported with frozen atoms, which OpenMM moves with the box"
            )
        if barostat:
            settings.check_temperatures(force, self._parameters, integrator)
        wanted = {"timestep": integrator.timestep, "barostat": barostat}
        if integrator.temperature is not None:
            wanted |= {"target_temperature": integrator.temperature}
            wanted |= {"friction": integrator.friction}
        for name, value in wanted.items():
            if getattr(simulation, name) != value:
                setattr(simulation, name, value)
        self._stepped |= steps > 0
        simulation.run(steps)

    def minimize(self, tolerance: Any, iterations: int) -> None:
        settings.read_integrator(self._integrator, self._model)
        if unit.is_quantity(tolerance):  # which older scripts give as an energy
            tolerance = tolerance.value_in_unit_system(unit.md_unit_system)
        self._ready().minimize(tolerance, iterations)

    def _kinetic_energy(self) -> float:
        """For leapfrog, OpenMM takes the velocities half a kick on, at the positions' time."""
        simulation = self._ready()
        masses, velocities = simulation.system.masses[:, None], simulation.velocities
        if isinstance(self._integrator, openmm.VerletIntegrator):
            accelerations = simulation.forces() / np.where(masses > 0, masses, np.inf)
            half_step = plain(self._integrator.getStepSize()) / 2
            velocities = simulation.engine.along_constraints(velocities + half_step * accelerations)
        return float((masses * self._recentered(velocities) ** 2).sum() / 2)

    def _recentered(self, velocities: Floats) -> Floats:
        """OpenMM stops the centre of mass at every step, and the engine only now and then."""
        masses = self._model.system.masses[:, None]
        if self._stepped and self._ready().engine.dynamics.stops_center_of_mass:
            drift = (masses * velocities).sum(axis=0) / masses.sum()
            velocities = velocities - (masses > 0) * drift
        return velocities

    def _wrapped(self) -> Floats:
        """OpenMM puts each molecule's centre in the brick of the box's diagonal."""
        simulation = self._ready()
        positions, box = simulation.positions, self._present_box()
        centers = molecule_means(simulation.system.molecules, positions)
        for axis in 2, 1, 0:
            shifts = np.floor(centers[:, axis, None] / box[axis, axis]) * box[axis]
            positions, centers = positions - shifts, centers - shifts
        return positions
