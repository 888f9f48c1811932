"""The bonded terms in plain MLX: energies alone, which `mx.grad` turns into forces."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx

from ... import _simt, terms
from ...system import COULOMB
from .cmap import cmap_patches
from .coordinates import bond_angle, dihedral, dot, in_nearest_image, norm, polynomial
from .forms import FORMS, parameters_of
from .offset_pairs import VaryingPairs

# From the vectors (terms, atoms - 1, 3) between each term's consecutive atoms to its energy.
Energy = Callable[[mx.array], mx.array]


class PlainBonded:
    """With a `box`, terms take the nearest image. `parameters` are those of the `varying` pairs."""

    def __init__(
        self, tables: Sequence[terms.Table], alpha: float, varying: VaryingPairs | None = None
    ) -> None:
        self._terms = [(mx.array(t.atoms), _energy(t, alpha)) for t in tables if len(t)]
        self._alpha, self._varying = alpha, varying

    def __call__(
        self,
        positions: mx.array,
        corrections: mx.array,
        box: mx.array | None = None,
        parameters: mx.array | None = None,
    ) -> mx.array:
        def total(x: mx.array) -> tuple[mx.array, mx.array]:
            each = self.shares(x, corrections, box, parameters)
            return each.sum(), each

        (_, each), gradient = mx.value_and_grad(total)(positions[:, :3])
        return mx.concatenate([-gradient, each[:, None]], axis=1)

    def shares(
        self,
        x: mx.array,
        corrections: mx.array,
        box: mx.array | None,
        parameters: mx.array | None,
        strain: mx.array | None = None,
    ) -> mx.array:
        """(atoms,) of the energy, for (atoms, 3) positions, perhaps under a (3, 3) strain."""
        each, kinds = mx.zeros(len(x)), self._terms
        if self._varying is not None and parameters is not None:
            energy = _of_varying(self._varying.values(parameters), self._alpha)
            kinds = [*kinds, (mx.array(self._varying.atoms), energy)]
        for atoms, energy in kinds:
            coarse, fine = x[atoms], corrections[:, :3][atoms]
            start, end = coarse[:, :-1], coarse[:, 1:]
            steps = end - start if box is None else in_nearest_image(start, end, box)
            steps = steps + (fine[:, 1:] - fine[:, :-1])
            if strain is not None:
                steps = steps + (steps[..., None] * strain).sum(axis=-2)
            each = each.at[atoms[:, 0]].add(energy(steps))
        return each


def _of_varying(values: list[mx.array], alpha: float) -> Energy:
    first, second, strength, sigma, epsilon = values
    sixth = mx.square(sigma * sigma * sigma)
    contact, c6 = first * second * (math.sqrt(math.pi) / 2), 4 * epsilon * sixth

    def energy(d: mx.array) -> mx.array:
        correction = contact * _erf_over_x(alpha**2 * dot(d[:, 0], d[:, 0]))
        return correction + _pair(strength, c6 * sixth, c6, 1 / mx.maximum(norm(d[:, 0]), 1e-3))

    return energy


def _energy(table: terms.Table, alpha: float) -> Energy:
    def upload(*columns: Any) -> list[mx.array]:
        return [_simt.to_device(column) for column in columns]

    match table:
        case terms.Bonds():
            length, k = upload(table.length, table.k)
            return lambda d: k / 2 * mx.square(norm(d[:, 0]) - length)
        case terms.Angles():
            angle, k = upload(table.angle, table.k)
            return lambda d: k / 2 * mx.square(bond_angle(-d[:, 0], d[:, 1]) - angle)
        case terms.PeriodicTorsions():
            n, phase, k = upload(table.periodicity, table.phase, table.k)
            return lambda d: k * (1 + mx.cos(n * dihedral(d) - phase))
        case terms.RyckaertBellemansTorsions():
            coefficients = upload(*table.coefficients.T)
            return lambda d: polynomial(coefficients, -mx.cos(dihedral(d)))
        case terms.Impropers():
            angle, k, period = upload(table.angle, table.k, 2 * math.pi * table.wraps)
            return lambda d: k * mx.square(_wrapped(dihedral(d) - angle, period))
        case terms.Cmaps():
            grids, *places = cmap_patches(table)
            (patches,), (first, size) = upload(grids), (mx.array(p) for p in places)
            return lambda d: _cmap(patches, first, size, dihedral(d[:, :3]), dihedral(d[:, 4:]))
        case terms.Pairs():
            strength, c12, c6 = upload(COULOMB * table.charge_product, table.c12, table.c6)
            return lambda d: _pair(strength, c12, c6, 1 / norm(d[:, 0]))
        case terms.Exclusions():
            (strength,) = upload(-COULOMB * alpha * table.charge_product)
            return lambda d: strength * _erf_over_x(alpha**2 * dot(d[:, 0], d[:, 0]))
    parameters = upload(*parameters_of(table))
    return lambda d: FORMS[type(table)].energy(d, *parameters)


def _wrapped(angle: mx.array, period: mx.array) -> mx.array:
    return angle - period * mx.stop_gradient(mx.round(angle / (2 * math.pi)))


def _cmap(
    patches: mx.array, first: mx.array, size: mx.array, phi: mx.array, psi: mx.array
) -> mx.array:
    at = mx.stack([phi, psi]) * size / (2 * math.pi)
    below = mx.stop_gradient(mx.floor(at))
    cell, fraction = mx.clip(below.astype(mx.int32) % size, 0, size - 1), at - below
    c = patches[first + cell[0] * size + cell[1]]
    rows = [polynomial([c[:, i, j] for j in range(4)], fraction[1]) for i in range(4)]
    return polynomial(rows, fraction[0])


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
    return mx.where(small, polynomial(series, mx.where(small, x2, 0)), mx.erf(x) / x)
