"""The terms of the whole sum in plain MLX, each as the energies of the structures."""

import functools
import math
from collections.abc import Callable, Mapping

import mlx.core as mx

from .._geometry import long_sum, nan_unless, reciprocal_cells, times_own
from .._indexed import added, taken
from .._plain import Mesh
from .._reciprocal import ReciprocalSum
from .._simt.transforms import unmerged
from . import pair_lists
from .structures import Coordinates, Found, Interaction, Structures

Term = Callable[[Coordinates], mx.array]


def differentiated(terms: Mapping[str, Term], at: Coordinates, change: Coordinates | None) -> Found:
    """The sum of the terms and its gradient, or the change of that along `change`."""

    def gradient(term: Term, *given: mx.array) -> tuple[mx.array, list[mx.array]]:
        ones, own = mx.ones(len(at.boxes)), [unmerged(array) for array in given]
        (energies,), slopes = mx.vjp(lambda *z: term(Coordinates(*z)), own, [ones])
        return energies, slopes

    def one(name: str, term: Term) -> Found:
        energies, slopes = gradient(term, *at)
        if change is not None:
            _, slopes = mx.vjp(lambda *z: gradient(term, *z)[1], list(at), list(change))
        return Found(energies, Coordinates(*slopes), {name: 0.5 * at.charges * slopes[1]})

    return functools.reduce(together, (one(name, term) for name, term in terms.items()))


def together(a: Found, b: Found) -> Found:
    gradient = Coordinates(*map(mx.add, a.gradient, b.gradient))
    return Found(a.energies + b.energies, gradient, a.shares | b.shares)


def by_structure(values: mx.array, s: Structures) -> mx.array:
    """The sum of the atoms' values in each structure."""
    count = len(s.boxes)
    return long_sum(values)[None] if count == 1 else added(values, _in_range(s), count)


def by_atom(values: mx.array, s: Structures) -> mx.array:
    """The value of each atom's structure. That of a single one is left to broadcast."""
    return values if len(s.boxes) == 1 else taken(values, _in_range(s))


class PlainTerms:
    """`s` decides which pairs count, and a term is then a smooth function of the coordinates."""

    def __init__(self, settings: Interaction, s: Structures) -> None:
        self._settings, self._s = settings, s.at([*map(unmerged, s.constant().coordinates)])
        self._open = (self._s.boxes == 0).all(axis=(1, 2))

    def local(self) -> dict[str, Term]:
        """The pairs, the self energy and the background."""
        settings, s = self._settings, self._s
        law, alpha = settings.law, settings.alpha
        lists = pair_lists.made(s._replace(batch=_in_range(s)), self._cells(s), settings.cutoff)
        screened = self._pairs(lists.near, lambda squares: law.screened(squares, alpha))
        bare = self._pairs(lists.in_open_space, lambda squares: law.screened(squares, 0.0))
        sound = nan_unless(lists.sound & (s.batch == _in_range(s)).all())
        return {
            "direct": lambda z: (screened(z) + bare(z)) * sound,
            "exclusions": self._pairs(lists.excluded, lambda squares: law.excluded(squares, alpha)),
            "constant": self._constant,
        }

    def reciprocal(self, waves: ReciprocalSum | Mesh) -> Term:
        def energies(z: Coordinates) -> mx.array:
            charges = mx.where(by_atom(self._open, self._s), 0, z.charges)
            return waves.energies(self._fractions(z), charges, self._cells(z), _in_range(self._s))

        return energies

    def slab(self, z: Coordinates) -> mx.array:
        """What removes the field of a slab's copies along the third box vector.

        Yeh and Berkowitz, J. Chem. Phys. 111, 3155 (1999); for a net charge, Ballenegger, Arnold
        and Cerda, J. Chem. Phys. 131, 094107 (2009). It is NaN if the gap is too narrow.
        """
        s, cells = self._s, self._cells(z)
        reciprocal, volumes = reciprocal_cells(cells)
        per_height = mx.square(reciprocal[:, 2, :]).sum(axis=1)
        heights = self._fractions(z)[:, 2]

        def highest(values: mx.array) -> mx.array:
            charged = mx.where(s.charges != 0, mx.stop_gradient(values), -1e30)
            return mx.full(len(cells), -1e30).at[_in_range(s)].maximum(charged)

        top, bottom = highest(heights), -highest(-heights)
        width = mx.maximum(
            mx.square(cells[:, :2]).sum(axis=2).max(axis=1), self._settings.cutoff**2
        )
        wide_enough = mx.logical_or(
            self._open, 1 - (top - bottom) >= 0.999 * mx.sqrt(width * per_height)
        )
        heights = heights - by_atom((top + bottom) / 2, s)  # for the digits: the sum is the same
        net, dipole, second = (
            by_structure(v, s) for v in (z.charges, z.charges * heights, z.charges * heights**2)
        )
        moments = dipole * dipole - net * second - net * net / 12
        energies = 2 * math.pi * moments / (volumes * per_height)
        return self._periodic(energies) * nan_unless(wide_enough)

    def _cells(self, z: Coordinates | Structures) -> mx.array:
        """The boxes, with a small cube in place of open space."""
        return mx.where(self._open.reshape(-1, 1, 1), mx.eye(3) / self._settings.alpha, z.boxes)

    def _fractions(self, z: Coordinates) -> mx.array:
        inverses = reciprocal_cells(self._cells(z))[0].swapaxes(1, 2)
        return times_own(z.positions, by_atom(inverses, self._s))

    def _periodic(self, energies: mx.array) -> mx.array:
        return mx.where(self._open, 0, self._settings.prefactor * energies)

    def _constant(self, z: Coordinates) -> mx.array:
        law, alpha = self._settings.law, self._settings.alpha
        own = law.own(alpha) * by_structure(z.charges * z.charges, self._s)
        background = law.background(alpha) * mx.square(by_structure(z.charges, self._s))
        return self._periodic(own + background / reciprocal_cells(self._cells(z))[1])

    def _pairs(self, pairs: pair_lists.Pairs, function: Callable[[mx.array], mx.array]) -> Term:
        def energies(z: Coordinates) -> mx.array:
            if not len(pairs.i):
                return mx.zeros(len(z.boxes))
            squares = pair_lists.squared_distances(pairs, z.positions, by_atom(z.boxes, self._s))
            values = function(mx.where(pairs.counted, squares, self._settings.cutoff**2))
            each = mx.where(pairs.counted, values, 0) * taken(z.charges, pairs.j)
            shares = z.charges * added(each, pairs.i, len(z.charges))
            return self._settings.prefactor * by_structure(shares, self._s)

        return energies


def _in_range(s: Structures) -> mx.array:
    return mx.clip(s.batch, 0, len(s.boxes) - 1)
