"""The stage that derives each atom's charge and Lennard-Jones values from parameters."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import mlx.core as mx
import numpy as np

from ... import _simt
from ...dispersion import tail_of_sums
from ...system import MixedLennardJones, Nonbonded, Offsets
from ..force_field import charge_scale
from ..interface import Configuration
from ..transfer import rows_of

# In kJ/mol. An epsilon this close to zero is what rounding has left of offsets that cancel.
NO_DEPTH = 1e-7
VECTOR = "all parameters"  # among those of a force

_KERNEL = _simt.Kernel(
    Path(__file__).parent / "offset_atoms.h", defines={"NO_DEPTH": f"{NO_DEPTH}f"}, grain=4096
)


def first_values(offsets: Sequence[Offsets]) -> Mapping[str, float]:
    """For a force's `parameters`."""
    return MappingProxyType({each.parameter: float(each.value) for each in offsets})


def as_vector(parameters: Mapping[str, Any]) -> Mapping[str, mx.array]:
    """For a force's `derive`: they in order, and then zeros, as a kernel reads at least eight."""
    numbers = [value.reshape(1) for value in parameters.values()]
    return {VECTOR: mx.concatenate([*numbers, mx.zeros(8)])} if numbers else {}


class AtomValues:
    """The values of a scheme's atoms, with those of its `offsets` that the caller depends on."""

    def __init__(self, nonbonded: Nonbonded, offsets: Sequence[Offsets], kernels: bool) -> None:
        self._nonbonded, self._kernels = nonbonded, kernels
        self.offsets = {each.parameter: each for each in offsets}
        self._of_parameter: dict[str, mx.array] = {}  # `_scales`, once they are needed
        self._units = np.array([charge_scale(nonbonded), 1, 1])
        lj, count = nonbonded.lennard_jones, len(nonbonded.charges)
        wells = (
            (lj.sigma, lj.epsilon) if isinstance(lj, MixedLennardJones) else np.zeros((2, count))
        )
        self._base = rows_of(np.column_stack([nonbonded.charges, *wells]) * self._units)
        atoms = np.concatenate([np.empty(0, int), *(each.atoms for each in offsets)])
        scales = np.concatenate([np.empty((0, 3)), *(each.scales for each in offsets)])
        numbers = np.repeat(np.arange(len(offsets)), [len(each.atoms) for each in offsets])
        order = np.argsort(atoms, kind="stable")
        table = np.c_[scales * self._units, numbers][order]
        self._table = _simt.to_device(np.pad(table, [(0, 2), (0, 0)]))
        starts = np.searchsorted(atoms[order], np.arange(count + 8))
        self._starts = _simt.to_device(starts, np.int32)
        self._in_order = _simt.to_device(np.r_[np.arange(count), [-1] * 8], np.int32)

    def of_rows(self, at: Configuration, rows: mx.array) -> tuple[mx.array, mx.array]:
        """`rows` with the present charges, and (rows, 2) their a and b of nonbonded.h."""
        if not self._kernels:
            values = self.in_order_of(at, rows, self.of_atoms(at.parameters))
            return mx.concatenate([rows[:, :3], values[:, :1]], axis=1), values[:, 1:]
        charged, wells = _KERNEL(
            len(rows),
            rows=rows,
            atoms=self._atoms_of(at, rows),
            base=self._base,
            starts=self._starts,
            offsets=self._table,
            parameters=at.parameters[VECTOR] if self.offsets else self._table,
            charged=rows.shape,
            wells=(len(rows), 2),
        )
        return charged, wells

    def of_atoms(self, parameters: Mapping[str, Any]) -> mx.array:
        """(atoms, 3): the scaled charge, and a and b, in plain MLX."""
        values = self._base[:, :3]
        for name in self.offsets:
            values = values + parameters[name] * self._scales(name)
        charges, sigma, epsilon = values[:, 0], values[:, 1], values[:, 2]
        depth = mx.where(mx.abs(epsilon) <= NO_DEPTH, 0, mx.sqrt(48 * epsilon))
        return mx.stack([charges, sigma / 2 * (epsilon > 0), depth], axis=1)

    def slopes(self, parameters: Mapping[str, Any], name: str) -> mx.array:
        """The derivative of `of_atoms`. That of b is infinite where an epsilon leaves zero."""
        scales, b = self._scales(name), self.of_atoms(parameters)[:, 2]
        of_b = mx.where(scales[:, 2] == 0, 0, 24 * scales[:, 2] / b)
        return mx.stack([scales[:, 0], scales[:, 1] / 2, of_b], axis=1)

    def in_order_of(self, at: Configuration, rows: mx.array, values: mx.array) -> mx.array:
        """(atoms, 3) `values`, for each of `rows`. Padding has zeros."""
        return mx.pad(values, [(0, 1), (0, 0)])[self._atoms_of(at, rows)[: len(rows)]]

    def tail(self, wells: mx.array) -> mx.array:
        """(2,) the coefficient and the constant of the tail correction, for each atom's a and b."""
        powers = [wells[:, 1] / math.sqrt(48)]  # the root of epsilon, times powers of sigma / 2
        for _ in range(12):
            powers.append(powers[-1] * wells[:, 0])
        moments, atoms = mx.stack(powers).sum(axis=1), len(wells)

        def over_pairs(n: int) -> mx.array:
            """As `dispersion._sum_over_pairs`."""
            ways = mx.array([math.comb(n, k) for k in range(n + 1)])
            with_itself = 2**n * mx.square(powers[n // 2]).sum()
            return 2 * mx.add((ways * moments[: n + 1] * moments[n::-1]).sum(), with_itself)

        pairs, modifier = atoms * (atoms + 1) // 2, self._nonbonded.modifier
        tail: Any = tail_of_sums(over_pairs(12), over_pairs(6), atoms, pairs, modifier)
        return mx.stack([tail.coefficient, tail.constant])

    def _scales(self, name: str) -> mx.array:
        if name not in self._of_parameter:
            each, scales = self.offsets[name], np.zeros((len(self._base), 3))
            np.add.at(scales, each.atoms, each.scales * self._units)
            self._of_parameter[name] = _simt.to_device(scales, wait=False)
        return self._of_parameter[name]

    def _atoms_of(self, at: Configuration, rows: mx.array) -> mx.array:
        schedule = at.lists.schedule
        return schedule.atoms if schedule and rows is at.by_slot else self._in_order
