"""Terms on the centroids of groups of atoms."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike

from ... import _simt
from ...expressions import Node
from ...system import System
from ..geometry import times
from ..interface import Configuration, Force, Setup
from .description import ExpressionForce, as_rows, frozen_atoms, selected
from .force import TermForce, atom_inputs, kernel, points_at
from .listed import compound_energy, launch_listed
from .packing import Packing
from .term import Points, Term

# Up to so many terms, each of up to so many atoms, take one launch, in which each finds its own
# centroids. Others take three, in which a team works through each group.
MOST_FUSED_TERMS, MOST_FUSED_ATOMS = 32, 2048
MEMBERS = 16

_FIND, _SPREAD = (
    _simt.Kernel(Path(__file__).parent / name, scratch=3 * MEMBERS, members=MEMBERS)
    for name in ("find_centroids.h", "spread_centroids.h")
)


@dataclass(frozen=True, eq=False)
class CustomCentroidBondForce(ExpressionForce):
    """An energy of the centroids `g1`, `g2` and so on of groups of atoms.

    It may read and call what a `CustomCompoundBondForce` may. A centroid is the weighted mean of
    unwrapped positions, also if the force is periodic.

    Args:
        expression: One term's energy in kJ/mol.
        groups: Each is a selection, or a list of indices.
        bonds: (terms, any number) indices into `groups`. By default one term has them all.
        per_term: By name, a number for each term, or one for them all.
        weights: For each group, a weight for each of its atoms, or None for their masses.
        parameters: The first value of each global parameter, by name.
        functions: `TabulatedFunction`s by name.
        periodic: Whether separations of centroids are taken to the nearest image.
        name: Of its force group and its energy term. By default its class's.
    """

    groups: Any
    bonds: Any = None
    per_term: Mapping[str, ArrayLike] = field(default_factory=dict)
    _: KW_ONLY
    weights: Any = None
    periodic: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.groups, str):
            raise ValueError("groups must be a list, of selections or of lists of indices")
        count = len(self.groups)
        bonds = as_rows(np.arange(count) if self.bonds is None else self.bonds, None, "bonds")
        if isinstance(bonds, tuple) or ((bonds < 0) | (bonds >= count)).any():
            raise ValueError(f"the bonds of {self.name} must be indices of its {count} groups")
        weights = [None] * count if self.weights is None else self.weights
        if len(weights) != count:
            raise ValueError(f"{self.name} has {count} groups, but weights for {len(weights)}")
        self._set(
            groups=tuple(map(frozen_atoms, self.groups)),
            bonds=bonds,
            per_term=self._columns(self.per_term),
            weights=tuple(w if w is None else self._numbers("weights", w) for w in weights),
        )
        self.energy()

    def energy(self) -> Node:
        """One term's, as a graph."""
        names = {f"g{k + 1}": k for k in range(self.bonds.shape[1])}
        return compound_energy(self, names, list(self.per_term), self.periodic)

    def resolved(self, system: System) -> Self:
        """With indices for selections, and with every atom's weight and every term's values."""
        groups = [selected(group, system).ravel() for group in self.groups]
        weights = [
            system.masses[atoms]
            if own is None
            else self._filled({"weights": own}, len(atoms))["weights"]
            for atoms, own in zip(groups, self.weights, strict=True)
        ]
        for k, own in enumerate(weights):
            if not own.sum():
                raise ValueError(f"the weights of group {k} of {self.name} sum to zero")
        columns = self._filled(self.per_term, len(self.bonds))
        return replace(self, groups=groups, weights=weights, per_term=columns)

    def build(self, setup: Setup) -> Force:
        """The force on MLX's default device."""
        return CentroidTerms(self.resolved(setup.system), setup)


class CentroidTerms(TermForce):
    def __init__(self, description: CustomCentroidBondForce, setup: Setup) -> None:
        self._bonds = description.bonds
        # A force without groups has one that no term uses, as a kernel needs some work.
        groups, weights = description.groups or [[0]], description.weights or [np.ones(1)]
        self._members, self._starts = np.concatenate(groups), np.cumsum([0, *map(len, groups)])
        atoms_of_terms = np.diff(self._starts)[self._bonds].sum(axis=1)
        self._fused = (
            0 < len(self._bonds) <= MOST_FUSED_TERMS and atoms_of_terms.max() <= MOST_FUSED_ATOMS
        )
        self._weights = np.concatenate([own / own.sum() for own in weights])
        columns: Any = description.per_term
        indices = [self._bonds.T, self._starts, self._members, self._weights]
        packing = Packing(description.parameters, description.functions, columns, indices)
        points, periodic = self._bonds.shape[1], description.periodic
        term = Term(
            description.energy(), points, list(columns), packing, periodic, setup.box is None
        )
        super().__init__(
            description, setup, term, packing, "centroids" if self._fused else "many centroids"
        )
        self.merges, self.sees_images = self._fused, True

    def _launch(
        self, at: Configuration, fragments: dict[str, str], data: mx.array, shape: tuple[int, int]
    ) -> mx.array:
        groups_at, starts_at, members_at, weights_at = self._packing.indices_at
        groups, terms, atoms = len(self._starts) - 1, len(self._bonds), len(at.near_box)
        layout = {
            "data": data,
            "starts_at": starts_at,
            "members_at": members_at,
            "weights_at": weights_at,
        }
        if self._fused:
            return kernel("centroid_terms.h", **fragments)(
                terms,
                **atom_inputs(at),
                **layout,
                forces=shape,
                atom_count=atoms,
                count=terms,
                values_at=self._packing.columns_at,
                groups_at=groups_at,
            )[0]
        coarse, fine, image = _FIND(
            groups,
            **atom_inputs(at),
            **layout,
            coarse=(groups, 4),
            fine=(groups, 4),
            image=(groups, 3),
        )
        centroids = atom_inputs(at._replace(near_box=coarse, corrections=fine, images=image))
        count = groups + shape[0] - atoms
        rows = launch_listed(centroids, fragments, data, (count, 4), terms, self._packing)
        return _SPREAD(
            count, rows=rows, **layout, forces=shape, atom_count=atoms, group_count=groups
        )[0]

    def _plain(self, at: Configuration, extras: bool) -> tuple[mx.array, mx.array]:
        sizes = np.diff(self._starts)
        members, firsts, group_of, bonds = (
            _simt.to_device(indices, np.int32)
            for indices in (
                self._members,
                self._members[self._starts[:-1]],
                np.arange(len(sizes)).repeat(sizes),
                self._bonds.T,
            )
        )
        weights, first = _simt.to_device(self._weights[:, None]), points_at(at, firsts)
        coarse, fine, image = (
            a - b[group_of] for a, b in zip(points_at(at, members), first, strict=True)
        )
        ways = coarse + mx.pad(times(image, at.box), [(0, 0), (0, 1)]) + fine
        centroids = first._replace(fine=first.fine.at[group_of].add(weights * ways))
        points = [Points(*(part[column] for part in centroids)) for column in bonds]
        rows, sums = self._term.plain(points, at.box, at.parameters, extras)
        totals = mx.zeros_like(first.coarse).at[bonds.reshape(-1)].add(mx.concatenate(rows))
        return mx.zeros_like(at.near_box).at[members].add(weights * totals[group_of]), sums
