"""The whole Ewald sum, around a reciprocal part that a subclass supplies.

The public methods take and give the caller's units. The private ones work in those of _units.py.
"""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import mlx.core as mx
import numpy as np

from . import _inputs
from ._geometry import long_sum, outer_sum, split_sums
from ._inputs import Floats, Values
from ._laws import COULOMB, Law
from ._pairs import PairsLike
from ._plan import Plan, most_of
from ._reciprocal import ReciprocalSum
from ._result import Result, result
from ._simt import in_transform, to_device, to_host
from ._terms import Derivatives
from ._units import Units, check_range
from ._whole import arguments, routes, rules
from ._whole.kernels import MAX_WAVES
from ._whole.structures import Settings, Structures, joined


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
        self._reach = 0.0  # as in `Settings`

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
        box: Values | None,
        pairs: PairsLike | None = None,
        exclusions: Values | None = None,
        virial: bool = False,
    ) -> Result:
        """The whole energy, with forces and the potential at each atom.

        Args:
            positions: (n, 3), inside the box or not, in the length unit of `prefactor`.
            charges: (n,), in its unit of charge.
            box: Three lengths, or the (3, 3) box vectors as rows. None is open space.
            pairs: A neighbor list, as for `energy`. It is checked, and never changes the result.
            exclusions: (m, 2), the pairs of atoms whose nearest images do not interact.
            virial: Whether to compute the virial too.

        Returns:
            The energy, its terms and its derivatives, in the units of `prefactor`.
        """
        positions, charges, cell = _inputs.arguments(positions, charges, box)
        charges = _inputs.array("charges", charges)
        _inputs.check_charges_shape(charges.shape)
        settings, s, cells = self._read(positions, charges, cell, pairs, exclusions, None)
        if cells is None or not _inputs.readable(*s):
            raise ValueError("compute does not run under mx.compile or vmap; use energy")
        s = s.constant()
        found = routes.evaluated(settings, s, strict=True)

        shares = found.shares | {"squares": s.charges * s.charges, "net": s.charges}
        totals = dict.fromkeys(shares, 0.0)
        if len(s.charges):
            sums = split_sums(mx.stack(list(shares.values())))
            read = to_host(mx.concatenate([arguments.survey(s, sums), sums.flatten()]))
            self._verify(settings, s, read[:2], any_charge=True)
            whole, rest, unit = read[2:].reshape(3, -1).astype(np.float64)
            totals = dict(zip(shares, ((whole + rest) * unit).tolist(), strict=True))
        names = ["direct", "exclusions", "reciprocal", *(["slab"] if self._slab else [])]
        terms = {name: totals.get(name, 0.0) for name in names} | {"self": 0.0, "background": 0.0}
        if box is not None:
            if not isinstance(charges, mx.array):  # the host has them with all their digits
                values = self._units.per_charge(_inputs.charges(charges))
                totals |= {"squares": float(values @ values), "net": float(values.sum())}
            volume = _inputs.volume(self._units.per_length(cells[0]))
            terms |= self._constant_terms(totals["squares"], totals["net"], volume)

        by_x, potential, by_box = found.gradient
        stress = None
        if virial:
            stress = -outer_sum(s.positions, by_x) - outer_sum(s.boxes[0, ...], by_box[0, ...])
        total = Derivatives(-by_x, potential, stress)
        return result(total, terms, self._units, positions, charges, cell)

    def energy(
        self,
        positions: Values,
        charges: Values,
        box: Values | None,
        pairs: PairsLike | None = None,
        exclusions: Values | None = None,
        *,
        batch: Values | None = None,
    ) -> mx.array:
        """The whole energy of a structure, or of each of a batch, for all of MLX's transforms.

        It has derivatives by positions, charges and box. Bad values raise a ValueError, or give
        NaN under `mx.compile` and `mx.vmap`.

        Args:
            positions: (n, 3), inside the box or not, in the length unit of `prefactor`.
            charges: (n,), in its unit of charge, or (n, channels). Channels do not interact. Atoms
                without charge may pad a structure.
            box: Three lengths, or the (3, 3) box vectors as rows. None is open space. With
                `batch` it may be (structures, 3, 3), where zeros are open space.
            pairs: A neighbor list with all pairs within the cutoff. The kernels find their own, so
                it is needed only where they cannot run: under `mx.compile` on the CPU. It is an
                object with `i`, `j` and `shifts`, a tuple of those arrays, or without shifts a
                tuple (i, j) or an (m, 2) array.
            exclusions: (m, 2), the pairs of atoms whose nearest images do not interact.
            batch: (n,) integers, the structure of each atom, in any order.

        Returns:
            Float32, in the energy unit of `prefactor`: a scalar, or (structures,) with `batch`.
            Channels add a last axis.
        """
        settings, s, _ = self._read(positions, charges, box, pairs, exclusions, batch)
        energies = self._by_channel(rules.energies, settings, s)
        return energies.squeeze(0) if batch is None else energies

    def potential(
        self,
        positions: Values,
        charges: Values,
        box: Values | None,
        pairs: PairsLike | None = None,
        exclusions: Values | None = None,
        *,
        batch: Values | None = None,
    ) -> mx.array:
        """The potential at each atom: the derivative of `energy` by its charge.

        It has the same transforms as `energy`, and is linear in the charges.

        Args:
            positions: (n, 3), inside the box or not, in the length unit of `prefactor`.
            charges: (n,), in its unit of charge, or (n, channels). An uncharged atom is a probe.
            box: As for `energy`.
            pairs: As for `energy`.
            exclusions: (m, 2), the pairs of atoms whose nearest images do not interact.
            batch: (n,) integers, the structure of each atom, in any order.

        Returns:
            Float32, shaped like `charges`, in the units of `prefactor`.
        """
        settings, s, _ = self._read(positions, charges, box, pairs, exclusions, batch)
        return self._units.per_charge(self._by_channel(rules.potentials, settings, s))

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
        self._check_range(largest_charge)
        rows, waves = units.rows(rows), self._serving(cell[None])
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
                waves = self._serving(_inputs.box(cell)[None])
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
                traced = units.per_length(units.per_length(units.per_length(volume.reshape(()))))
            else:
                traced = mx.array(_inputs.positive("volume", volume) * per_volume)
            return self._constant_energy(units.per_charge(q), traced)  # type: ignore[return-value]
        if isinstance(volume, mx.array):
            volume = _inputs.on_host("volume", volume).item()
        values = units.per_charge(_inputs.charges(charges))
        size = _inputs.positive("volume", volume) * per_volume
        terms = self._constant_terms(float((values * values).sum()), float(values.sum()), size)
        return sum(terms.values())

    @abstractmethod
    def _resized(self, sizes: Floats) -> ReciprocalSum:
        """A reciprocal sum with at least these sizes, as a `Plan` means them."""

    def _working_rows_and_box(self, rows: Values, box: Values) -> tuple[mx.array, mx.array]:
        rows, units = _inputs.lazy("rows", rows), self._units
        if rows.ndim != 2 or rows.shape[1] != 4:
            raise ValueError(f"rows must have shape (n, 4), not {rows.shape}")
        return units.rows(rows), units.per_length(_inputs.lazy_box(box))

    def _keep_to(self, plan: Plan, last_wave: float | None = None) -> None:
        """Make a new object keep to its tolerance in other boxes.

        With `last_wave`, a small structure takes the wave vectors whose Gaussian is at least that.
        """
        self._plan = plan
        self._reciprocal.inverse_longest = tuple((self._units.length / plan.longest).tolist())
        if last_wave is not None:
            self._reach = self._alpha * math.sqrt(-math.log(last_wave)) / math.pi

    def _serving(self, cells: Floats) -> ReciprocalSum:
        """Our own, or one with more waves if the caller's (n, 3, 3) cells need that."""
        if self._plan is None or all(map(self._plan.serves, cells)):
            return self._reciprocal
        return self._resized(most_of(self._plan.rule, cells))

    def _settings(self, cells: Floats | None, reach: float) -> Settings:
        """`cells` are the caller's boxes, if they have values. Under `mx.vmap` they come later."""
        units = self._units

        def serving(boxes: Floats) -> ReciprocalSum:
            # Open space needs no mesh, and a box that is no box gives NaN on any.
            lengths = np.linalg.norm(boxes, axis=2).prod(axis=1)
            return self._serving(boxes[np.isfinite(lengths) & (lengths > 0)])

        def waves(s: Structures) -> ReciprocalSum:
            if cells is not None:
                return serving(cells)
            if _inputs.readable(s.boxes):
                return serving(to_host(s.boxes).astype(np.float64) * units.length)
            return self._reciprocal

        cutoff = units.per_length(self.cutoff)
        return Settings(self._alpha, cutoff, self._prefactor, self._law, self._slab, waves, reach)

    def _cell(self, box: Values) -> Floats:
        """The box in the caller's units."""
        cell = _inputs.box(box)
        self._check_proportion(np.linalg.norm(cell, axis=1)[None])
        return cell

    def _read(
        self,
        positions: Values,
        charges: Values,
        box: Values | None,
        pairs: PairsLike | None,
        exclusions: Values | None,
        batch: Values | None,
    ) -> tuple[Settings, Structures, Floats | None]:
        charges = _inputs.array("charges", charges)
        s, cells = arguments.read(
            positions, charges, box, pairs, exclusions, batch, self.cutoff, self._slab
        )
        reach = self._reach
        if cells is not None:
            lengths = np.linalg.norm(cells[_inputs.periodic(cells)], axis=2)
            self._check_proportion(lengths)
            if self._plan is None:
                self._check_resolution(lengths)
            if (np.prod(self._units.per_length(lengths) * reach + 1, axis=1) > MAX_WAVES / 2).any():
                reach = 0.0
        if isinstance(charges, np.ndarray):  # before they are rounded, or converted
            self._check_range(float(np.abs(charges).max(initial=0)))
        length, charge = self._units.per_length, self._units.per_charge
        s = s.at([length(s.positions), charge(s.charges), length(s.boxes)])
        settings = self._settings(cells, reach)
        return settings, routes.without_spare_pairs(settings, s), cells

    def _by_channel(
        self,
        function: Callable[[Settings, Structures], rules.Arrays],
        settings: Settings,
        s: Structures,
    ) -> mx.array:
        """The one result of `function`. Each channel of charge is a copy of the batch."""
        if s.charges.ndim == 1:
            (found,) = function(settings, s)
        else:
            channels = s.charges.shape[1]
            (found,) = function(settings, joined(s, [None, 1, *[None] * 4], channels))
            found = found.reshape(channels, len(found) // channels).T
        survey = arguments.survey(s, found)
        if _inputs.readable(survey):
            self._verify(settings, s, to_host(survey), any_charge=False)
        return found

    def _verify(self, settings: Settings, s: Structures, survey: Floats, any_charge: bool) -> None:
        """Raise for whatever has spoilt the sum."""
        units, (largest_charge, signal) = self._units, survey.tolist()
        if not math.isfinite(signal):
            x, q, boxes = s.coordinates
            arguments.check_values(s.at([x * units.length, q * units.charge, boxes * units.length]))
        self._check_range(largest_charge * units.charge)
        if math.isfinite(signal):
            return
        arguments.name_coinciding_atoms(s, settings.cutoff, any_charge)
        raise ValueError(
            f"the sum is not finite: atoms all but coincide, or the cutoff {self.cutoff:g} reaches "
            "over a million images of the box"
        )

    def _check_range(self, largest_charge: float) -> None:
        check_range(largest_charge, self.alpha, self.prefactor, self._law.power)

    def _check_proportion(self, lengths: Floats) -> None:
        """`lengths` are those of the vectors of each box, (n, 3)."""
        wrong = ~((lengths * self.alpha > 1e-3) & (lengths * self.alpha < 1e6)).all(axis=1)
        if wrong.any():
            raise ValueError(
                f"box vectors of lengths {lengths[wrong][0].tolist()} are out of all proportion to "
                f"1 / alpha = {1 / self.alpha:g}; are the box and the cutoff in the same unit?"
            )

    def _check_resolution(self, lengths: Floats) -> None:
        """Refuse given parameters that leave out waves of over half the weight of the longest."""
        highest = self._reciprocal.highest_waves
        coarse = (np.exp(-((math.pi * highest / (self.alpha * lengths)) ** 2)) > 0.5).any(axis=1)
        if coarse.any():
            raise ValueError(
                f"{self!r} is far too coarse for box vectors of lengths "
                f"{lengths[coarse][0].tolist()}; use from_tolerance, and the same unit for the box "
                "and the cutoff"
            )

    def _constant_energy(self, charges: mx.array, volume: mx.array) -> mx.array:
        own = self._law.own(self._alpha) * long_sum(charges * charges)
        background = self._law.background(self._alpha) * mx.square(long_sum(charges)) / volume
        return self._prefactor * (own + background)

    def _constant_terms(self, squares: float, net: float, volume: float) -> dict[str, float]:
        """From the sum of the squares of the charges, and their sum."""
        own = self._law.own(self._alpha) * squares
        background = self._law.background(self._alpha) * net**2 / volume
        return {"self": self._prefactor * own, "background": self._prefactor * background}


def _energy_of(part: Derivatives, charges: mx.array) -> float:
    """Every term is quadratic in the charges."""
    return 0.5 * float(to_host(charges * part.potential).sum(dtype=np.float64))
