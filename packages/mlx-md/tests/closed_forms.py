"""The rarer bonded forms and the geometry of restraints, in float64 and from their formulas."""

import dataclasses

import numpy as np
from numpy.linalg import norm
from numpy.polynomial.polynomial import polyval

from mlx_md import terms


def theta(a, b, c):
    return np.arccos((a - b) @ (c - b) / norm(a - b) / norm(c - b))


def phi(a, b, c, d):
    """By the projections of the outer bonds on the plane that is normal to the inner one."""
    axis = (c - b) / norm(c - b)
    first, last = (arm - arm @ axis * axis for arm in (a - b, d - c))
    return np.arctan2(np.cross(axis, first) @ last, first @ last)


def flat_bottom(r, lower, upper, linear_from, k):
    if r < lower:
        return k / 2 * (r - lower) ** 2
    if r < linear_from:
        return k / 2 * max(r - upper, 0) ** 2
    return k / 2 * (linear_from - upper) * (2 * r - linear_from - upper)


def _restricted(x, angle, k):
    return k / 2 * (np.cos(x) - np.cos(angle)) ** 2 / np.sin(x) ** 2


# From the positions of a term's atoms, and then its parameters.
ENERGIES = {
    terms.QuarticBonds: lambda a, b, r0, k: k / 4 * (norm(a - b) ** 2 - r0**2) ** 2,
    terms.MorseBonds: lambda a, b, r0, d, beta: d * np.expm1(-beta * (norm(a - b) - r0)) ** 2,
    terms.CubicBonds: lambda a, b, r0, k, c: polyval(norm(a - b) - r0, [0, 0, k, k * c]),
    terms.FeneBonds: lambda a, b, r0, k: -k / 2 * r0**2 * np.log1p(-((norm(a - b) / r0) ** 2)),
    terms.FlatBottomedBonds: lambda a, b, *values: flat_bottom(norm(a - b), *values),
    terms.CosineAngles: lambda a, b, c, t, k: k / 2 * (np.cos(theta(a, b, c)) - np.cos(t)) ** 2,
    terms.RestrictedAngles: lambda a, b, c, t, k: _restricted(theta(a, b, c), t, k),
    terms.QuarticAngles: lambda a, b, c, t, series: polyval(theta(a, b, c) - t, series),
    terms.LinearAngles: lambda a, b, c, w, k: k / 2 * norm(b - w * a - (1 - w) * c) ** 2,
    terms.BondBondTerms: lambda a, b, c, r1, r2, k: k * (norm(a - b) - r1) * (norm(c - b) - r2),
    terms.BondAngleTerms: lambda a, b, c, r1, r2, r3, k: (
        k * (norm(a - c) - r3) * (norm(a - b) - r1 + norm(c - b) - r2)
    ),
    terms.RestrictedTorsions: lambda a, b, c, d, t, k: _restricted(phi(a, b, c, d), t, k),
    terms.BendingTorsions: lambda a, b, c, d, series: (
        (np.sin(theta(a, b, c)) * np.sin(theta(b, c, d))) ** 3
        * polyval(np.cos(phi(a, b, c, d)), series)
    ),
}


def minus_gradient(energy, x, step=1e-6):
    """By central differences."""
    shifts = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([energy(x - dx) - energy(x + dx) for dx in shifts], x.shape) / (2 * step)


def energy_and_forces(table, positions):
    total, forces = 0.0, np.zeros_like(positions)
    columns = (getattr(table, field.name) for field in dataclasses.fields(table))
    for atoms, *values in zip(*columns, strict=True):

        def energy(x, values=values):
            return ENERGIES[type(table)](*x, *values)

        total += energy(positions[atoms])
        np.add.at(forces, atoms, minus_gradient(energy, positions[atoms]))
    return total, forces
