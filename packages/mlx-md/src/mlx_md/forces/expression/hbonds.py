"""Terms between every donor and every acceptor of hydrogen bonds."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike

from ... import _simt
from ...expressions import Node, apply, constant
from ...expressions.geometry import dot
from ...model.box import standard_form
from ...system import System
from ..interface import Configuration, Force, Setup
from .description import ExpressionForce, as_rows, selected
from .force import TermForce, atom_inputs, digest_of, kernel, points_at
from .listed import compound_energy, width_of
from .packing import Packing
from .term import Term, leg

MOST_PAIRS = 2**31 - 1
_SPAN = 32  # the most lanes that a device has
_NAMES = ["d1", "d2", "d3", "a1", "a2", "a3"]


@dataclass(frozen=True, eq=False)
class CustomHbondForce(ExpressionForce):
    """An energy of each donor `d1`, `d2`, `d3` with each acceptor `a1`, `a2`, `a3`.

    It may call `distance`, `angle` and `dihedral` on those atoms. All pairs are looked at in every
    step, so the time goes as the number of donors times that of acceptors.

    Args:
        expression: One pair's energy in kJ/mol.
        donors: (donors, 1 to 3) indices, or selections that each match one atom.
        acceptors: The same for the acceptors.
        per_donor: By name, a number for each donor, or one for them all.
        per_acceptor: The same for the acceptors.
        exclusions: (pairs, 2) the row of a donor and that of an acceptor, which do not interact.
        cutoff: In nm, on the distance from `d1` to `a1`. None is no cutoff.
        parameters: The first value of each global parameter, by name.
        functions: `TabulatedFunction`s by name.
        periodic: Whether separations are taken to the nearest image. It needs a cutoff.
        name: Of its force group and its energy term. By default its class's.
    """

    donors: Any
    acceptors: Any
    per_donor: Mapping[str, ArrayLike] = field(default_factory=dict)
    per_acceptor: Mapping[str, ArrayLike] = field(default_factory=dict)
    _: KW_ONLY
    exclusions: Any = ()
    cutoff: float | None = None
    periodic: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            donors=as_rows(self.donors, None, "donors"),
            acceptors=as_rows(self.acceptors, None, "acceptors"),
            per_donor=self._columns(self.per_donor),
            per_acceptor=self._columns(self.per_acceptor),
            exclusions=as_rows(self.exclusions, 2, "exclusions"),
        )
        counts, pairs = (len(self.donors), len(self.acceptors)), self.exclusions
        if max(width_of(self.donors), width_of(self.acceptors)) > 3:
            raise ValueError("a donor or an acceptor has three atoms at most")
        if isinstance(pairs, tuple) or ((pairs < 0) | (pairs >= counts)).any():
            raise ValueError(f"the exclusions of {self.name} must be rows of donors and acceptors")
        if counts[0] * (counts[1] + _SPAN) > MOST_PAIRS:
            raise ValueError(f"{self.name} may have {MOST_PAIRS:,} pairs of donors and acceptors")
        if (self.cutoff is not None or self.periodic) and not 0 < (self.cutoff or 0) < math.inf:
            raise ValueError(f"the cutoff of {self.name} must be positive, not {self.cutoff}")
        self.energy()

    def energy(self) -> Node:
        """One pair's within the cutoff, as a graph."""
        points = [*range(width_of(self.donors)), *range(3, 3 + width_of(self.acceptors))]
        columns = [*self.per_donor, *self.per_acceptor]
        return compound_energy(self, {_NAMES[k]: k for k in points}, columns, self.periodic, False)

    def resolved(self, system: System) -> Self:
        """With indices for selections, and with every donor's and acceptor's own values."""
        return replace(
            self,
            donors=selected(self.donors, system),
            acceptors=selected(self.acceptors, system),
            per_donor=self._filled(self.per_donor, len(self.donors)),
            per_acceptor=self._filled(self.per_acceptor, len(self.acceptors)),
        )

    def build(self, setup: Setup) -> Force:
        """The force on MLX's default device."""
        return HydrogenBonds(self.resolved(setup.system), setup)


class HydrogenBonds(TermForce):
    def __init__(self, description: CustomHbondForce, setup: Setup) -> None:
        self._donors, self._acceptors = (
            np.pad(atoms, [(0, 0), (0, 3 - atoms.shape[1])], "edge")
            for atoms in (description.donors, description.acceptors)
        )
        self._excluded, self._donor_values = (
            np.unique(description.exclusions, axis=0),
            len(description.per_donor),
        )
        starts = np.searchsorted(self._excluded[:, 0], np.arange(len(self._donors) + 1))
        columns: Any = {**description.per_donor, **description.per_acceptor}
        indices = [self._donors.T, starts, self._excluded[:, 1], self._acceptors.T]
        packing = Packing(description.parameters, description.functions, columns, indices)
        cutoff, periodic = description.cutoff, description.periodic
        term = Term(description.energy(), 6, list(columns), packing, periodic, setup.box is None)
        super().__init__(description, setup, term, packing, "hydrogen bonds")
        if periodic and cutoff and setup.box is not None:
            width = standard_form(setup.box)[0].diagonal().min()
            if width < 2 * cutoff:
                raise ValueError(
                    f"the box is {width:.4g} nm wide, under twice the cutoff of '{self.name}'"
                )
        beyond = apply("step", dot(leg(0, 3), leg(0, 3)) - cutoff**2) if cutoff else constant(0)
        (self._near_enough,) = term.of_points([1 - beyond])
        self._cutoff_source = term.statements({"near_enough": self._near_enough})
        self.fingerprint = digest_of(self.fingerprint, cutoff)
        self.identity = self.fingerprint, self.kernels

    def _launch(
        self, at: Configuration, fragments: dict[str, str], data: mx.array, shape: tuple[int, int]
    ) -> mx.array:
        donors, acceptors = len(self._donors), len(self._acceptors)
        stride = _SPAN * max(-(-acceptors // _SPAN), 1)
        names = "donors_at", "starts_at", "excluded_at", "acceptors_at"
        return kernel("hbonds.h", **fragments, cutoff=self._cutoff_source)(
            max(donors, 1) * stride,
            **atom_inputs(at),
            data=data,
            forces=shape,
            atom_count=len(at.near_box),
            donors=donors,
            acceptors=acceptors,
            stride=stride,
            donor_values=self._donor_values,
            values_at=self._packing.columns_at,
            **dict(zip(names, self._packing.indices_at, strict=True)),
        )[0]

    def _plain(self, at: Configuration, extras: bool) -> tuple[mx.array, mx.array]:
        allowed = np.ones((len(self._donors), len(self._acceptors)), bool)
        allowed[tuple(self._excluded.T)] = False
        donor, acceptor = np.nonzero(allowed)
        atoms = _simt.to_device(np.c_[self._donors[donor], self._acceptors[acceptor]].T, np.int32)
        parameters = dict(at.parameters)
        for k, name in enumerate(self._term.columns):
            rows_of = donor if k < self._donor_values else acceptor
            parameters[f"{name}[]"] = parameters[f"{name}[]"][_simt.to_device(rows_of, np.int32)]
        points = [points_at(at, column) for column in atoms]
        rows, sums = self._term.plain(points, at.box, parameters, extras, self._near_enough)
        return mx.zeros_like(at.near_box).at[atoms.reshape(-1)].add(mx.concatenate(rows)), sums
