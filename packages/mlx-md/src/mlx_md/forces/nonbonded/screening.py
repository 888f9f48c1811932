"""The part of 1/r that the Ewald mesh supplies, as polynomials, since not every GPU has erf."""

import functools
import math

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import erf

from ...model.arrays import Floats

# The largest error, relative to the bare Coulomb force or energy at the cutoff. These keep the RMS
# force error at that of float32 positions.
FORCE_ERROR = 7e-6
ENERGY_ERROR = 3e-7


@functools.cache
def mesh_polynomials(alpha: float, cutoff: float) -> tuple[Floats, Floats]:
    """Coefficients in t = r^2 - cutoff^2 / 2 of -(du/dr) / r and of u = erf(alpha r) / r."""
    t = np.cos(np.pi * (np.arange(400) + 0.5) / 400)
    t = t[t > -0.9999]  # below, the exact force cancels badly even in float64
    r = cutoff * np.sqrt((t + 1) / 2)
    energy = erf(alpha * r) / r
    force = (energy - 2 * alpha / math.sqrt(math.pi) * np.exp(-((alpha * r) ** 2))) / r**2
    fits = _fit(t, force, r * cutoff**2, FORCE_ERROR), _fit(t, energy, r * 0 + cutoff, ENERGY_ERROR)
    for_force, for_energy = (fit * (2 / cutoff**2) ** np.arange(len(fit)) for fit in fits)
    return for_force, for_energy


def _fit(t: Floats, values: Floats, weights: Floats, error: float) -> Floats:
    for degree in range(1, 25):
        series = chebyshev.chebfit(t, values, degree, w=weights)
        if np.abs((chebyshev.chebval(t, series) - values) * weights).max() < error:
            return np.asarray(chebyshev.cheb2poly(series), np.float64)
    raise ValueError("the Ewald alpha is too large for the cutoff: keep their product under 6")


def horner(coefficients: Floats) -> str:
    """The polynomial as a kernel expression in `t`."""
    text = f"{coefficients[-1]:.9e}f"
    for coefficient in coefficients[-2::-1]:
        text = f"({coefficient:.9e}f + t * {text})"
    return text
