"""The parts of 1/r and r^-6 that the meshes supply, as polynomials, which any GPU can sum."""

import functools
import math
from typing import Any

import mlx.core as mx
import numpy as np
import scipy
from numpy.polynomial import chebyshev

from ...model.arrays import Floats

# The largest error, relative to the bare Coulomb force or energy at the cutoff. These keep the RMS
# force error at that of float32 positions.
FORCE_ERROR = 7e-6
ENERGY_ERROR = 3e-7
# The same for r^-6, whose force at the cutoff is a thousandth of that between neighbors.
DISPERSION_FORCE_ERROR = 1e-4
DISPERSION_ENERGY_ERROR = 1e-5
# Below this (alpha r)^2, `dispersion_on_mesh` cancels badly, and takes this many terms of a series.
SERIES_BELOW, SERIES_TERMS = 2.0, 12

# Where the fits are made, in 2 r^2 / cutoff^2 - 1. Lower, the force cancels badly even in float64.
_NODES = np.cos(np.pi * (np.arange(400) + 0.5) / 400)
_NODES = _NODES[_NODES > -0.9999]


@functools.cache
def mesh_polynomials(alpha: float, cutoff: float) -> tuple[Floats, Floats]:
    """Coefficients in t = r^2 - cutoff^2 / 2 of -(du/dr) / r and of u = erf(alpha r) / r."""
    r = cutoff * np.sqrt((_NODES + 1) / 2)
    energy = np.vectorize(math.erf)(alpha * r) / r
    force = (energy - 2 * alpha / math.sqrt(math.pi) * np.exp(-((alpha * r) ** 2))) / r**2
    return (
        _fit(force, r * cutoff**2, FORCE_ERROR, cutoff),
        _fit(energy, r * 0 + cutoff, ENERGY_ERROR, cutoff),
    )


def mesh_share_of_dispersion(x: Any) -> Any:
    """The share of r^-6 that LJ-PME's mesh has at x = alpha r: 1 - exp(-x²) (1 + x² + x⁴ / 2)."""
    return scipy.special.gammainc(3, x * x)


@functools.cache
def dispersion_polynomials(alpha: float, cutoff: float) -> tuple[Floats, Floats]:
    """As `mesh_polynomials`, for the u that is the mesh's share of r^-6."""
    r = cutoff * np.sqrt((_NODES + 1) / 2)
    energy = mesh_share_of_dispersion(alpha * r) / r**6
    force = 6 * scipy.special.gammainc(4, (alpha * r) ** 2) / r**8
    return (
        _fit(force, r * cutoff**7 / 6, DISPERSION_FORCE_ERROR, cutoff),
        _fit(energy, r * 0 + cutoff**6, DISPERSION_ENERGY_ERROR, cutoff),
    )


def dispersion_on_mesh(r2: mx.array, alpha: float | mx.array) -> mx.array:
    """The mesh's share of r^-6 in plain MLX, from r^2. It is smooth at zero."""
    s = alpha**2 * r2
    near, far = mx.minimum(s, 2 * SERIES_BELOW), mx.maximum(s, SERIES_BELOW / 2)
    series = mx.zeros_like(s)
    for k in reversed(range(SERIES_TERMS)):
        series = series * near + 1 / math.factorial(k + 3)
    closed = (1 - mx.exp(-far) * (1 + far + far * far / 2)) / (far * far * far)
    return mx.where(s < SERIES_BELOW, mx.exp(-near) * series, closed) * alpha**6


def _fit(values: Floats, weights: Floats, error: float, cutoff: float) -> Floats:
    for degree in range(1, 25):
        series = chebyshev.chebfit(_NODES, values, degree, w=weights)
        if np.abs((chebyshev.chebval(_NODES, series) - values) * weights).max() < error:
            scales = (2 / cutoff**2) ** np.arange(degree + 1)
            return np.asarray(chebyshev.cheb2poly(series) * scales, np.float64)
    raise ValueError("the Ewald alpha is too large for the cutoff: keep their product under 6")


def horner(coefficients: Floats) -> str:
    """The polynomial as a kernel expression in `t`."""
    text = f"{coefficients[-1]:.9e}f"
    for coefficient in coefficients[-2::-1]:
        text = f"({coefficient:.9e}f + t * {text})"
    return text
