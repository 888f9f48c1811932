"""The long-range dispersion correction, or tail correction, to the Lennard-Jones energy.

It is the energy that the cutoff and its modifier leave out, for a uniform fluid:
Shirts, Mobley, Chodera and Pande, J. Phys. Chem. B 111, 13052 (2007).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .model.arrays import Indices
from .model.lennard_jones import (
    LennardJones,
    TabulatedLennardJones,
    mesh_coefficients,
    own_coefficients,
)
from .model.modifiers import Modifier

__all__ = ["dispersion_coefficient"]

FORMULAS = ("openmm", "gromacs")
# Gauss-Legendre points over the switching range: converged in float64 for a switch that starts
# beyond a tenth of the cutoff.
QUADRATURE_POINTS = 48


class Tail(NamedTuple):
    """The correction is `coefficient` / volume + `constant`, in kJ/mol and nm."""

    coefficient: float
    constant: float


def dispersion_coefficient(
    lennard_jones: LennardJones, cutoff: float, switch: float | None
) -> float:
    """The dispersion correction times the volume, for a plain cutoff or the potential switch.

    As in OpenMM, the Lennard-Jones coefficients of N atoms are averaged over the N (N + 1) / 2
    pairs with i <= j, excluded pairs among them. `mlx_md.system.Nonbonded` computes this itself,
    and for any modifier, when it is given `dispersion=True`.

    Args:
        lennard_jones: The parameters of all atoms.
        cutoff: In nm.
        switch: The distance in nm from which the energy is switched off, or None for no switch.

    Returns:
        The coefficient in kJ/mol nm³. Divided by the box's volume, it is the energy to add.
    """
    return tail_of(lennard_jones, Modifier.of(None, switch, cutoff)).coefficient


def c4_coefficient(lj: LennardJones, cutoff: float, switch: float | None) -> float:
    """What OpenMM adds to `dispersion_coefficient` for 12-6-4 ions. AMBER adds nothing."""
    if not isinstance(lj, TabulatedLennardJones) or lj.c4 is None:
        return 0.0
    integral = _sum_over_pairs(lj, 4) * _omitted_integral(4, Modifier.of(None, switch, cutoff))
    return -4 * math.pi * len(lj) / (len(lj) + 1) * integral


def tail_of(
    lj: LennardJones, modifier: Modifier, lj_pme: bool = False, exclusions: Indices | None = None
) -> Tail:
    """What the cutoff and its modifier take from the energy of a uniform fluid.

    With `lj_pme`, what the mesh does not put back. With `exclusions`, by GROMACS's formula: it
    has no repulsion, and averages over the pairs with i < j that are not excluded.
    """
    atoms, on_mesh = len(lj), mesh_coefficients(lj) * lj_pme
    c12 = _sum_over_pairs(lj, 12)
    c6 = _sum_over_pairs(lj, 6) - float(on_mesh.sum() ** 2 + on_mesh @ on_mesh) / 2
    pairs = atoms * (atoms + 1) // 2
    if exclusions is not None:
        i, j = exclusions.T
        left_out = own_coefficients(lj)[1].sum() + lj.coefficients(i, j)[1].sum()
        c12, c6 = 0.0, c6 - float(left_out - on_mesh @ on_mesh - on_mesh[i] @ on_mesh[j])
        pairs -= atoms + len(exclusions)
    return tail_of_sums(c12, c6, atoms, pairs, modifier) if pairs else Tail(0.0, 0.0)


def tail_of_sums(c12: Any, c6: Any, atoms: int, pairs: int, modifier: Modifier) -> Tail:
    """From the sums of the coefficients over so many pairs. They may be MLX arrays."""
    integral = c12 * _omitted_integral(12, modifier) - c6 * _omitted_integral(6, modifier)
    # The integral of a shift counts each atom as its own neighbor, which the constant undoes.
    shift = c12 * modifier.shift(12) - c6 * modifier.shift(6)
    return Tail(2 * math.pi * atoms**2 / pairs * integral, -atoms / 2 / pairs * shift)


class _TailCorrection(float):
    """A dispersion coefficient that remembers the formula's value for the terms it came with."""

    by_formula: float


def is_on(dispersion: float) -> bool:
    """Whether a `Nonbonded.dispersion` asks for the correction, which may still come to zero."""
    return bool(dispersion) or isinstance(dispersion, _TailCorrection)


def kept_coefficient(given: float, by_formula: float) -> float:
    """The dispersion coefficient, in kJ/mol nm³, that a `Nonbonded` keeps when it is `given` one.

    True stands for the formula's, and a plain number is kept as it is. When `dataclasses.replace`
    carries a coefficient over to other Lennard-Jones terms, another cutoff or another modifier, it
    is stale: it is computed anew if it was the formula's, and refused if it was the user's own.
    """
    if given is True:
        given = by_formula
    elif isinstance(given, _TailCorrection) and given.by_formula != by_formula:
        if not math.isclose(given, given.by_formula, rel_tol=1e-6):
            raise ValueError(
                f"the dispersion coefficient {given:g} was given for another cutoff, switch or "
                "Lennard-Jones terms: give `dispersion` anew along with them"
            )
        given = by_formula
    kept = _TailCorrection(given)
    kept.by_formula = by_formula
    return kept


def _sum_over_pairs(lj: LennardJones, power: int) -> float:
    """The sum of the coefficient of r^-power over the pairs with i <= j."""
    if isinstance(lj, TabulatedLennardJones):
        table = getattr(lj, f"c{power}")
        counts = np.bincount(lj.types, minlength=len(table))
        return float(counts @ table @ counts + counts @ table.diagonal()) / 2
    # The binomial theorem splits (sigma_i + sigma_j)^power into sums over single atoms.
    moments = np.sqrt(lj.epsilon) @ np.vander(lj.sigma / 2, power + 1, increasing=True)
    all_pairs = sum(math.comb(power, k) * moments[k] * moments[power - k] for k in range(power + 1))
    self_pairs = lj.epsilon @ lj.sigma**power
    # Those with i <= j are half of the two together, and each coefficient has a factor of 4.
    return 2 * float(all_pairs + self_pairs)


def _omitted_integral(power: int, modifier: Modifier) -> float:
    """The integral over all r of r^2 times what the cutoff and the modifier take from r^-power."""
    _, start, cutoff = modifier
    total = cutoff ** (3 - power) / (power - 3) + modifier.shift(power) * start**3 / 3
    if start < cutoff:
        nodes, weights = np.polynomial.legendre.leggauss(QUADRATURE_POINTS)
        r = start + (nodes + 1) / 2 * (cutoff - start)
        removed = r**-power - modifier.switched(power, r)
        total += (cutoff - start) / 2 * float(weights @ (removed * r**2))
    return total
