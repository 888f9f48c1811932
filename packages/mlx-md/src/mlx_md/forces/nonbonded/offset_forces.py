"""The pair force and the mesh of a scheme whose atoms' values are not those that the state carries:
they follow parameters, or belong to a further scheme."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import mlx.core as mx
import numpy as np

from ...dispersion import is_on
from ...model.arrays import Floats
from ...system import Nonbonded, System
from ..geometry import volume
from ..interface import Configuration, Contribution, Term, Wanted
from ..libraries import Libraries
from .direct import Direct
from .mesh import Grid, Mesh, constant_term
from .offsets import AtomValues, as_vector, first_values
from .pair_function import Splitting, slope_kernel

# An atom with this scaled charge moves nothing, and its energy tells the potential where it is.
PROBE = 1e-12


class OffsetDirect(Direct):
    def __init__(
        self, nonbonded: Nonbonded, splitting: Splitting, periodic: bool, kernels: bool
    ) -> None:
        super().__init__(nonbonded, splitting, periodic, kernels)
        # Also those that change no atom, so that each parameter has a force to answer for it.
        self._values = AtomValues(nonbonded, nonbonded.offsets, kernels)
        self.parameters = first_values(nonbonded.offsets)
        self.slopes_agree: Callable[[], bool] = lambda: True  # runs the self-check of that kernel
        self._has_wells = any(each.changes_lennard_jones for each in nonbonded.offsets)
        self._has_tail = self._has_wells and is_on(nonbonded.dispersion)
        if self._has_tail:
            # The formula's value moves to the device. What the user's own adds to it stays.
            rest = nonbonded.dispersion - replace(nonbonded, dispersion=True).dispersion
            self._terms["dispersion_correction"] = Term(2, times_volume=rest)

    def derive(self, parameters: Mapping[str, Any]) -> Mapping[str, mx.array]:
        return as_vector(parameters)

    def precompute(self, at: Configuration) -> tuple[mx.array, mx.array]:
        rows, wells = self._values.of_rows(at, self._rows(at))
        return rows, wells if self._has_wells else at.lists.prepared.get(self.name, self._of_atoms)

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        result = self._sums(at, at.precomputed[0], at.precomputed[1], wanted)
        names = [name for name in wanted.derivatives if name in self.parameters]
        derivatives = {name: self._derivative(at, name) for name in names}
        if self._has_tail and (wanted.energies or wanted.virial):
            wells, size = self._values.of_atoms(self._of_tail(at))[:, 1:], volume(at.box)
            coefficient, constant = mx.split(self._values.tail(wells), 2)
            if (shares := result.energies) is not None:
                row = (coefficient / size + constant) * mx.array([[0, 0, 1]])
                shares = mx.pad(shares[:, :2], [(0, 0), (0, 1)])
                result = result._replace(energies=mx.concatenate([shares, row]))
            if result.virial is not None:
                result = result._replace(virial=result.virial + coefficient / size * mx.eye(3))
        return result._replace(derivatives=derivatives)

    def _of_tail(self, at: Configuration) -> dict[str, Any]:
        """The parameters as the tail correction has them."""
        kept = {n: each.value for n, each in self._values.offsets.items() if not each.in_tail}
        return {**at.parameters, **kept}

    def _derivative(self, at: Configuration, name: str) -> mx.array:
        values, (rows, wells) = self._values, at.precomputed
        slopes = values.slopes(at.parameters, name)
        by_row = values.in_order_of(at, self._rows(at), slopes)
        columns = [k for k in range(3) if values.offsets[name].scales[:, k].any()]
        total = mx.array(0.0)
        for column in columns:
            total = total + self._along(at, rows, wells, column, by_row[:, column : column + 1])
        offsets = values.offsets[name]
        if self._has_tail and offsets.in_tail and offsets.changes_lennard_jones:
            in_tail = self._of_tail(at)
            own, slopes = values.of_atoms(in_tail)[:, 1:], values.slopes(in_tail, name)
            weights = mx.stack([1 / volume(at.box), mx.array(1.0)])
            gradient = mx.grad(lambda own: (values.tail(own) * weights).sum())(own)
            total = total + (gradient * slopes[:, 1:]).sum()
        return total

    def _along(
        self, at: Configuration, rows: mx.array, wells: mx.array, column: int, change: mx.array
    ) -> mx.array:
        """The energy's slope along a (rows, 1) change of the charge, a or b, by `column`."""
        if self._kernels:
            if not self.slopes_agree():
                raise RuntimeError(
                    "a derivative's kernel is wrong on this device: see `mlx-md check`"
                )
            if column == 0:
                wells = mx.broadcast_to(rows[:, 3:], (len(rows), 2))
            changes = mx.concatenate([rows[:, :3], change], axis=1)
            kernel = slope_kernel(self._definitions)
            shares = self._launch(kernel, at, changes, wells, Wanted(energies=True)).energies
            assert shares is not None
            return shares[:, (column + 1) % 3].sum()

        exact = rows if self.by_slot else rows + at.corrections
        pairs = self.plain.pairs(exact, at.box if self._periodic else None)

        def energy(rows: mx.array, wells: mx.array) -> mx.array:
            shares = self.plain.over_pairs(rows, wells, pairs, virial=False).energies
            assert shares is not None
            return shares.sum()

        of_rows, of_wells = mx.grad(energy, argnums=[0, 1])(exact, wells)
        slopes = of_wells[:, column - 1 : column] if column else of_rows[:, 3:]
        return mx.sum(slopes * change)


class OffsetMesh(Mesh):
    """The self energy, and that of the neutralizing background, are among its shares."""

    def __init__(
        self,
        system: System,
        box: Floats,
        libraries: Libraries,
        admit: Callable[[Grid], None],
    ) -> None:
        super().__init__(system, box, libraries, admit)
        if self.long_range is not None:
            self._of_unit_charge = constant_term(3, self.long_range, np.ones(1))
            self._terms["coulomb_reciprocal"] = Term(3)

    def use_kernels(self, kernels: bool) -> None:
        """Call it once, before any `evaluate`."""
        offsets = [each for each in self._nonbonded.offsets if each.changes_charges]
        self._values = AtomValues(self._nonbonded, offsets, kernels)
        self.parameters = first_values(offsets)

    def derive(self, parameters: Mapping[str, Any]) -> Mapping[str, mx.array]:
        return as_vector(parameters)

    def precompute(self, at: Configuration) -> mx.array:
        return self._values.of_rows(at, at.by_slot)[0]

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        rows = at.precomputed
        result = self._sums(at._replace(by_slot=rows), at.lists.prepared.get(self.name), wanted)
        names = [name for name in wanted.derivatives if name in self.parameters]
        if self.long_range is None or not (wanted.energies or wanted.virial or names):
            return result
        charges, (_, of_square, of_total) = rows[:, 3:], self._of_unit_charge
        background = of_total * charges.sum() / volume(at.box)
        own = of_square * charges + background  # half the potential that these two terms make
        if result.energies is not None:
            shares = result.energies + charges * own * mx.array([0, 0, 0, 1])
            result = result._replace(energies=shares)
        if result.virial is not None:
            result = result._replace(virial=result.virial + background * charges.sum() * mx.eye(3))
        derivatives = {}
        for name in names:
            slopes = self._values.slopes(at.parameters, name)
            change = self._values.in_order_of(at, at.by_slot, slopes)[:, :1]
            probes = mx.where(mx.logical_and(change != 0, mx.abs(charges) < PROBE), PROBE, charges)
            probed = self.long_range.mesh(mx.concatenate([rows[:, :3], probes], axis=1), at.box)
            half_potentials = mx.where(change == 0, 0, probed[:, 3:] / probes + own)
            derivatives[name] = 2 * (change * half_potentials).sum()
        return result._replace(derivatives=derivatives)
