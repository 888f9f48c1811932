"""The two laws that are summed, 1/r and -1/r^6, and how Ewald's method splits each.

All is in plain MLX, for unit charges and without the prefactor. Essmann et al., J. Chem. Phys. 103,
8577 (1995), sections II and V.
"""

import functools
import math
from abc import ABC, abstractmethod

import mlx.core as mx
import numpy as np
import scipy
from numpy.polynomial import chebyshev

from ._inputs import Floats

# That of the fits in `dispersion_fits`, which are then exact to float32.
DEGREE = 10


class Law(ABC):
    """`squares` are those of distances, or for `wave` of wave vectors without their 2 pi."""

    power: int  # of 1/r

    @abstractmethod
    def screened(self, squares: mx.array, alpha: float) -> mx.array:
        """A pair's energy in the direct sum."""

    @abstractmethod
    def excluded(self, squares: mx.array, alpha: float) -> mx.array:
        """Minus a pair's energy in the reciprocal sum. Smooth at r = 0."""

    @abstractmethod
    def own(self, alpha: float) -> float:
        """The self energy, over the sum of the squares of the charges."""

    @abstractmethod
    def background(self, alpha: float) -> float:
        """The energy of the uniform part, times the volume and over the square of their sum."""

    @abstractmethod
    def wave(self, squares: mx.array, alpha: float) -> mx.array:
        """A wave's energy, over `wave_factor`, its power and the inverse of the volume."""

    @abstractmethod
    def wave_factor(self, alpha: float) -> float: ...


class Coulomb(Law):
    """1/r. The uniform part is that of a background which makes the box neutral."""

    power = 1

    def screened(self, squares: mx.array, alpha: float) -> mx.array:
        r = mx.sqrt(squares)
        return (1 - mx.erf(alpha * r)) / r

    def excluded(self, squares: mx.array, alpha: float) -> mx.array:
        s = alpha**2 * squares
        close = s < 0.09  # the series is exact to float32 here, and the quotient's slope is not
        x = mx.sqrt(mx.where(close, 1, s))
        series = 1 - s * (1 / 3 - s * (1 / 10 - s * (1 / 42 - s * (1 / 216 - s / 1320))))
        return -alpha * mx.where(close, 2 / math.sqrt(math.pi) * series, mx.erf(x) / x)

    def own(self, alpha: float) -> float:
        return -alpha / math.sqrt(math.pi)

    def background(self, alpha: float) -> float:
        return -math.pi / (2 * alpha**2)

    def wave(self, squares: mx.array, alpha: float) -> mx.array:
        return mx.exp(-((math.pi / alpha) ** 2) * squares) / squares

    def wave_factor(self, alpha: float) -> float:
        return 1 / (2 * math.pi)


class Dispersion(Law):
    """-1/r^6. The uniform part is the wave of zero frequency, which the mesh leaves out."""

    power = 6

    def screened(self, squares: mx.array, alpha: float) -> mx.array:
        inverse = 1 / squares
        return -_direct_share(alpha**2 * squares) * (inverse * inverse * inverse)

    def excluded(self, squares: mx.array, alpha: float) -> mx.array:
        s = alpha**2 * squares
        close = s < 2  # the series is exact to float32 here, and the quotient is not
        near, far = mx.where(close, s, 0), mx.where(close, 2, s)
        series = mx.exp(-near) * _polynomial([1 / math.factorial(k + 3) for k in range(12)], near)
        inverse = 1 / far
        closed = (1 - _direct_share(far)) * (inverse * inverse * inverse)
        return mx.where(close, series, closed) * alpha**6

    def own(self, alpha: float) -> float:
        return alpha**6 / 12

    def background(self, alpha: float) -> float:
        return self.wave_factor(alpha) / 3

    def wave(self, squares: mx.array, alpha: float) -> mx.array:
        b2 = (math.pi / alpha) ** 2 * squares
        b = mx.sqrt(b2)
        return mx.exp(-b2) * _polynomial(dispersion_fits()[0].tolist(), (2 - b) / (2 + b))

    def wave_factor(self, alpha: float) -> float:
        return -math.pow(math.pi, 1.5) * alpha**3 / 2


COULOMB, DISPERSION = Coulomb(), Dispersion()


@functools.cache
def dispersion_fits() -> tuple[Floats, Floats]:
    """F(b) and G(b) as polynomials in (2 - b) / (2 + b), with the lowest power first.

    For b = pi m / alpha, the wave m has the weight f = ((1 - 2 b^2) exp(-b^2) + 2 b^3 sqrt(pi)
    erfc(b)) / 3, whose terms cancel in float32. So f is taken as exp(-b^2) F, and its slope as
    -2 b exp(-b^2) G. Beyond b = 10, nothing is left of either.
    """
    v = 1 / 6 + 5 / 6 * np.cos(np.pi * (np.arange(200) + 0.5) / 200)
    b = 2 * (1 - v) / (1 + v)
    g = 1 - math.sqrt(math.pi) * b * scipy.special.erfcx(b)
    for_f, for_g = (
        np.asarray(chebyshev.cheb2poly(chebyshev.chebfit(v, y, DEGREE, w=1 / y)), np.float64)
        for y in ((1 - 2 * b * b * g) / 3, g)
    )
    return for_f, for_g


def _direct_share(s: mx.array) -> mx.array:
    """Of r^-6, at s = (alpha r)^2."""
    return mx.exp(-s) * (1 + s + s * s / 2)


def _polynomial(coefficients: list[float], x: mx.array) -> mx.array:
    total = mx.zeros_like(x)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total
