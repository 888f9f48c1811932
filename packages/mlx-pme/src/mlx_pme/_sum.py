"""The whole Ewald sum, around a reciprocal part that a subclass supplies.

The public methods take and give the caller's units. The private ones work in those of _units.py.
"""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from . import _inputs, _terms
from ._geometry import long_sum, outer_sum, reciprocal_cell, times
from ._indexed import taken
from ._inputs import Floats, Values
from ._laws import COULOMB, Law
from ._pairs import Pairs, PairsLike, direct_pairs, excluded_pairs
from ._plan import Plan
from ._reciprocal import ReciprocalSum
from ._result import Result, result
from ._simt import in_transform, to_device, to_host
from ._terms import Derivatives
from ._units import Units, check_range

# Pairs that `compute` evaluates at a time, which bounds the memory of the intermediate arrays.
BATCH = 1 << 19

PairFunction = Callable[[mx.array, float], mx.array]  # of squared distances and alpha


class Structure(NamedTuple):
    """One call's checked arguments: on the host, in float64 and in working units."""

    home: Floats  # the positions, moved into the box
    images: Floats  # the box vectors that were taken off them
    charges: Floats
    cell: Floats
    slab: Floats | None  # the positions about their mean
    lists: dict[str, tuple[PairFunction, Pairs]]
    waves: ReciprocalSum  # the one that serves this box


class EwaldSum(ABC):
    """What `PME` and `Ewald` share: all but the reciprocal sum."""

    _law: Law = COULOMB
    _reciprocal: ReciprocalSum

    def __init__(self, alpha: float, cutoff: float, prefactor: float, slab: bool) -> None:
        self._given_alpha = _inputs.positive("alpha", alpha)
        self._cutoff = _inputs.positive("cutoff", cutoff)
        self._given_prefactor = _inputs.positive("prefactor", prefactor)
        if slab and self._law is not COULOMB:
            raise ValueError("the slab correction is for Coulomb's law alone")
        self._slab = slab
        self._units = units = Units.choose(self.alpha, self.prefactor, self._law.power)
        self._alpha = self.alpha * units.length
        self._prefactor = self.prefactor * units.charge**2 / units.length**self._law.power
        self._plan: Plan | None = None  # of an object that was made from a tolerance

    @property
    def alpha(self) -> float:
        """An inverse length. The direct sum is of erfc(alpha r) / r."""
        return self._given_alpha

    @property
    def cutoff(self) -> float:
        """The distance at which the direct sum ends."""
        return self._cutoff

    @property
    def prefactor(self) -> float:
        """Coulomb's constant, in the caller's units."""
        return self._given_prefactor

    @property
    def route(self) -> str:
        """What computes the reciprocal part on the default device: "kernels" or "plain"."""
        return self._reciprocal.route

    def compute(
        self,
        positions: Values,
        charges: Values,
        box: Values,
        pairs: PairsLike | None = None,
        exclusions: Values | None = None,
        virial: bool = False,
    ) -> Result:
        """The whole energy, with forces and the potential at each atom.

        Args:
            positions: (n, 3), inside the box or not, in the length unit of `prefactor`.
            charges: (n,), in its unit of charge.
            box: Three lengths, or the (3, 3) box vectors as rows.
            pairs: A neighbor list, which saves the search for pairs if it holds all that are within
                the cutoff. It is an object with `i`, `j` and `shifts`, a tuple of those arrays, or
                without shifts a tuple (i, j) or an (m, 2) array.
            exclusions: (m, 2), the pairs of atoms whose nearest images do not interact.
            virial: Whether to compute the virial too.

        Returns:
            The energy, its terms and its derivatives, in the units of `prefactor`.
        """
        arguments = _inputs.arguments(positions, charges, box)
        s = self._structure(*arguments, pairs, exclusions)
        rows = to_device(np.column_stack([s.home, s.charges]))
        q, cell = to_device(s.charges), to_device(s.cell)

        parts = {
            name: self._pair_sum(function, listed, q, virial)
            for name, (function, listed) in s.lists.items()
        }
        # Beside the pairs the FFT costs little, and building kernels for each new grid would not.
        parts["reciprocal"] = s.waves.derivatives(rows, cell, virial, fused=False)
        if s.slab is not None:
            parts["slab"] = _terms.derivatives(
                self._slab_energy, to_device(s.slab), q, cell, virial
            )
        terms = {name: _energy_of(part, q) for name, part in parts.items()}
        volume = _inputs.volume(s.cell)
        terms |= self._constant_terms(s.charges, volume)

        # Both constant terms are squares, of each charge and of their sum.
        own = self._law.own(self._alpha) * s.charges
        background = self._law.background(self._alpha) / volume * s.charges.sum()
        total = Derivatives(
            mx.zeros((len(q), 3)),
            to_device(2 * self._prefactor * (own + background)),
            terms["background"] * mx.eye(3) if virial else None,
        )
        for part in parts.values():
            total = _added(total, part)
        return result(total, terms, self._units, *arguments)

    def energy(
        self,
        positions: Values,
        charges: Values,
        box: Values,
        pairs: PairsLike | None = None,
        exclusions: Values | None = None,
    ) -> mx.array:
        """The energy of `compute`, for `mx.grad` and `mx.jvp` by positions, charges and box.

        The host checks the values and chooses the pairs, so `mx.compile` and `mx.vmap` raise.

        Args:
            positions: (n, 3), inside the box or not, in the length unit of `prefactor`.
            charges: (n,), in its unit of charge.
            box: Three lengths, or the (3, 3) box vectors as rows.
            pairs: A neighbor list, which saves the search for pairs if it holds all that are within
                the cutoff. It is an object with `i`, `j` and `shifts`, a tuple of those arrays, or
                without shifts a tuple (i, j) or an (m, 2) array.
            exclusions: (m, 2), the pairs of atoms whose nearest images do not interact.

        Returns:
            A float32 scalar, in the energy unit of `prefactor`.
        """
        positions, charges, box = _inputs.arguments(positions, charges, box)
        s, units = self._structure(positions, charges, box, pairs, exclusions), self._units

        # Each quantity is its value from the host, rounded only once, plus its dependence on the
        # arguments through these changes, which are all zero.
        moved = units.per_length(_change(positions, s.home.shape))
        box_change = units.per_length(_inputs.lazy_box(_change(box, (3, 3))))
        q = to_device(s.charges) + units.per_charge(_change(charges, s.charges.shape))
        cell = to_device(s.cell) + box_change
        home = to_device(s.home) + moved - times(to_device(s.images), box_change)

        total = self._constant_energy(q, reciprocal_cell(cell)[1])
        for function, listed in s.lists.values():
            i, j = to_device(listed.i, np.int32), to_device(listed.j, np.int32)
            change = taken(moved, j) - taken(moved, i) + times(to_device(listed.shifts), box_change)
            squares = mx.square(to_device(units.per_length(listed.vectors)) + change).sum(axis=1)
            products = taken(q, i) * taken(q, j)
            total += self._prefactor * long_sum(products * function(squares, self._alpha))
        if s.slab is not None:
            total += self._slab_energy(to_device(s.slab) + moved, q, cell)
        return total + s.waves.energy(home, q, cell)

    def reciprocal(
        self, positions: Values, charges: Values, box: Values, virial: bool = False
    ) -> Result:
        """The reciprocal part of `compute` alone, without the self, net-charge and slab terms.

        Args:
            positions: (n, 3), inside the box or not, in the length unit of `prefactor`.
            charges: (n,), in its unit of charge.
            box: Three lengths, or the (3, 3) box vectors as rows.
            virial: Whether to compute the virial too.

        Returns:
            That energy and its derivatives, in the units of `prefactor`.
        """
        positions, charges, box = _inputs.arguments(positions, charges, box)
        cell, units = self._cell(box), self._units
        rows, largest_charge = _inputs.rows(positions, charges, cell)
        check_range(largest_charge, self.alpha, self.prefactor, self._law.power)
        rows, waves = units.rows(rows), self._serving(cell)
        part = waves.derivatives(
            rows, to_device(units.per_length(cell)), virial, fused=waves is self._reciprocal
        )
        terms = {"reciprocal": _energy_of(part, rows[:, 3])}
        return result(part, terms, units, positions, charges, box)

    def reciprocal_energy(self, positions: Values, charges: Values, box: Values) -> mx.array:
        """The energy of `reciprocal` in plain MLX, for every transform. It checks only shapes.

        Under `mx.compile` and `mx.vmap` the host cannot see the box. There, an object made from a
        tolerance gives NaN for a box that has far outgrown its mesh, as `mesh` does.

        Args:
            positions: (n, 3), inside the box or not, in the length unit of `prefactor`.
            charges: (n,), in its unit of charge.
            box: Three lengths, or the (3, 3) box vectors as rows.

        Returns:
            A float32 scalar, in the energy unit of `prefactor`.
        """
        x, q = _inputs.lazy("positions", positions), _inputs.lazy("charges", charges)
        _inputs.check_shapes(x.shape, q.shape)
        cell, units, waves = _inputs.lazy_box(box), self._units, self._reciprocal
        if self._plan is not None:
            with contextlib.suppress(ValueError):  # the box has no value yet, or is no box
                waves = self._serving(_inputs.box(cell))
        return waves.energy(units.per_length(x), units.per_charge(q), units.per_length(cell))

    def mesh(self, rows: Values, box: Values) -> mx.array:
        """The reciprocal part for a run loop. It is lazy, and checks only shapes.

        An object made from a tolerance gives NaN once a box vector is a quarter longer than its
        mesh was made for (half for `PME.like_openmm`).

        Args:
            rows: (n, 4), each atom's position and charge, in the units of `prefactor`.
            box: Three lengths, or the (3, 3) box vectors as rows.

        Returns:
            (n, 4): each atom's force and its share of the energy. All are zero if its charge is.
        """
        return self._units.results(self._reciprocal.forces(*self._working_rows_and_box(rows, box)))

    def mesh_virial(self, rows: Values, box: Values) -> tuple[mx.array, mx.array]:
        """`mesh`, and the virial of its energy. It is lazy, and checks only shapes.

        Args:
            rows: (n, 4), each atom's position and charge.
            box: Three lengths, or the (3, 3) box vectors as rows.

        Returns:
            The (n, 4) rows of `mesh`, and the (3, 3) virial: minus the derivative of their energy
            by strain, in units of energy. The self and net-charge terms are not in it.
        """
        found, virial = self._reciprocal.forces_and_virial(*self._working_rows_and_box(rows, box))
        return self._units.results(found), virial

    def constant_energy(self, charges: Values, volume: float) -> float:
        """The self and net-charge terms, which no position changes.

        Args:
            charges: (n,), in the charge unit of `prefactor`.
            volume: That of the box, in its unit of length cubed.

        Returns:
            The energy, summed in float64. Under a transform, MLX arguments give a float32 MLX
            scalar, with its derivatives by charges and volume.
        """
        charges, units = _inputs.argument("charges", charges), self._units
        per_volume = units.length**-3
        if (isinstance(charges, mx.array) or isinstance(volume, mx.array)) and in_transform():
            q = _inputs.lazy("charges", charges)
            _inputs.check_charges_shape(q.shape)
            if isinstance(volume, mx.array):
                size = units.per_length(units.per_length(units.per_length(volume.reshape(()))))
            else:
                size = mx.array(_inputs.positive("volume", volume) * per_volume)
            return self._constant_energy(units.per_charge(q), size)  # type: ignore[return-value]
        if isinstance(volume, mx.array):
            volume = _inputs.on_host("volume", volume).item()
        values = units.per_charge(_inputs.charges(charges))
        terms = self._constant_terms(values, _inputs.positive("volume", volume) * per_volume)
        return sum(terms.values())

    @abstractmethod
    def _resized(self, sizes: Floats) -> ReciprocalSum:
        """A reciprocal sum with at least these sizes, as a `Plan` means them."""

    def _working_rows_and_box(self, rows: Values, box: Values) -> tuple[mx.array, mx.array]:
        rows, units = _inputs.lazy("rows", rows), self._units
        if rows.ndim != 2 or rows.shape[1] != 4:
            raise ValueError(f"rows must have shape (n, 4), not {rows.shape}")
        return units.rows(rows), units.per_length(_inputs.lazy_box(box))

    def _keep_to(self, plan: Plan) -> None:
        """Make a new object keep to its tolerance in other boxes."""
        self._plan = plan
        self._reciprocal.inverse_longest = tuple((self._units.length / plan.longest).tolist())

    def _serving(self, cell: Floats) -> ReciprocalSum:
        """Our own, or one with more waves if the caller's `cell` needs that for the tolerance."""
        if self._plan is None or self._plan.serves(cell):
            return self._reciprocal
        return self._resized(self._plan.rule(cell))

    def _cell(self, box: Values) -> Floats:
        """The box in the caller's units."""
        cell = _inputs.box(box)
        lengths = np.linalg.norm(cell, axis=1)
        if not (lengths.min() * self.alpha > 1e-3 and lengths.max() * self.alpha < 1e6):
            raise ValueError(
                f"box vectors of lengths {lengths.tolist()} are out of all proportion to "
                f"1 / alpha = {1 / self.alpha:g}; are the box and the cutoff in the same unit?"
            )
        return cell

    def _structure(
        self,
        positions: Values,
        charges: Values,
        box: Values,
        pairs: PairsLike | None,
        exclusions: Values | None,
    ) -> Structure:
        cell, units = self._cell(box), self._units
        x, q = _inputs.atoms(positions, charges, cell)
        check_range(float(np.abs(q).max(initial=0)), self.alpha, self.prefactor, self._law.power)
        slab = units.per_length(_terms.centred_slab(x, cell, self.cutoff)) if self._slab else None
        excluded = excluded_pairs(exclusions, x, cell)
        direct = direct_pairs(pairs, excluded, x, cell, self.cutoff)
        waves = self._serving(cell)
        self._check_resolution(waves, cell)
        home, images = _inputs.wrapped(x, cell)
        return Structure(
            units.per_length(home),
            images,
            units.per_charge(q),
            units.per_length(cell),
            slab,
            {"direct": (self._law.screened, direct), "exclusions": (self._law.excluded, excluded)},
            waves,
        )

    def _check_resolution(self, waves: ReciprocalSum, cell: Floats) -> None:
        """Refuse given parameters that leave out waves of over half the weight of the longest."""
        lengths = np.linalg.norm(cell, axis=1)
        weights = np.exp(-((math.pi * waves.highest_waves / (self.alpha * lengths)) ** 2))
        if weights.max() > 0.5:
            raise ValueError(
                f"{self!r} is far too coarse for box vectors of lengths {lengths.tolist()}; use "
                "from_tolerance, and the same unit for the box and the cutoff"
            )

    def _pair_sum(
        self, function: PairFunction, pairs: Pairs, charges: mx.array, virial: bool
    ) -> Derivatives:
        forces, potential = mx.zeros((charges.size, 3)), mx.zeros(charges.size)
        stress = mx.zeros((3, 3))
        for start in range(0, len(pairs.i), BATCH):
            batch = pairs.chosen(slice(start, start + BATCH))
            i, j = to_device(batch.i, np.int32), to_device(batch.j, np.int32)
            vectors = to_device(self._units.per_length(batch.vectors))
            x, y, z = vectors.T
            qi, qj = charges[i] * self._prefactor, charges[j] * self._prefactor
            (value,), (slope,) = mx.vjp(
                lambda s: function(s, self._alpha), [x * x + y * y + z * z], [-2 * qi * charges[j]]
            )
            on_j = vectors * slope[:, None]
            forces = forces.at[j].add(on_j).at[i].subtract(on_j)
            potential = potential.at[i].add(qj * value).at[j].add(qi * value)
            if virial:
                stress += outer_sum(vectors, on_j)
            mx.eval(forces, potential, stress)  # none stems from an array of the caller's
        return Derivatives(forces, potential, stress if virial else None)

    def _slab_energy(self, positions: mx.array, charges: mx.array, box: mx.array) -> mx.array:
        return self._prefactor * _terms.slab_energy(positions, charges, box)

    def _constant_energy(self, charges: mx.array, volume: mx.array) -> mx.array:
        own = self._law.own(self._alpha) * long_sum(charges * charges)
        background = self._law.background(self._alpha) * mx.square(long_sum(charges)) / volume
        return self._prefactor * (own + background)

    def _constant_terms(self, charges: Floats, volume: float) -> dict[str, float]:
        own = self._law.own(self._alpha) * float((charges * charges).sum())
        background = self._law.background(self._alpha) * float(charges.sum()) ** 2 / volume
        return {"self": self._prefactor * own, "background": self._prefactor * background}


def _energy_of(part: Derivatives, charges: mx.array) -> float:
    """Every term is quadratic in the charges."""
    return 0.5 * float(to_host(charges * part.potential).sum(dtype=np.float64))


def _added(a: Derivatives, b: Derivatives) -> Derivatives:
    virial = None if a.virial is None or b.virial is None else a.virial + b.virial
    return Derivatives(a.forces + b.forces, a.potential + b.potential, virial)


def _change(values: Values, shape: tuple[int, ...]) -> mx.array:
    """Zeros, with the derivatives of `values`."""
    if not isinstance(values, mx.array):
        return mx.zeros(shape)
    rounded = _inputs.lazy("values", values)
    return rounded - mx.stop_gradient(rounded)
