"""The long-range dispersion correction, or tail correction, to the Lennard-Jones energy.

It is the energy that the cutoff and the switch leave out, for a uniform fluid:
Shirts, Mobley, Chodera and Pande, J. Phys. Chem. B 111, 13052 (2007).
"""

import math

import numpy as np

from .model.lennard_jones import MixedLennardJones, TabulatedLennardJones

__all__ = ["dispersion_coefficient"]

# Gauss-Legendre points over the switching range: converged in float64 for a switch that starts
# beyond a tenth of the cutoff.
QUADRATURE_POINTS = 48


def dispersion_coefficient(
    lennard_jones: MixedLennardJones | TabulatedLennardJones, cutoff: float, switch: float | None
) -> float:
    """The dispersion correction times the volume, for `mlx_md.system.Nonbonded.dispersion`.

    As in OpenMM, the Lennard-Jones coefficients of N atoms are averaged over the N (N + 1) / 2
    pairs with i <= j, excluded pairs among them.

    Args:
        lennard_jones: The parameters of all atoms.
        cutoff: In nm.
        switch: The distance in nm from which the energy is switched off, or None for no switch.

    Returns:
        The coefficient in kJ/mol nm³. Divided by the box's volume, it is the energy to add.
    """
    lj = lennard_jones
    atoms = len(lj.sigma if isinstance(lj, MixedLennardJones) else lj.types)
    repulsion = _sum_over_pairs(lj, 12) * _omitted_integral(12, cutoff, switch)
    attraction = _sum_over_pairs(lj, 6) * _omitted_integral(6, cutoff, switch)
    return 4 * math.pi * atoms / (atoms + 1) * (repulsion - attraction)


class _TailCorrection(float):
    """A dispersion coefficient that remembers the formula's value for the terms it came with."""

    by_formula: float


def tail_correction(
    given: float,
    lennard_jones: MixedLennardJones | TabulatedLennardJones,
    cutoff: float,
    switch: float | None,
) -> float:
    """The dispersion coefficient, in kJ/mol nm³, that a `Nonbonded` keeps when it is `given` one.

    A plain number is kept as it is. When `dataclasses.replace` carries a coefficient over to other
    Lennard-Jones terms, another cutoff or another switch, it is stale: it is computed anew if it
    came from `dispersion_coefficient`, and refused if it was the user's own.
    """
    if not given and not isinstance(given, _TailCorrection):
        return 0.0
    by_formula = dispersion_coefficient(lennard_jones, cutoff, switch)
    if isinstance(given, _TailCorrection) and given.by_formula != by_formula:
        if not math.isclose(given, given.by_formula, rel_tol=1e-6):
            raise ValueError(
                f"the dispersion coefficient {given:g} was given for another cutoff, switch or "
                "Lennard-Jones terms: give `dispersion` anew along with them"
            )
        given = by_formula
    kept = _TailCorrection(given)
    kept.by_formula = by_formula
    return kept


def _sum_over_pairs(lj: MixedLennardJones | TabulatedLennardJones, power: int) -> float:
    """The sum of the coefficient of r^-power over the pairs with i <= j."""
    if isinstance(lj, TabulatedLennardJones):
        table = lj.c12 if power == 12 else lj.c6
        counts = np.bincount(lj.types, minlength=len(table))
        return float(counts @ table @ counts + counts @ table.diagonal()) / 2
    # The binomial theorem splits (sigma_i + sigma_j)^power into sums over single atoms.
    moments = np.sqrt(lj.epsilon) @ np.vander(lj.sigma / 2, power + 1, increasing=True)
    all_pairs = sum(math.comb(power, k) * moments[k] * moments[power - k] for k in range(power + 1))
    self_pairs = lj.epsilon @ lj.sigma**power
    # Those with i <= j are half of the two together, and each coefficient has a factor of 4.
    return 2 * float(all_pairs + self_pairs)


def _omitted_integral(power: int, cutoff: float, switch: float | None) -> float:
    """The integral of r^2 r^-power (1 - S(r)) over all r, where S is the switching function."""
    tail = cutoff ** (3 - power) / (power - 3)
    if switch is None:
        return tail
    nodes, weights = np.polynomial.legendre.leggauss(QUADRATURE_POINTS)
    x = (nodes + 1) / 2
    r = switch + x * (cutoff - switch)
    removed = x**3 * (10 - 15 * x + 6 * x**2)  # 1 - S
    return tail + (cutoff - switch) / 2 * float(weights @ (removed * r ** (2 - power)))
