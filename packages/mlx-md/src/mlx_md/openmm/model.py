"""What a context holds of an OpenMM System, and how its force groups map to ours."""

import functools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import openmm

from ..files.from_openmm import translate
from ..files.from_openmm.further import READERS, Readers, Refusals
from ..files.from_openmm.reading import (
    global_parameters,
    plain,
    refusal,
    variables_of,
    with_variables,
)
from ..model.arrays import Indices
from ..system import find_molecules
from . import barostats
from .integrators import Host
from .open_nonbonded import as_custom_forces
from .python_force import PythonForce, copied

# They act on the state, and have no energy.
CONTROLS = (*barostats.KINDS, openmm.AndersenThermostat, openmm.CMMotionRemover)
EACH_GROUP = frozenset(1 << group for group in range(32))


class Contents:
    """A System as it was when it was read. As in OpenMM, later changes to it do not count.

    Attributes:
        forces: Copies, in the System's order.
        parameters: The default of each global one.
        of_controls: The names of those that a barostat or a thermostat reads.
        readers: Of each class of force. A PythonForce's tells its function of the `host`.
    """

    def __init__(self, system: Any, host: Host) -> None:
        if not isinstance(system, openmm.System):
            raise ValueError(f"expected an openmm.System, not {type(system).__name__}")
        self.source, originals = system, system.getForces()
        self._addresses = [int(force.this) for force in originals]
        self.forces = [copy_of(force) for force in originals]
        self.masses = [plain(system.getParticleMass(k)) for k in range(system.getNumParticles())]
        self.constraints = [*map(system.getConstraintParameters, range(system.getNumConstraints()))]
        self.box = system.getDefaultPeriodicBoxVectors()
        self.periodic = any(force.usesPeriodicBoundaryConditions() for force in self.forces)
        self.parameters: dict[str, float] = {}
        for name, value in (item for force in self.forces for item in _defaults(force)):
            if self.parameters.setdefault(name, value) != value:
                raise openmm.OpenMMException(
                    f"Two Forces define different default values for the parameter '{name}'"
                )
        controls = (self.forces[index] for index in self.indices(CONTROLS))
        self.of_controls = [name for force in controls for name, _ in _defaults(force)]
        of_python = functools.partial(PythonForce.of, parameters=self.parameters, host=host)
        self.readers: Readers = {**READERS, "PythonForce": of_python}

    def index_of(self, force: Any) -> int:
        """Of one of the script's own forces."""
        if int(force.this) not in self._addresses:
            raise openmm.OpenMMException(f"This {type(force).__name__} is not in the Context")
        return self._addresses.index(int(force.this))

    def live(self, index: int) -> Any:
        """The script's own force, or our copy if it has been removed from the System."""
        kind, address = type(self.forces[index]), self._addresses[index]
        own = (f for f in self.source.getForces() if int(f.this) == address)
        return next((force for force in own if isinstance(force, kind)), self.forces[index])

    def is_open_nonbonded(self, index: int) -> bool:
        """Whether it is a NonbondedForce that ignores the box which another force has."""
        force = self.forces[index]
        is_nonbonded = isinstance(force, openmm.NonbondedForce)
        return is_nonbonded and self.periodic and not force.usesPeriodicBoundaryConditions()

    def indices(self, kinds: Any) -> list[int]:
        return [index for index, force in enumerate(self.forces) if isinstance(force, kinds)]


class Model:
    """Our system for some `Contents`.

    Forces of fixed form share our kernels, unless one of the `masks` of force groups tells them
    apart, or their indices are among `apart`. Only the forces in the groups `within` are taken.

    Attributes:
        system: Ours.
        names: By index, our name for each force that is a group of its own. Where one has become
            two, the second is under `~index`.
    """

    def __init__(
        self,
        contents: Contents,
        masks: Collection[int],
        apart: Collection[int] = (),
        within: int = -1,
    ) -> None:
        self.contents, forces = contents, contents.forces
        acting = [
            index
            for index, force in enumerate(forces)
            if not isinstance(force, CONTROLS) and _bits(force) & within
        ]
        nonbonded = [k for k in contents.indices(openmm.NonbondedForce) if k in acting]
        first = next((1 << forces[k].getForceGroup() for k in (*nonbonded, *acting)), 0)
        apart = {*apart, *(k for k in acting if _differ(first, _bit(forces[k]), masks))}
        apart |= set(filter(contents.is_open_nonbonded, acting))

        refusals, given = Refusals(), {}
        for index in acting:
            force = forces[index]
            with refusals.gathering():
                if contents.is_open_nonbonded(index):
                    given[index], given[~index] = as_custom_forces(force)
                elif index in nonbonded and index in apart:
                    given[index] = _as_variable(force, masks)
                else:
                    given[index] = force
        given |= {k: forces[k] for k in contents.indices(openmm.CMMotionRemover)}
        with refusals.gathering():
            places = [place for place, index in enumerate(given) if max(index, ~index) in apart]
            view = _View(contents, [*given.values()])
            self.system, names = translate(view, apart=places, readers=contents.readers)
        refusals.raise_any()
        self.names = {index: name for index, name in zip(given, names, strict=True) if name}

        self._own = {name: _bit(forces[max(index, ~index)]) for index, name in self.names.items()}
        shared = [index for index in acting if index not in self.names]
        self._shared = sum({_bit(forces[index]) for index in shared})
        for number, index in enumerate((k for k in nonbonded if k in shared), 1):
            self._own["mesh" + f"_{number}" * (number > 1)] = _reciprocal_bit(forces[index])

    @functools.cached_property
    def molecules(self) -> Indices:
        """(atoms,) each atom's molecule, as it is reported and wrapped into the box.

        As in OpenMM, a bias joins the molecules that it acts between. It may not be periodic, and
        must have the same energy in a run that goes on from wrapped positions.
        """
        own = self.system.molecules
        firsts = np.unique(own, return_index=True)[1][own]
        biases = (self.contents.forces[index] for index in self.names if index >= 0)
        joined = [_joined(force) for bias in biases for force in with_variables(bias)]
        return find_molecules(len(own), [np.c_[firsts, np.arange(len(own))], *joined])

    def tells_apart(self, mask: int) -> bool:
        """Whether some of our groups are exactly the forces in this mask."""
        return self._shared & mask in (0, self._shared)

    def groups(self, mask: int, among: Iterable[str]) -> tuple[str, ...]:
        """Those of our groups that are in a mask which it `tells_apart`."""
        return tuple(name for name in among if self._own.get(name, self._shared) & mask)


class _View(openmm.System):  # type: ignore[misc]
    """Some forces of some contents, as `translate` reads a System."""

    def __init__(self, contents: Contents, forces: list[Any]) -> None:
        self.getForces = forces.copy
        self.getNumParticles = contents.masses.__len__
        self.getParticleMass = contents.masses.__getitem__
        self.getNumConstraints = contents.constraints.__len__
        self.getConstraintParameters = contents.constraints.__getitem__
        self.getDefaultPeriodicBoxVectors = lambda: contents.box
        self.usesPeriodicBoundaryConditions = lambda: contents.periodic
        self.isVirtualSite = contents.source.isVirtualSite
        self.getVirtualSite = contents.source.getVirtualSite


def copy_of(force: Any) -> Any:
    """Of OpenMM's own class, also for a script's subclass of it."""
    if isinstance(force, openmm.PythonForce):
        return copied(force)
    if any(isinstance(each, openmm.PythonForce) for each in with_variables(force)):
        return rebuilt(force, variables_of(force))
    return openmm.XmlSerializer.clone(force)


def rebuilt(old: Any, variables: list[Any]) -> Any:
    """A CustomCVForce like this one. OpenMM has no way to replace a variable."""
    new = openmm.CustomCVForce(old.getEnergyFunction())
    new.setName(old.getName())
    new.setForceGroup(old.getForceGroup())
    for k, variable in enumerate(variables):
        new.addCollectiveVariable(old.getCollectiveVariableName(k), copy_of(variable))
    for name, value in global_parameters(old).items():
        new.addGlobalParameter(name, value)
    for k in range(old.getNumEnergyParameterDerivatives()):
        new.addEnergyParameterDerivative(old.getEnergyParameterDerivativeName(k))
    for k in range(old.getNumTabulatedFunctions()):
        table = openmm.XmlSerializer.clone(old.getTabulatedFunction(k))
        new.addTabulatedFunction(old.getTabulatedFunctionName(k), table)
    return new


def asked_derivatives(outer: Any) -> set[str]:
    return {
        force.getEnergyParameterDerivativeName(k)
        for force in with_variables(outer)
        for k in range(getattr(force, "getNumEnergyParameterDerivatives", int)())
    }


def _defaults(outer: Any) -> Iterator[tuple[str, float]]:
    for force in with_variables(outer):
        if isinstance(force, barostats.KINDS):
            yield from barostats.default_parameters(force).items()
        elif isinstance(force, openmm.AndersenThermostat):
            yield force.Temperature(), plain(force.getDefaultTemperature())
            yield force.CollisionFrequency(), plain(force.getDefaultCollisionFrequency())
        elif isinstance(force, openmm.PythonForce):
            yield from dict(force.getGlobalParameters()).items()
        elif hasattr(force, "getNumGlobalParameters"):
            yield from global_parameters(force).items()


def _joined(force: Any) -> Indices:
    """(pairs, 2) the atoms that its bonds join."""
    pairs: list[Any] = []
    if isinstance(force, openmm.HarmonicBondForce | openmm.CustomBondForce):
        pairs = [force.getBondParameters(k)[:2] for k in range(force.getNumBonds())]
    elif isinstance(force, openmm.CustomCentroidBondForce) and force.getNumGroupsPerBond() > 1:
        bonds = [force.getBondParameters(k)[0] for k in range(force.getNumBonds())]
        groups = {group: force.getGroupParameters(group)[0] for group in set().union(*bonds)}
        pairs = [(atoms[0], atom) for atoms in groups.values() for atom in atoms]
        pairs += [(groups[bond[0]][0], groups[group][0]) for bond in bonds for group in bond]
    return np.array(pairs, np.int32).reshape(-1, 2)


def _as_variable(nonbonded: Any, masks: Collection[int]) -> Any:
    """A further NonbondedForce as one group of ours."""
    if _differ(_bit(nonbonded), _reciprocal_bit(nonbonded), masks):
        raise refusal(nonbonded, "in two force groups, unless the first NonbondedForce shares one")
    force = openmm.CustomCVForce("nonbonded")
    force.addCollectiveVariable("nonbonded", copy_of(nonbonded))
    return force


def _bit(force: Any) -> int:
    return 1 << int(force.getForceGroup())


def _reciprocal_bit(force: Any) -> int:
    group = force.getReciprocalSpaceForceGroup() if isinstance(force, openmm.NonbondedForce) else -1
    return _bit(force) if group < 0 else 1 << group


def _bits(force: Any) -> int:
    return _bit(force) | _reciprocal_bit(force)


def _differ(first: int, second: int, masks: Iterable[int]) -> bool:
    return any(bool(mask & first) != bool(mask & second) for mask in masks)
