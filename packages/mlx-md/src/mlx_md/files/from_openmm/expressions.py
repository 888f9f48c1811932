"""OpenMM's custom forces on listed atoms, and its collective variables, as our descriptions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import terms
from ...expressions import TabulatedFunction
from ...forces.expression import listed
from ...forces.expression.centroids import CustomCentroidBondForce
from ...forces.expression.collective import CustomCVForce
from ...forces.expression.hbonds import CustomHbondForce
from ...forces.expression.rmsd import RGForce, RMSDForce
from ...model.arrays import Floats, Indices
from .reading import global_parameters, plain, read_terms, tabulated_functions

# What each class calls its terms, and how many atoms each has.
LISTED = {
    "CustomBondForce": ("Bond", 2),
    "CustomAngleForce": ("Angle", 3),
    "CustomTorsionForce": ("Torsion", 4),
    "CustomExternalForce": ("Particle", 1),
    "CustomCompoundBondForce": ("Bond", 0),
}


def read_listed(force: Any, name: str) -> listed.ListedForce:
    kind = type(force).__name__
    noun, width = LISTED[kind]
    atoms, columns = _terms(force, noun, width or force.getNumParticlesPerBond())
    periodic = width != 1 and force.usesPeriodicBoundaryConditions()
    description: listed.ListedForce = getattr(listed, kind)(
        atoms=atoms, per_term=columns, periodic=periodic, **_common(force, name)
    )
    return description


def read_centroids(force: Any, name: str) -> CustomCentroidBondForce:
    bonds, columns = _terms(force, "Bond", force.getNumGroupsPerBond())
    groups = [*map(force.getGroupParameters, range(force.getNumGroups()))]
    return CustomCentroidBondForce(
        groups=[np.array(atoms, np.int64) for atoms, _ in groups],
        weights=[weights or None for _, weights in groups],
        bonds=bonds,
        per_term=columns,
        periodic=force.usesPeriodicBoundaryConditions(),
        **_common(force, name),
    )


def read_hbonds(force: Any, name: str) -> CustomHbondForce:
    (donors, per_donor), (acceptors, per_acceptor) = (
        _terms(force, n, 3) for n in ("Donor", "Acceptor")
    )
    has_cutoff = force.getNonbondedMethod() != force.NoCutoff
    return CustomHbondForce(
        donors=_without_absent(donors),
        acceptors=_without_absent(acceptors),
        per_donor=per_donor,
        per_acceptor=per_acceptor,
        exclusions=read_terms(force.getExclusionParticles, force.getNumExclusions(), 2, 0)[0],
        cutoff=plain(force.getCutoffDistance()) if has_cutoff else None,
        periodic=force.usesPeriodicBoundaryConditions(),
        **_common(force, name),
    )


def read_rmsd(force: Any, name: str) -> RMSDForce:
    reference = np.array(plain(force.getReferencePositions()))
    return RMSDForce(reference, force.getParticles() or None, name=name)


def read_gyration(force: Any, name: str) -> RGForce:
    return RGForce(force.getParticles() or None, name=name)


def read_variables(force: Any, name: str, read: Callable[[Any, str], Any]) -> CustomCVForce:
    """`read` makes the description of a variable."""
    names = map(force.getCollectiveVariableName, range(force.getNumCollectiveVariables()))
    variables = {own: read(force.getCollectiveVariable(k), own) for k, own in enumerate(names)}
    return CustomCVForce(variables=variables, **_common(force, name))


def as_expression(table: terms.Table, name: str, periodic: bool) -> listed.ListedForce:
    """The terms of one of OpenMM's fixed bonded forces, as a force of their own."""
    kind: type[listed.ListedForce] = listed.CustomTorsionForce
    columns: dict[str, Any]
    functions = {}
    match table:
        case terms.Bonds():
            kind, text = listed.CustomBondForce, "k/2*(r-length)^2"
            columns = {"length": table.length, "k": table.k}
        case terms.Angles():
            kind, text = listed.CustomAngleForce, "k/2*(theta-angle)^2"
            columns = {"angle": table.angle, "k": table.k}
        case terms.PeriodicTorsions():
            text = "k*(1+cos(periodicity*theta-phase))"
            columns = {"periodicity": table.periodicity, "phase": table.phase, "k": table.k}
        case terms.RyckaertBellemansTorsions():
            text = "c0+x*(c1+x*(c2+x*(c3+x*(c4+x*c5)))); x=-cos(theta)"
            columns = {f"c{n}": column for n, column in enumerate(table.coefficients.T)}
        case _:
            assert isinstance(table, terms.Cmaps)
            kind, columns = listed.CustomCompoundBondForce, {"map": table.map}
            maps = range(len(table.energies))
            text = "+".join(["0", *(f"select(map-{k}, 0, map{k}(phi, psi))" for k in maps)])
            text += "; phi=dihedral(p1,p2,p3,p4); psi=dihedral(p5,p6,p7,p8)"
            for k, grid in enumerate(table.energies):
                closed = np.pad(grid, (0, 1), "wrap")
                functions[f"map{k}"] = TabulatedFunction(closed, [(0, math.tau)] * 2, periodic=True)
    return kind(text, table.atoms, columns, functions=functions, periodic=periodic, name=name)


def _common(force: Any, name: str) -> dict[str, Any]:
    return {
        "expression": force.getEnergyFunction(),
        "parameters": global_parameters(force),
        "functions": tabulated_functions(force),
        "name": name,
    }


def _terms(force: Any, noun: str, width: int) -> tuple[Indices, dict[str, Floats]]:
    """The atoms and the named values that such methods as getBondParameters give."""
    count = getattr(force, f"getNumPer{noun}Parameters")()
    names = [*map(getattr(force, f"getPer{noun}ParameterName"), range(count))]
    get, total = getattr(force, f"get{noun}Parameters"), getattr(force, f"getNum{noun}s")()
    atoms, values = read_terms(get, total, width, count)
    return atoms, dict(zip(names, values, strict=True))


def _without_absent(atoms: Indices) -> Indices:
    """OpenMM gives -1 for an atom that the expression does not read."""
    width = 1 + np.flatnonzero((atoms >= 0).any(axis=0)).max(initial=0) if len(atoms) else 3
    return np.where(atoms < 0, atoms[:, :1], atoms)[:, :width]
