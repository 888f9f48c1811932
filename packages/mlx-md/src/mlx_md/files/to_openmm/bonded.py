"""A system's bonded terms as OpenMM forces. The 1-4 pairs go with the nonbonded terms."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import openmm

from ... import terms
from ...system import System

_WRAPPED = f"k*min(dtheta,2*pi-dtheta)^2;dtheta=abs(theta-theta0);pi={math.pi!r}"
_R, _THETA, _PHI = "r=distance(p1,p2)", "t=angle(p1,p2,p3)", "t=dihedral(p1,p2,p3,p4)"
_ARMS = "first=distance(p1,p2)-first_length;second=distance(p2,p3)-second_length"
_RESTRICTED = "k/2*(cos(t)-cos(t0))^2/sin(t)^2"
_QUARTIC = "c0+x*(c1+x*(c2+x*(c3+x*c4)))"
_OFF_LINE = "+".join(f"({q}2-weight*{q}1-(1-weight)*{q}3)^2" for q in "xyz")

# For each rarer form: its energy term, the names of its columns, and its energy.
_FORMS: dict[type[terms.Table], tuple[str, str, str]] = {
    terms.QuarticBonds: ("bonds", "r0 k", f"k/4*(r^2-r0^2)^2;{_R}"),
    terms.MorseBonds: ("bonds", "r0 depth beta", f"depth*(1-exp(beta*(r0-r)))^2;{_R}"),
    terms.CubicBonds: ("bonds", "r0 k cubic", f"k*(r-r0)^2*(1+cubic*(r-r0));{_R}"),
    terms.FeneBonds: ("bonds", "r0 k", f"-k/2*r0^2*log(1-(r/r0)^2);{_R}"),
    terms.FlatBottomedBonds: (
        "bonds",
        "r0 r1 r2 k",
        f"k/2*(min(r-r0,0)^2+max(r-r1,0)^2-max(r-r2,0)^2);{_R}",
    ),
    terms.CosineAngles: ("angles", "t0 k", f"k/2*(cos(t)-cos(t0))^2;{_THETA}"),
    terms.RestrictedAngles: ("angles", "t0 k", f"{_RESTRICTED};{_THETA}"),
    terms.QuarticAngles: ("angles", "t0 c0 c1 c2 c3 c4", f"{_QUARTIC};x=t-t0;{_THETA}"),
    terms.LinearAngles: ("angles", "weight k", f"k/2*({_OFF_LINE})"),
    terms.BondBondTerms: ("angles", "first_length second_length k", f"k*first*second;{_ARMS}"),
    terms.BondAngleTerms: (
        "angles",
        "first_length second_length span k",
        f"k*(distance(p1,p3)-span)*(first+second);{_ARMS}",
    ),
    terms.RestrictedTorsions: ("torsions", "t0 k", f"{_RESTRICTED};{_PHI}"),
    terms.BendingTorsions: (
        "torsions",
        "c0 c1 c2 c3 c4",
        f"(sin(angle(p1,p2,p3))*sin(angle(p2,p3,p4)))^3*({_QUARTIC});x=cos(t);{_PHI}",
    ),
}


def bonded_forces(system: System) -> dict[str, list[Any]]:
    """By the energy term that they make up, which is also each one's name."""
    forces: dict[str, list[Any]] = {}
    for periodic, tables in (False, system.tables.values()), (True, system.periodic_terms):
        for table in filter(len, tables):
            for name, force in _forces_of(table):
                force.setName(name)
                force.setUsesPeriodicBoundaryConditions(periodic)
                forces.setdefault(name, []).append(force)
    return forces


def _forces_of(table: terms.Table) -> Iterator[tuple[str, Any]]:
    """OpenMM's own classes where it has them, in the forms that `from_openmm` reads."""
    match table:
        case terms.Bonds():
            yield "bonds", _filled(openmm.HarmonicBondForce(), "addBond", table)
        case terms.Angles():
            yield "angles", _filled(openmm.HarmonicAngleForce(), "addAngle", table)
        case terms.PeriodicTorsions():
            # OpenMM takes no periodicity of zero. That constant is two terms whose cosines cancel.
            flat = table.periodicity == 0
            k = np.where(flat, table.k * (1 + np.cos(table.phase)) / 2, table.k)
            n = np.maximum(table.periodicity, 1)
            halves = [
                terms.PeriodicTorsions(table.atoms, n, table.phase, k),
                terms.PeriodicTorsions(
                    *(c[flat] for c in (table.atoms, n, table.phase + np.pi, k))
                ),
            ]
            both = terms.PeriodicTorsions.joined(halves)
            yield "torsions", _filled(openmm.PeriodicTorsionForce(), "addTorsion", both)
        case terms.RyckaertBellemansTorsions():
            yield "torsions", _filled(openmm.RBTorsionForce(), "addTorsion", table)
        case terms.Impropers():
            for wraps in np.unique(table.wraps):
                yield "impropers", _impropers(table, wraps)
        case terms.Cmaps():
            force = openmm.CMAPTorsionForce()
            for grid in table.energies:
                force.addMap(len(grid), grid.ravel(order="F").tolist())
            for row in np.c_[table.map, table.atoms].tolist():
                force.addTorsion(*row)
            yield "cmap", force
        case _ if type(table) in _FORMS:
            name, columns, energy = _FORMS[type(table)]
            force = openmm.CustomCompoundBondForce(table.atoms.shape[1], energy)
            for column in columns.split():
                force.addPerBondParameter(column)
            for atoms, *values in _rows(table):
                force.addBond(atoms, values)
            yield name, force


def _impropers(table: terms.Impropers, wraps: int) -> Any:
    force = openmm.CustomTorsionForce(_WRAPPED if wraps else "k*(theta-theta0)^2")
    force.addPerTorsionParameter("theta0")
    force.addPerTorsionParameter("k")
    for atoms, angle, k, own in _rows(table):
        if own == wraps:
            force.addTorsion(*atoms, [math.remainder(angle, math.tau) if wraps else angle, k])
    return force


def _filled(force: Any, method: str, table: terms.Table) -> Any:
    for atoms, *values in _rows(table):
        getattr(force, method)(*atoms, *values)
    return force


def _rows(table: terms.Table) -> Iterator[tuple[Any, ...]]:
    """For each term a list of its atoms, and then each of its parameters."""
    values = (getattr(table, field.name) for field in dataclasses.fields(table)[1:])
    columns = (column.tolist() for value in values for column in np.atleast_2d(value.T))
    return zip(table.atoms.tolist(), *columns, strict=True)
