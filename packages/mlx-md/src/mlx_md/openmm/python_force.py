"""OpenMM's PythonForce, as a force on the host."""

import operator
import pickle
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any
from xml.etree import ElementTree

import numpy as np
import openmm
from openmm import unit

from ..files.from_openmm.reading import refusal
from ..forces.host import contribution, positions_and_box
from ..forces.interface import Configuration, Contribution, Force, Setup, Wanted
from ..forces.transfer import as_numpy
from ..model.arrays import Floats
from .integrators import Host
from .quantities import in_unit, unrounded
from .state import State

STRAIN = 1e-5  # for the virial, by central differences


class Remembered:
    """A PythonForce's function. OpenMM gives one back only pickled, which a closure cannot be."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __call__(self, state: Any) -> Any:
        return self.function(state)

    def __reduce__(self) -> tuple[Any, ...]:
        """As the function alone, so that a saved system opens without mlx-md."""
        return operator.getitem, ([self.function], 0)


# By the address of the force, which keeps its function alive.
FUNCTIONS: "weakref.WeakValueDictionary[int, Remembered]" = weakref.WeakValueDictionary()


def copied(force: Any) -> Any:
    """With the same function, which OpenMM's own copy would pickle."""
    twin = openmm.PythonForce(_function_of(force), dict(force.getGlobalParameters()))
    twin.setParticles(force.getParticles())
    twin.setUsesPeriodicBoundaryConditions(force.usesPeriodicBoundaryConditions())
    twin.setForceGroup(force.getForceGroup())
    return twin


def _function_of(force: Any) -> Any:
    if (remembered := FUNCTIONS.get(int(force.this))) is not None:
        return remembered.function
    try:
        saved = ElementTree.fromstring(openmm.XmlSerializer.serialize(force))
    except openmm.OpenMMException:
        reason = "if its function cannot be pickled: import mlx_md.openmm before making it"
        raise refusal(force, reason) from None
    return pickle.loads(bytes.fromhex(saved.attrib["function"]))


@dataclass(frozen=True, eq=False)
class PythonForce:
    function: Callable[[Any], Any]
    parameters: dict[str, float]  # all of the context's, as the function may read any
    atoms: tuple[int, ...]  # or none for all
    periodic: bool
    name: str
    host: Host  # of whose time and parameters the function is told

    @classmethod
    def of(cls, force: Any, name: str, parameters: dict[str, float], host: Host) -> "PythonForce":
        atoms, periodic = tuple(force.getParticles()), force.usesPeriodicBoundaryConditions()
        return cls(_function_of(force), parameters, atoms, periodic, name, host)

    def build(self, setup: Setup) -> Force:
        for atom in self.atoms:
            if not 0 <= atom < setup.system.atoms:
                raise ValueError(f"'{self.name}' names the particle {atom}, which does not exist")
        return _OnHost(self)


class _OnHost(Force):
    on_host = sees_images = True

    def __init__(self, description: PythonForce) -> None:
        self._description, self.name = description, description.name
        self.parameters = MappingProxyType(description.parameters)

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        of_all, box = positions_and_box(at)
        atoms = list(self._description.atoms) or np.arange(len(of_all))
        positions = of_all[atoms]
        host = self._description.host
        values = {k: unrounded(as_numpy(v), host.parameters[k]) for k, v in at.parameters.items()}

        def computed(strain: Floats) -> tuple[float, Floats]:
            vectors = {"Positions": positions + positions @ strain}
            state = State(*host.clock, box + box @ strain, vectors, None, values)
            energy, forces = self._description.function(state)
            forces = np.asarray(in_unit(forces, unit.kilojoule_per_mole / unit.nanometer))
            if forces.shape != positions.shape:
                raise ValueError(
                    f"the forces of '{self.name}' have shape {forces.shape}, not {positions.shape}"
                )
            return float(in_unit(energy, unit.kilojoule_per_mole)), forces

        energy, own = computed(np.zeros((3, 3)))
        forces, virial = np.zeros_like(of_all), positions.T @ own
        np.add.at(forces, atoms, own)
        if wanted.virial and self._description.periodic:
            strains = STRAIN * np.eye(9).reshape(9, 3, 3)
            changes = [computed(-strain)[0] - computed(strain)[0] for strain in strains]
            virial = np.reshape(changes, (3, 3)) / (2 * STRAIN)
        slopes = dict.fromkeys(wanted.derivatives, 0.0)  # it gives none, so in OpenMM it adds none
        return contribution(forces, energy, virial)._replace(derivatives=slopes)
