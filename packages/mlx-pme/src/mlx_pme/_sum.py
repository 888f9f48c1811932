"""The whole Ewald sum, around a reciprocal part that a subclass supplies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import mlx.core as mx
import numpy as np

from . import _inputs, _terms
from ._geometry import long_sum, outer_sum, reciprocal_cell, times
from ._inputs import Floats, Values
from ._pairs import Pairs, PairsLike, direct_pairs, excluded_pairs
from ._simt import to_device, to_host
from ._terms import Derivatives

# Pairs that `compute` evaluates at a time, which bounds the memory of the intermediate arrays.
BATCH = 1 << 19

PairFunction = Callable[[mx.array, float], mx.array]  # of squared distances and alpha


@dataclass(frozen=True)
class Result:
    """An energy and its derivatives, in the caller's atom order."""

    energy: mx.array
    """A float32 scalar."""
    forces: mx.array
    """(n, 3)."""
    potential: mx.array
    """(n,): the derivative of the energy by each charge."""
    virial: mx.array | None
    """(3, 3), if asked for: minus the derivative by strain. Its trace over 3 V is a pressure."""
    terms: Mapping[str, float]
    """The parts of the energy, each summed in float64."""


class EwaldSum(ABC):
    def __init__(self, alpha: float, cutoff: float, prefactor: float, slab: bool) -> None:
        self._alpha = _inputs.positive("alpha", alpha)
        self._cutoff = _inputs.positive("cutoff", cutoff)
        self._prefactor = _inputs.positive("prefactor", prefactor)
        self._slab = slab

    @property
    def alpha(self) -> float:
        """The direct sum is of erfc(alpha r) / r."""
        return self._alpha

    @property
    def cutoff(self) -> float:
        return self._cutoff

    @property
    def prefactor(self) -> float:
        """Coulomb's constant, in the caller's units."""
        return self._prefactor

    @property
    def route(self) -> str:
        """What computes the reciprocal part on the default device: "kernels" or "plain"."""
        return "plain"

    @abstractmethod
    def reciprocal_energy(self, positions: mx.array, charges: mx.array, box: mx.array) -> mx.array:
        """The reciprocal energy in plain MLX, for a 3x3 `box`.

        It is lazy and checks nothing, so it works under `mx.compile` as well as `mx.grad`.
        """

    def mesh(self, rows: mx.array, box: mx.array) -> mx.array:
        """The reciprocal part for a run loop: lazy, and unchecked.

        `rows` is (n, 4) float32 of position and charge, and `box` 3x3. Each row of the result is
        a force and the atom's share of the energy, and is zero if the charge is.
        """
        return _terms.mesh_rows(self.reciprocal_energy, rows, box)

    def constant_energy(self, charges: Values, volume: float) -> float:
        """The self and net-charge terms, which no position changes, in float64."""
        q = _inputs.on_host("charges", charges).astype(np.float64)
        return sum(self._constant_terms(q, _inputs.positive("volume", volume)).values())

    def reciprocal(
        self, positions: Values, charges: Values, box: Values, virial: bool = False
    ) -> Result:
        """The reciprocal part alone, without the self, net-charge and slab terms."""
        cell = _inputs.box(box)
        rows = _inputs.rows(positions, charges, cell)
        part = self._reciprocal(rows, to_device(cell), virial, fused=True)
        energy = _energy_of(part, rows[:, 3])
        return _result(part, {"reciprocal": energy}, (positions, charges, box))

    def compute(
        self,
        positions: Values,
        charges: Values,
        box: Values,
        pairs: PairsLike | None = None,
        exclusions: Values | None = None,
        virial: bool = False,
    ) -> Result:
        """The whole Coulomb energy, with forces and the potential at each atom.

        `pairs` must hold every pair within the cutoff, and may hold more, or both directions. It
        is an object with `i`, `j` and `shifts`, a tuple of those arrays, or without shifts a tuple
        (i, j) or an (m, 2) array. By default SciPy finds them. `exclusions` is (m, 2): pairs whose
        nearest images do not interact.
        """
        cell = _inputs.box(box)
        x, q = _inputs.atoms(positions, charges, cell)
        slab = _terms.centred_slab(x, cell, self.cutoff) if self._slab else None
        lists = self._lists(x, cell, pairs, exclusions)
        rows = to_device(np.column_stack([_inputs.wrapped(x, cell)[0], q]))
        device_charges, device_box = to_device(q), to_device(cell)

        parts = {
            name: self._pair_sum(function, listed, device_charges, virial)
            for name, (function, listed) in lists.items()
        }
        # Beside the pairs the FFT costs little, and building kernels for each new grid would not.
        parts["reciprocal"] = self._reciprocal(rows, device_box, virial, fused=False)
        if slab is not None:
            parts["slab"] = _terms.derivatives(
                self._slab_energy, to_device(slab), device_charges, device_box, virial
            )
        terms = {name: _energy_of(part, device_charges) for name, part in parts.items()}
        volume = _inputs.volume(cell)
        terms |= self._constant_terms(q, volume)

        # Both constant terms are squares, of each charge and of their sum.
        own = _terms.self_energy(1.0, self.alpha) * q
        background = _terms.background_energy(1.0, volume, self.alpha) * q.sum()
        total = Derivatives(
            mx.zeros((len(q), 3)),
            to_device(2 * self.prefactor * (own + background)),
            terms["background"] * mx.eye(3) if virial else None,
        )
        for part in parts.values():
            total = _added(total, part)
        return _result(total, terms, (positions, charges, box))

    def energy(
        self,
        positions: Values,
        charges: Values,
        box: Values,
        pairs: PairsLike | None = None,
        exclusions: Values | None = None,
    ) -> mx.array:
        """The energy of `compute` in plain MLX, for `mx.grad` by positions, charges and box.

        The host checks the values and chooses the pairs, so it does not run under `mx.compile`.
        """
        cell = _inputs.box(box)
        x, q = _inputs.atoms(positions, charges, cell)
        slab = _terms.centred_slab(x, cell, self.cutoff) if self._slab else None
        lists = self._lists(x, cell, pairs, exclusions)

        # Each quantity is its value from the host, rounded only once, plus its dependence on the
        # arguments through these changes, which are all zero.
        moved, box_change = _change(positions, x.shape), _change(box, cell.shape)
        box_change = mx.diag(box_change) if box_change.ndim == 1 else box_change
        traced_charges = to_device(q) + _change(charges, q.shape)
        traced_box = to_device(cell) + box_change
        home, images = _inputs.wrapped(x, cell)
        traced_home = to_device(home) + moved - times(to_device(images), box_change)

        total = _terms.self_energy(long_sum(traced_charges * traced_charges), self.alpha)
        volume = reciprocal_cell(traced_box)[1]
        total += _terms.background_energy(traced_charges.sum(), volume, self.alpha)
        for function, listed in lists.values():
            i, j = to_device(listed.i, np.int32), to_device(listed.j, np.int32)
            change = moved[j] - moved[i] + times(to_device(listed.shifts), box_change)
            squares = mx.square(to_device(listed.vectors) + change).sum(axis=1)
            total += long_sum(traced_charges[i] * traced_charges[j] * function(squares, self.alpha))
        if slab is not None:
            total += _terms.slab_energy(to_device(slab) + moved, traced_charges, traced_box)
        reciprocal = self.reciprocal_energy(traced_home, traced_charges, traced_box)
        return self.prefactor * total + reciprocal

    def _reciprocal(self, rows: mx.array, box: mx.array, virial: bool, fused: bool) -> Derivatives:
        return _terms.derivatives(self.reciprocal_energy, rows[:, :3], rows[:, 3], box, virial)

    def _lists(
        self, positions: Floats, cell: Floats, pairs: PairsLike | None, exclusions: Values | None
    ) -> dict[str, tuple[PairFunction, Pairs]]:
        excluded = excluded_pairs(exclusions, positions, cell)
        direct = direct_pairs(pairs, excluded, positions, cell, self.cutoff)
        return {"direct": (_terms.screened, direct), "exclusions": (_terms.excluded, excluded)}

    def _pair_sum(
        self, function: PairFunction, pairs: Pairs, charges: mx.array, virial: bool
    ) -> Derivatives:
        forces, potential = mx.zeros((charges.size, 3)), mx.zeros(charges.size)
        stress = mx.zeros((3, 3))
        for start in range(0, len(pairs.i), BATCH):
            batch = pairs.chosen(slice(start, start + BATCH))
            i, j = to_device(batch.i, np.int32), to_device(batch.j, np.int32)
            vectors = to_device(batch.vectors)
            x, y, z = vectors.T
            qi, qj = charges[i] * self.prefactor, charges[j] * self.prefactor
            (value,), (slope,) = mx.vjp(
                lambda s: function(s, self.alpha), [x * x + y * y + z * z], [-2 * qi * charges[j]]
            )
            on_j = vectors * slope[:, None]
            forces = forces.at[j].add(on_j).at[i].subtract(on_j)
            potential = potential.at[i].add(qj * value).at[j].add(qi * value)
            if virial:
                stress += outer_sum(vectors, on_j)
            mx.eval(forces, potential, stress)
        return Derivatives(forces, potential, stress if virial else None)

    def _slab_energy(self, positions: mx.array, charges: mx.array, box: mx.array) -> mx.array:
        return self.prefactor * _terms.slab_energy(positions, charges, box)

    def _constant_terms(self, charges: Floats, volume: float) -> dict[str, float]:
        own = _terms.self_energy(float((charges * charges).sum()), self.alpha)
        background = _terms.background_energy(float(charges.sum()), volume, self.alpha)
        return {"self": self.prefactor * own, "background": self.prefactor * background}


def _result(found: Derivatives, terms: dict[str, float], arguments: tuple[Values, ...]) -> Result:
    """Ties the arrays to the arguments, so that `mx.grad` raises where it would have found zero."""
    arrays = [mx.array(sum(terms.values())), *(a for a in found if a is not None)]
    tied: Any = mx.custom_function(lambda *given: given[: len(arrays)])
    tied.vjp(_refuse)
    tied.jvp(_refuse)
    energy, forces, potential, *virial = tied(
        *arrays, *(a for a in arguments if isinstance(a, mx.array))
    )
    return Result(energy, forces, potential, virial[0] if virial else None, terms)


def _refuse(*_: object) -> NoReturn:
    raise ValueError("a Result cannot be differentiated; use energy or reciprocal_energy")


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
    return (values - mx.stop_gradient(values)).astype(mx.float32)
