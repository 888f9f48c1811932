"""The stand-in for `openmm.Context`."""

import math
import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np
import openmm
from openmm import unit

from ..files.from_openmm.further import Refusals
from ..model.arrays import Floats, bounded_vectors
from ..model.box import checked_box
from ..system.molecules import molecule_means
from . import checkpoints, updates
from .platforms import Platform
from .quantities import in_unit, mask_of, number, whole
from .runner import Runner
from .state import State, integrator_element

SPEED = unit.nanometer / unit.picosecond


class Context(openmm.Context):  # type: ignore[misc]
    """Takes the same objects and calls as OpenMM's class, and runs on MLX's default device.

    Raises UnsupportedError, which names every cause, for whatever it would not reproduce.
    """

    def __init__(
        self,
        system: Any,
        integrator: Any,
        platform: Any = None,
        properties: Mapping[str, Any] | None = None,
    ) -> None:
        self._system, self._integrator = system, integrator
        self._runner = Runner(system, integrator, platform, properties)
        self.inner_contexts: dict[int, Any] = {}  # by the index of their CustomCVForce

    @property
    def runner(self) -> Runner:
        """With all steps done. It is for this package's use."""
        self._runner.catch_up()
        return self._runner

    def take_term_values(self, force: Any) -> bool:
        """The quick part of `updateParametersInContext`. It is for this package's use."""
        return updates.take_term_values(self._runner, self._runner.contents.index_of(force), force)

    def __repr__(self) -> str:
        return f"<mlx_md.openmm.Context of {self._runner.system.atoms} particles>"

    def reinitialize(self, preserveState: bool = False) -> None:
        """Read the System again, as after adding a barostat."""
        runner, kept = self.runner, None
        if preserveState:
            if self._system.getNumParticles() != runner.system.atoms:
                raise ValueError("the state cannot be preserved, as the number of atoms changed")
            kept = self.getState(
                runner.has_positions, velocities=True, parameters=True, integratorParameters=True
            )
        runner.read(self._system, Refusals(), keeps_noise=preserveState)
        self.inner_contexts.clear()
        if kept is not None:
            runner.parameters |= dict(kept.getParameters())  # also those of a force that is gone
            self.setState(kept)

    def getSystem(self) -> Any:
        """The script's own."""
        return self._system

    def getIntegrator(self) -> Any:
        """The script's own."""
        return self._integrator

    def getPlatform(self) -> Any:
        """The one that is called "MLX"."""
        return Platform()

    def getMolecules(self) -> tuple[tuple[int, ...], ...]:
        """The atoms of each."""
        molecules = self.runner.model.molecules
        atoms = np.argsort(molecules, kind="stable")
        groups = np.split(atoms, np.cumsum(np.bincount(molecules))[:-1])
        return tuple(sorted(tuple(group.tolist()) for group in groups))

    # Setting the state

    def setPositions(self, positions: Any) -> None:
        """Molecules that the box has cut are made whole, and virtual sites are placed."""
        values = in_unit(positions, unit.nanometer)
        self.runner.positions = bounded_vectors(values, "positions", self.runner.system.atoms)

    def setVelocities(self, velocities: Any) -> None:
        """Bare numbers are in nm/ps."""
        values = in_unit(velocities, SPEED)
        self.runner.velocities = bounded_vectors(values, "velocities", self.runner.system.atoms)

    def setVelocitiesToTemperature(self, temperature: Any, randomSeed: int | None = None) -> None:
        """Draw them from the Maxwell distribution of the constrained system."""
        seed = secrets.randbits(32) if randomSeed is None else randomSeed % 2**32
        kelvin = float(in_unit(temperature, unit.kelvin))
        self.runner.simulation().set_velocities_to_temperature(kelvin, seed)

    def setPeriodicBoxVectors(self, a: Any, b: Any, c: Any) -> None:
        """They must be in OpenMM's reduced form."""
        box, system = np.array(in_unit([a, b, c], unit.nanometer), float), self.runner.system
        openmm.System().setDefaultPeriodicBoxVectors(*box)  # which refuses any other
        self.runner.box = box if system.box is None else checked_box(box, system.cutoff)

    def setState(self, state: Any) -> None:
        """All that a state of ours or of OpenMM's has, or if it is refused, nothing."""
        runner, types = self.runner, state.getDataTypes()
        before = runner.positions, runner.velocities, runner.box, dict(runner.parameters)
        try:
            self.setPeriodicBoxVectors(*state.getPeriodicBoxVectors())
            if types & openmm.State.Positions:
                self.setPositions(state.getPositions(asNumpy=True))
            if types & openmm.State.Velocities:
                self.setVelocities(state.getVelocities(asNumpy=True))
            if types & openmm.State.Parameters:
                for name, value in state.getParameters().items():
                    self.setParameter(name, value)
            if (element := integrator_element(state)) is not None:
                runner.driver.set_parameters_xml(element)
        except Exception:
            runner.positions, runner.velocities, runner.box, runner.parameters = before
            raise
        self.setStepCount(state.getStepCount())
        self.setTime(state.getTime())

    def getStepCount(self) -> int:
        """The steps so far."""
        return self._runner.clock[0]

    def setStepCount(self, count: int) -> None:
        """The time stays."""
        self.runner.clock = whole(count), self.runner.clock[1]

    def getTime(self) -> Any:
        """In ps."""
        return self._runner.clock[1] * unit.picosecond

    def setTime(self, time: Any) -> None:
        """The count of steps stays."""
        self.runner.clock = self.runner.clock[0], float(in_unit(time, unit.picosecond))

    def getParameters(self) -> Any:
        """Those of all forces, barostats and thermostats, by name."""
        return openmm.mapstringdouble(self._runner.parameters)

    def getParameter(self, name: str) -> float:
        """In OpenMM's units."""
        if name not in self._runner.parameters:
            raise openmm.OpenMMException(f"this context has no parameter named {name}")
        return self._runner.parameters[name]

    def setParameter(self, name: str, value: Any) -> None:
        """For a force's parameter, nothing is compiled and no list is rebuilt."""
        self.getParameter(name)
        if not math.isfinite(value := number(value)):
            raise ValueError(f"the parameter {name} must be finite, not {value}")
        self._runner.parameters[name] = value

    def applyConstraints(self, tol: float) -> None:
        """Move the atoms so that they meet the constraints, to this relative tolerance."""
        self.runner.least_tolerance = min(self.runner.least_tolerance, tol)
        self.runner.simulation().engine.get_ready()

    def applyVelocityConstraints(self, tol: float) -> None:
        """Remove the motion along constraints."""
        self.runner.least_tolerance = min(self.runner.least_tolerance, tol)
        simulation = self.runner.simulation()
        simulation.velocities = simulation.engine.along_constraints(simulation.velocities)

    def computeVirtualSites(self) -> None:
        """They are placed whenever positions are set."""
        self.runner.simulation()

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
    ) -> Any:
        """An `openmm.State`. Forces, the potential energy and derivatives are of the `groups`."""
        runner, mask = self.runner, mask_of(groups)
        vectors, energies, derivatives, of_integrator = {}, None, None, ""
        if positions or getPositions:
            unset = np.zeros((runner.system.atoms, 3))
            given = runner.simulation().positions if runner.has_positions else unset
            vectors["Positions"] = self._wrapped(given) if enforcePeriodicBox else given
        if velocities or getVelocities:
            vectors["Velocities"] = runner.present_velocities()
        if forces or getForces or energy or getEnergy:
            runner.forget_python_forces()
        if forces or getForces:
            vectors["Forces"] = runner.measuring(mask).forces(mask)
        if energy or getEnergy:
            energies = runner.kinetic_energy(), runner.measuring(mask).energy(mask)
        if parameterDerivatives or getParameterDerivatives:
            derivatives = runner.loaded().derivatives(mask)
        if integratorParameters or getIntegratorParameters:
            of_integrator = runner.driver.parameters_xml()
        values = runner.parameters if parameters or getParameters else None
        box = _reduced(runner.present_box())
        return State(*runner.clock, box, vectors, energies, values, derivatives, of_integrator)

    def createCheckpoint(self) -> bytes:
        """Only mlx-md can load it."""
        return checkpoints.create_checkpoint(self.runner)

    def loadCheckpoint(self, checkpoint: bytes) -> None:
        """As in OpenMM, the parameters are restored, and the integrator's settings are not."""
        checkpoints.load_checkpoint(self.runner, checkpoint)

    # Internals

    def _wrapped(self, positions: Floats) -> Floats:
        """OpenMM puts each molecule's centre in the brick of the box's diagonal."""
        box = _reduced(self.runner.present_box())
        centers = molecule_means(self.runner.model.molecules, positions)
        for axis in 2, 1, 0:
            shifts = np.floor(centers[:, axis, None] / box[axis, axis]) * box[axis]
            positions, centers = positions - shifts, centers - shifts
        return positions


def _reduced(box: Floats) -> Floats:
    """The same lattice in the form that OpenMM takes, which shearing or rounding may have left."""
    box = box.copy()
    for row, axis in (2, 1), (2, 0), (1, 0):
        half = box[axis, axis] / 2
        if abs(box[row, axis]) > half * (1 + 1e-5):
            box[row] -= box[axis] * round(box[row, axis] / box[axis, axis])
        box[row, axis] = np.clip(box[row, axis], -half, half)
    return box
