"""The methods of OpenMM's forces that take a context, for one of ours."""

import weakref
from typing import Any

import numpy as np
import openmm
from openmm import unit

from ..files.from_openmm.nonbonded import read_nonbonded
from ..files.from_openmm.reading import variables_of
from ..forces.libraries import dispersion_mesh, particle_mesh
from ..forces.transfer import as_numpy
from ..model.arrays import Floats
from ..model.box import volume_of
from ..model.units import BAR
from ..system.molecules import molecule_means
from ..terms import Pairs
from . import barostats, updates
from .context import Context
from .model import copy_of, rebuilt

# Where OpenMM's six components are in a tensor: xx, yy, zz, xy, xz and yz.
_SIX = (0, 1, 2, 1, 2, 2), (0, 1, 2, 0, 0, 1)


def updateParametersInContext(force: Any, context: Context) -> None:
    if not isinstance(context, InnerContext) and context.take_term_values(force):
        return
    index = context.index_of(force) if isinstance(context, InnerContext) else _index(force, context)
    updates.update(context.runner, index, force)
    while isinstance(context, InnerContext):
        variables, index, context = context.runner.contents.forces, context.index, context.outer
        old = context.runner.contents.forces[index]
        updates.replace(context.runner, index, rebuilt(old, variables))


def getCollectiveVariableValues(force: Any, context: Context) -> tuple[float, ...]:
    index, loaded = _index(force, context), context.runner.loaded()
    return loaded.readings.collective_variables(loaded.model.names[index])


def getInnerContext(force: Any, context: Context) -> Context:
    index, outer = _index(force, context), context.runner
    if index not in context.inner_contexts:
        context.inner_contexts[index] = InnerContext(context, index, force)
    inner: InnerContext = context.inner_contexts[index]
    runner = inner.runner
    runner.box, runner.clock = outer.present_box(), outer.clock
    runner.parameters = {name: outer.parameters[name] for name in runner.parameters}
    if outer.has_positions:
        runner.positions = outer.simulation().positions
    return inner


class InnerContext(Context):
    """Has copies of the variables of a CustomCVForce, each in the force group of its index."""

    def __init__(self, outer: Context, index: int, original: Any) -> None:
        contents, system = outer.runner.contents, openmm.System()
        for mass in contents.masses:
            system.addParticle(mass)
        system.setDefaultPeriodicBoxVectors(*contents.box)
        for group, variable in enumerate(map(copy_of, variables_of(contents.forces[index]))):
            variable.setForceGroup(group)
            if isinstance(variable, openmm.NonbondedForce):
                variable.setReciprocalSpaceForceGroup(-1)
            system.addForce(variable)
        super().__init__(system, openmm.VerletIntegrator(0.001))
        self.outer: Any = weakref.proxy(outer)
        self.index = index
        self._originals = [int(variable.this) for variable in variables_of(original)]

    def index_of(self, variable: Any) -> int:
        """A script may change its own variable, or the copy."""
        if int(variable.this) in self._originals:
            return self._originals.index(int(variable.this))
        return _index(variable, self)


def getPMEParametersInContext(force: Any, context: Context) -> list[Any]:
    system, box = _scheme(force, context, "PME", "LJPME")
    mesh: Any = particle_mesh(system, box)
    return [mesh.alpha, *mesh.grid]


def getLJPMEParametersInContext(force: Any, context: Context) -> list[Any]:
    system, box = _scheme(force, context, "LJPME")
    mesh: Any = dispersion_mesh(system.nonbonded, box)
    return [mesh.alpha, *mesh.grid]


def computeCurrentPressure(force: Any, context: Context) -> Any:
    tensor = _pressure_tensor(force, context, kinetic=True)
    if isinstance(force, barostats.ANISOTROPIC | barostats.MEMBRANE):
        return openmm.Vec3(*tensor.diagonal().tolist()) * unit.bar
    if isinstance(force, openmm.MonteCarloFlexibleBarostat):
        return unit.Quantity(tuple(tensor[_SIX].tolist()), unit.bar)
    return float(tensor.trace()) / 3 * unit.bar


def computeStressTensor(force: Any, context: Context, includeKinetic: bool = False) -> Any:
    tensor = -_pressure_tensor(force, context, includeKinetic)
    return unit.Quantity(tuple(tensor[_SIX].tolist()), unit.bar)


def _index(force: Any, context: Context) -> int:
    return context.runner.contents.index_of(force)


def _scheme(force: Any, context: Context, *methods: str) -> tuple[Any, Floats]:
    """A system with only this NonbondedForce, and the box that its meshes are planned for."""
    runner = context.runner
    own = runner.contents.forces[_index(force, context)]
    if own.getNonbondedMethod() not in [getattr(own, method) for method in methods]:
        raise openmm.OpenMMException(f"This Context is not using {methods[0]}")
    (nonbonded,), *_ = read_nonbonded([own], [], runner.system.atoms, periodic=True)
    forces = runner.simulation().engine.field.forces if runner.has_positions else {}
    box = np.array(forces["mesh"].saved()) if "mesh" in forces else runner.present_box()
    return runner.system.with_only(nonbonded, Pairs()), box


def _pressure_tensor(force: Any, context: Context, kinetic: bool) -> Floats:
    """(3, 3) in bar. In OpenMM's virial, molecules move with the means of their positions."""
    runner = context.runner
    rigid = runner.contents.forces[_index(force, context)].getScaleMoleculesAsRigid()
    simulation = runner.integrated().simulation
    molecules, masses = simulation.system.molecules, simulation.system.masses
    positions, velocities = simulation.positions, runner.present_velocities()
    points = molecule_means(molecules, positions) if rigid else positions
    engine = simulation.engine
    arms = points - positions + as_numpy(engine.molecules.unstrained(engine.snapshot))
    total = as_numpy(engine.measured().state.virial()) + arms.T @ simulation.forces()
    if kinetic:
        velocities = molecule_means(molecules, velocities, masses + 1e-30) if rigid else velocities
        total += (masses[:, None] * velocities).T @ velocities
    return np.asarray(total / (BAR * volume_of(runner.present_box())))
