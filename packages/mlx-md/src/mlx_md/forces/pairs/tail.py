"""The long-range correction of a pair energy: what cutoff and switch take from a uniform fluid.

Atoms with the same values are of one class. The correction sums an integral over r for each two
classes. That is itself a pass over pairs: of each class, with each class at each distance of a
quadrature. So it follows every parameter on the device, and has their derivatives.
"""

import math
from collections.abc import Callable, Sequence

import mlx.core as mx
import numpy as np

from mlx_neighbor import AllPairs

from ... import _simt
from ...expressions import Node, apply, derivatives, substituted
from ...expressions.graph import ONE, lookup
from ...model.arrays import Floats
from .graphs import DISTANCE, of_atom, on_side
from .groups import Kinds, weighted
from .model import shared
from .passes import Columns, Numbers, OfPair, Pass

MAX_CLASSES = 2048
# Gauss-Legendre points for each of the two ranges: the first of these that has converged is taken.
POINTS = (16, 32, 64, 128, 256, 512)
CONVERGED, ACCEPTED = 1e-6, 1e-2
_CLASS, _AT, _WEIGHT, _COUNT = (of_atom(f"tail {name}") for name in ("class", "r", "weight", "n"))


def switch_of(r: Node, switch: float, cutoff: float) -> Node:
    """What is left of an energy at r."""
    x = apply("max", (r - switch) * (1 / (cutoff - switch)), 0)
    return 1 - x**3 * (10 - x * (15 - 6 * x))


def _quadrature(points: int, cutoff: float, switch: float | None) -> tuple[Floats, Floats]:
    """Distances, and weights with which a sum is the integral of r² times what is left out."""
    x, w = np.polynomial.legendre.leggauss(points)
    x, w = (x + 1) / 2, w / 2
    r, weights = cutoff / x, w * cutoff / x**2
    if switch is not None:
        r = np.r_[r, switch + x * (cutoff - switch)]
        weights = np.r_[weights, w * (cutoff - switch) * x**3 * (10 - x * (15 - 6 * x))]
    return r, weights * r * r


def converged_quadrature(
    energies: Callable[[Floats], Floats], cutoff: float, switch: float | None
) -> tuple[Floats, Floats]:
    """`energies` gives (distances, pairs) for a sample of pairs at (distances, 1)."""
    rules = (_quadrature(points, cutoff, switch) for points in POINTS)
    rule = next(rules)
    integrals = rule[1] @ energies(rule[0][:, None])
    for finer in rules:
        values = energies(finer[0][:, None])
        better, size = finer[1] @ values, (finer[1] @ np.abs(values)).sum()
        error = np.abs(better - integrals).sum()
        if error <= CONVERGED * size:
            return rule
        rule, integrals = finer, better
    if not error <= ACCEPTED * size:
        raise ValueError(
            "its long-range correction does not converge: beyond the cutoff, the energy must be "
            "finite and fall faster than 1/r^3"
        )
    return rule


class Tail:
    """`columns` are the variables of an atom in each row of `values`, as they are at first."""

    def __init__(
        self,
        energy: Node,
        columns: Sequence[Node | None],
        values: Floats,
        kinds: Kinds | None,
        quadrature: tuple[Floats, Floats],
    ) -> None:
        atoms, classes = len(values), len(np.unique(values, axis=0))
        if classes > MAX_CLASSES:
            raise ValueError(
                f"its atoms have {classes:,} different sets of values, and a long-range "
                f"correction takes {MAX_CLASSES:,}"
            )
        # Values may change, so there is room for more. An empty class has no weight.
        self._room = room = min(classes + 32 + classes // 8, atoms)
        r, weights = quadrature
        places = np.zeros((room * (len(r) + 1), 4))
        places[:, 0] = np.arange(len(places)) % room
        places[room:, 1:3] = np.repeat(
            np.c_[r, weights * 4 * math.pi * atoms / (atoms + 1)], room, 0
        )
        self.size = room, len(r)
        self.places = _simt.to_device(places)
        sets = np.arange(room), np.arange(room, len(places))
        self.pairs = AllPairs(len(places), between=[sets])

        # As in OpenMM, the mean is over N (N + 1) / 2 pairs. Only without groups do those of an
        # atom with itself count. Exclusions are not taken out.
        first, second = on_side(_COUNT, 1), on_side(_COUNT, 2)
        same = apply("select", on_side(_CLASS, 1) - on_side(_CLASS, 2), 0, ONE if kinds else -ONE)
        pairs = first * (second - same) / 2
        if kinds:
            ordered, either, _ = kinds.counts()
            pairs = ordered * first * second + either * pairs
        share = weighted(pairs, on_side(_WEIGHT, 2) / _volume() * energy)
        stride = len(columns) + 1
        loads = {
            on_side(node, side).value: lookup("classes", k, on_side(_CLASS, side), stride)
            for k, node in enumerate([*columns, _COUNT])
            for side in (1, 2)
            if node
        }
        (self._share,) = substituted([share], loads | {DISTANCE.value: on_side(_AT, 2)})

    def classes(self, values: mx.array) -> mx.array:
        """(room, columns + 1): each class's values, and how many atoms have them. If there is not
        room for all, the counts are NaN."""
        bits = mx.view(values, mx.uint32)
        mixed = (bits ^ (bits >> 15)) * _odd_numbers(values.shape[1])
        rows = values[mx.argsort((mixed ^ (mixed >> 13)).sum(axis=1))]
        starts = mx.pad((rows[1:] != rows[:-1]).any(axis=1), (1, 0))
        which = mx.cumsum(starts.astype(mx.int32))
        fits = mx.where(which[-1:] < self._room, 1.0, math.nan)
        which = mx.minimum(which, self._room - 1)
        counts = mx.zeros(self._room).at[which].add(1.0) * fits
        firsts = mx.minimum(mx.cumsum(counts, inclusive=False), len(rows) - 1)
        taken = rows[mx.where(mx.isnan(counts), 0, firsts).astype(mx.int32)]
        return mx.concatenate([taken, counts[:, None]], axis=1)

    def pass_for(self, numbers: Numbers, parameters: Sequence[str]) -> Pass:
        """Its totals are the correction and its derivatives. It reads places, classes and box."""
        slopes = derivatives(self._share, [shared(name) for name in parameters])
        columns = (Columns("places", (_CLASS, _AT, _WEIGHT)),)
        return Pass(columns, numbers, False, OfPair(totals=(self._share, *slopes)))


def _odd_numbers(count: int) -> mx.array:
    return mx.array(2 * np.random.default_rng(0).integers(2**31, size=count) + 1, mx.uint32)


def _volume() -> Node:
    a, b, c = ([lookup("box", 3 * row + k % 3) for k in range(5)] for row in range(3))
    x, y, z = (a[k] * (b[k + 1] * c[k + 2] - b[k + 2] * c[k + 1]) for k in range(3))
    return apply("abs", x + y + z)
