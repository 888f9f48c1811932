"""Forces that are written as expressions, stated to OpenMM."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import openmm

from ...expressions import TabulatedFunction
from ...forces.expression.centroids import CustomCentroidBondForce
from ...forces.expression.collective import CustomCVForce
from ...forces.expression.description import ExpressionForce
from ...forces.expression.hbonds import CustomHbondForce
from ...forces.expression.listed import ListedForce
from ...forces.expression.rmsd import RGForce, RMSDForce, members_of
from ...system import System
from ..from_openmm.expressions import LISTED

# By the number of atoms that a class has: its variables, in the terms of a compound force.
_MEANINGS = {
    0: "",
    1: "; x=x1; y=y1; z=z1",
    2: "; r=distance(p1,p2)",
    3: "; theta=angle(p1,p2,p3)",
    4: "; theta=dihedral(p1,p2,p3,p4)",
}


def stated_function(function: TabulatedFunction) -> Any:
    values, axes = function.values.ravel(order="F").tolist(), function.values.ndim
    sizes = function.values.shape if axes > 1 else ()
    if function.limits is None:
        return getattr(openmm, f"Discrete{axes}DFunction")(*sizes, values)
    kind = getattr(openmm, f"Continuous{axes}DFunction")
    return kind(*sizes, values, *np.ravel(function.limits).tolist(), function.periodic)


def write_listed(description: ListedForce, system: System) -> list[Any]:
    ours = description.resolved(system)
    kind, text, periodic = type(ours).__name__, ours.expression, ours.periodic
    noun, width = LISTED[kind]
    if width and not ours.functions:
        force = getattr(openmm, kind)(text)
        _add_terms(force, noun, ours.atoms.tolist(), ours.per_term)
    else:  # of these, only OpenMM's compound force has tabulated functions
        periodic |= width == 1 and "periodicdistance(" in text
        text = text.replace("periodicdistance(", "pointdistance(") if width == 1 else text
        force = openmm.CustomCompoundBondForce(ours.atoms.shape[1], text + _MEANINGS[width])
        _add_terms(force, "Bond", ours.atoms[:, None].tolist(), ours.per_term)
    if periodic:
        force.setUsesPeriodicBoundaryConditions(True)
    return [_with_names(force, ours)]


def write_centroids(description: CustomCentroidBondForce, system: System) -> list[Any]:
    ours = description.resolved(system)
    force = openmm.CustomCentroidBondForce(ours.bonds.shape[1], ours.expression)
    for atoms, weights in zip(ours.groups, ours.weights, strict=True):
        force.addGroup(atoms.tolist(), weights.tolist())
    _add_terms(force, "Bond", ours.bonds[:, None].tolist(), ours.per_term)
    force.setUsesPeriodicBoundaryConditions(ours.periodic)
    return [_with_names(force, ours)]


def write_hbonds(description: CustomHbondForce, system: System) -> list[Any]:
    ours = description.resolved(system)
    force = openmm.CustomHbondForce(ours.expression)
    sides = ("Donor", ours.donors, ours.per_donor), ("Acceptor", ours.acceptors, ours.per_acceptor)
    for noun, atoms, columns in sides:
        three = np.pad(atoms, [(0, 0), (0, 3 - atoms.shape[1])], constant_values=-1)
        _add_terms(force, noun, three.tolist(), columns)
    for pair in np.unique(ours.exclusions, axis=0).tolist():
        force.addExclusion(*pair)
    if ours.cutoff:
        force.setCutoffDistance(ours.cutoff)
        force.setNonbondedMethod(force.CutoffPeriodic if ours.periodic else force.CutoffNonPeriodic)
    return [_with_names(force, ours)]


def write_deviation(description: RMSDForce | RGForce, system: System) -> list[Any]:
    atoms = members_of(description, system).tolist()
    if isinstance(description, RMSDForce):
        force = openmm.RMSDForce(description.reference, atoms)
    else:
        force = openmm.RGForce(atoms)
    force.setName(description.name)
    return [force]


def write_variables(
    description: CustomCVForce, system: System, write: Callable[[Any, System], list[Any]]
) -> list[Any]:
    """`write` gives OpenMM's forces for a variable. If one has none, neither has the whole."""
    force = openmm.CustomCVForce(description.expression)
    for name, variable in description.variables.items():
        if len(stated := write(variable, system)) != 1:
            return []
        force.addCollectiveVariable(name, *stated)
    return [_with_names(force, description)]


def _add_terms(force: Any, noun: str, rows: list[Any], columns: Mapping[str, Any]) -> None:
    for name in columns:
        getattr(force, f"addPer{noun}Parameter")(name)
    for k, atoms in enumerate(rows):
        getattr(force, f"add{noun}")(*atoms, [float(column[k]) for column in columns.values()])


def _with_names(force: Any, description: ExpressionForce) -> Any:
    force.setName(description.name)
    for name, value in description.parameters.items():
        force.addGlobalParameter(name, value)
    for name, function in description.functions.items():
        force.addTabulatedFunction(name, stated_function(function))
    return force
