"""The Lennard-Jones energy that the cutoff and the switch leave out, for a uniform fluid.

Shirts, Mobley, Chodera and Pande, J. Phys. Chem. B 111, 13052 (2007).
"""

import math

import numpy as np

from .model.lennard_jones import MixedLennardJones, TabulatedLennardJones

# Gauss-Legendre points over the switching range: converged in float64 for a switch that starts
# beyond a tenth of the cutoff.
POINTS = 48


def dispersion_coefficient(
    lennard_jones: MixedLennardJones | TabulatedLennardJones, cutoff: float, switch: float | None
) -> float:
    """The correction times the volume, in kJ/mol nm^3.

    As in OpenMM, the coefficients are averaged over the N (N + 1) / 2 pairs with i <= j.
    """
    lj = lennard_jones
    atoms = len(lj.sigma if isinstance(lj, MixedLennardJones) else lj.types)
    repulsion, attraction = (_pair_sum(lj, n) * _missing(n, cutoff, switch) for n in (12, 6))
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
    """The coefficient that these terms keep, when they are `given` one.

    A plain number is kept as it is. One that came from other terms, as with `dataclasses.replace`,
    is worked out anew if it was the formula's, and otherwise refused.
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


def _pair_sum(lj: MixedLennardJones | TabulatedLennardJones, power: int) -> float:
    """The sum of the coefficient of r^-power over the pairs with i <= j."""
    if isinstance(lj, TabulatedLennardJones):
        table = lj.c12 if power == 12 else lj.c6
        counts = np.bincount(lj.types, minlength=len(table))
        return float(counts @ table @ counts + counts @ table.diagonal()) / 2
    # The binomial theorem splits (sigma_i + sigma_j)^power into sums over single atoms.
    moments = np.sqrt(lj.epsilon) @ np.vander(lj.sigma / 2, power + 1, increasing=True)
    ordered = sum(math.comb(power, k) * moments[k] * moments[power - k] for k in range(power + 1))
    return 2 * float(ordered + lj.epsilon @ lj.sigma**power)


def _missing(power: int, cutoff: float, switch: float | None) -> float:
    """The integral of r^2 r^-power (1 - S(r)) over all r, where S is the switching function."""
    tail = cutoff ** (3 - power) / (power - 3)
    if switch is None:
        return tail
    nodes, weights = np.polynomial.legendre.leggauss(POINTS)
    x = (nodes + 1) / 2
    r = switch + x * (cutoff - switch)
    removed = x**3 * (10 - 15 * x + 6 * x**2)
    return tail + (cutoff - switch) / 2 * float(weights @ (removed * r ** (2 - power)))
