"""The bonded terms in plain MLX: energies alone, which `mx.grad` turns into forces."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx

from ... import _simt, terms
from ...system import COULOMB
from .cmap import cmap_patches

# From the vectors (terms, atoms - 1, 3) between each term's consecutive atoms to its energy.
Energy = Callable[[mx.array], mx.array]

# Under this squared length or area, a direction is undefined and gets no force.
TINY = 1e-24
# As in the kernel: the squared sine of a bond angle under which a dihedral is undefined.
COLLINEAR = 1e-8


class PlainBonded:
    def __init__(self, tables: Sequence[terms.Table], alpha: float) -> None:
        self._terms = [(mx.array(t.atoms), _energy(t, alpha)) for t in tables if len(t)]

    def __call__(self, positions: mx.array, corrections: mx.array) -> mx.array:
        def shares(x: mx.array) -> tuple[mx.array, mx.array]:
            each = mx.zeros(len(x))
            for atoms, energy in self._terms:
                coarse, fine = x[atoms], corrections[:, :3][atoms]
                steps = (coarse[:, 1:] - coarse[:, :-1]) + (fine[:, 1:] - fine[:, :-1])
                each = each.at[atoms[:, 0]].add(energy(steps))
            return each.sum(), each

        (_, each), gradient = mx.value_and_grad(shares)(positions[:, :3])
        return mx.concatenate([-gradient, each[:, None]], axis=1)


def _energy(table: terms.Table, alpha: float) -> Energy:
    def upload(*columns: Any) -> list[mx.array]:
        return [_simt.to_device(column) for column in columns]

    match table:
        case terms.Bonds():
            length, k = upload(table.length, table.k)
            return lambda d: k / 2 * mx.square(_norm(d[:, 0]) - length)
        case terms.Angles():
            angle, k = upload(table.angle, table.k)
            return lambda d: k / 2 * mx.square(_angle(-d[:, 0], d[:, 1]) - angle)
        case terms.PeriodicTorsions():
            n, phase, k = upload(table.periodicity, table.phase, table.k)
            return lambda d: k * (1 + mx.cos(n * _dihedral(d) - phase))
        case terms.RyckaertBellemansTorsions():
            coefficients = upload(*table.coefficients.T)
            return lambda d: _polynomial(coefficients, -mx.cos(_dihedral(d)))
        case terms.Impropers():
            angle, k, period = upload(table.angle, table.k, 2 * math.pi * table.wraps)
            return lambda d: k * mx.square(_wrapped(_dihedral(d) - angle, period))
        case terms.Cmaps():
            grids, *places = cmap_patches(table)
            (patches,), (first, size) = upload(grids), (mx.array(p) for p in places)
            return lambda d: _cmap(patches, first, size, _dihedral(d[:, :3]), _dihedral(d[:, 4:]))
        case terms.Pairs():
            strength, c12, c6 = upload(COULOMB * table.charge_product, table.c12, table.c6)
            return lambda d: _pair(strength, c12, c6, 1 / _norm(d[:, 0]))
        case terms.Exclusions():
            (strength,) = upload(-COULOMB * alpha * table.charge_product)
            return lambda d: strength * _erf_over_x(alpha**2 * _dot(d[:, 0], d[:, 0]))
    raise TypeError(f"{type(table).__name__} has no energy")


def _dot(a: mx.array, b: mx.array) -> mx.array:
    return (a * b).sum(axis=-1)


def _norm(a: mx.array) -> mx.array:
    return mx.sqrt(mx.maximum(_dot(a, a), TINY))


def _polynomial(coefficients: Sequence[mx.array | float], x: mx.array) -> mx.array:
    total = mx.zeros_like(x)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def _angle(u: mx.array, v: mx.array) -> mx.array:
    return mx.arctan2(_norm(mx.linalg.cross(u, v)), _dot(u, v))


def _dihedral(d: mx.array) -> mx.array:
    u, v, w = d[:, 0], d[:, 1], d[:, 2]
    m, n = mx.linalg.cross(u, v), mx.linalg.cross(v, w)
    least = COLLINEAR * _dot(v, v)
    defined = (_dot(m, m) > least * _dot(u, u)) & (_dot(n, n) > least * _dot(w, w))
    return mx.arctan2(mx.where(defined, _norm(v) * _dot(u, n), 0), mx.where(defined, _dot(m, n), 1))


def _wrapped(angle: mx.array, period: mx.array) -> mx.array:
    return angle - period * mx.stop_gradient(mx.round(angle / (2 * math.pi)))


def _cmap(
    patches: mx.array, first: mx.array, size: mx.array, phi: mx.array, psi: mx.array
) -> mx.array:
    at = mx.stack([phi, psi]) * size / (2 * math.pi)
    below = mx.stop_gradient(mx.floor(at))
    cell, fraction = mx.clip(below.astype(mx.int32) % size, 0, size - 1), at - below
    c = patches[first + cell[0] * size + cell[1]]
    rows = [_polynomial([c[:, i, j] for j in range(4)], fraction[1]) for i in range(4)]
    return _polynomial(rows, fraction[0])


def _pair(strength: mx.array, c12: mx.array, c6: mx.array, over_r: mx.array) -> mx.array:
    over_r6 = mx.square(over_r * over_r * over_r)
    return strength * over_r + (c12 * over_r6 - c6) * over_r6


def _erf_over_x(x2: mx.array) -> mx.array:
    """Under 2, Taylor's series: there the quotient loses digits, and its gradient more."""
    series = [
        2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(16)
    ]
    small = x2 < 2
    x = mx.sqrt(mx.where(small, 2, x2))
    return mx.where(small, _polynomial(series, mx.where(small, x2, 0)), mx.erf(x) / x)
