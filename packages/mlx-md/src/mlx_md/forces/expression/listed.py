"""Forces with a list of terms, each on a few atoms."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Self

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike

from ... import _simt
from ...expressions import Node, geometry, variable, variables_of
from ...system import System
from ..interface import Configuration, Force, Setup
from .description import ExpressionForce, as_rows, frozen_atoms, selected
from .force import TermForce, atom_inputs, kernel, points_at
from .packing import Packing
from .term import Term, leg, position

MOST_POINTS = 256  # of one term, which a lane holds


def compound_energy(
    description: ExpressionForce,
    names: Mapping[str, int],
    columns: list[str],
    periodic: bool,
    coordinates: bool = True,
) -> Node:
    """Of the points with these names, and perhaps of their coordinates x1, y1, z1, x2 and so on."""
    if len(names) > MOST_POINTS:
        raise ValueError(f"a term may have {MOST_POINTS} particles or groups, not {len(names)}")
    points = {variable(name): k for name, k in names.items()}
    own = {point.value: point for point in points}
    for k in points.values() if coordinates else ():
        own |= {f"{axis}{k + 1}": x for axis, x in zip("xyz", position(k), strict=True)}
    functions = geometry.particle_functions(points, leg) | geometry.point_functions(periodic)
    energy = description.parsed(own, columns, functions)
    if misused := set(names).intersection(variables_of([energy])):
        raise ValueError(
            f"'{min(misused)}' is no number: it can only be given to distance, angle or dihedral"
        )
    return energy


@dataclass(frozen=True, eq=False)
class ListedForce(ExpressionForce):
    """Its terms are listed.

    Attributes:
        atoms: A row for each term, of indices or of selections that each match one atom.
        per_term: By name, a number for each term, or one for them all.
        periodic: Whether separations are taken to the nearest image.
    """

    atoms: Any
    per_term: Mapping[str, ArrayLike] = field(default_factory=dict)
    _: KW_ONLY
    periodic: bool = False
    # The variable that it measures, and the key of that measure.
    measured: ClassVar[tuple[str, str]]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(atoms=self._frozen_atoms(), per_term=self._columns(self.per_term))
        self.energy()

    def energy(self) -> Node:
        """One term's, as a graph."""
        name, key = self.measured
        points, measure = geometry.MEASURES[key]
        value = measure(*(leg(k, k + 1) for k in range(points - 1)))
        return self.parsed({name: value}, self.per_term)

    def resolved(self, system: System) -> Self:
        """With indices for selections, and with every term's own values."""
        atoms = selected(self.atoms, system)
        return replace(self, atoms=atoms, per_term=self._filled(self.per_term, len(atoms)))

    def build(self, setup: Setup) -> Force:
        """The force on MLX's default device."""
        return ListedTerms(self.resolved(setup.system), setup)

    def _frozen_atoms(self) -> Any:
        return as_rows(self.atoms, geometry.MEASURES[self.measured[1]][0], "atoms")


class CustomBondForce(ListedForce):
    """An energy of the distance `r` between two atoms, in nm.

    Args:
        expression: One term's energy in kJ/mol.
        atoms: (terms, 2) indices, or selections that each match one atom. One row may stand alone.
        per_term: By name, a number for each term, or one for them all.
        parameters: The first value of each global parameter, by name.
        functions: `TabulatedFunction`s by name.
        periodic: Whether separations are taken to the nearest image.
        name: Of its force group and its energy term. By default its class's.
    """

    measured = "r", "distance"


class CustomAngleForce(ListedForce):
    """An energy of the angle `theta` at the second of three atoms, from 0 to pi.

    The arguments are those of `CustomBondForce`, with (terms, 3) `atoms`.
    """

    measured = "theta", "angle"


class CustomTorsionForce(ListedForce):
    """An energy of the dihedral `theta` of four atoms, from -pi to pi.

    The arguments are those of `CustomBondForce`, with (terms, 4) `atoms`.
    """

    measured = "theta", "dihedral"


class CustomCompoundBondForce(ListedForce):
    """An energy of any number of atoms `p1`, `p2` and so on.

    It may read their unwrapped coordinates `x1`, `y1`, `z1`, `x2` and so on, and call `distance`,
    `angle` and `dihedral` on atoms, or `pointdistance`, `pointangle` and `pointdihedral` on
    coordinates. The arguments are those of `CustomBondForce`, with (terms, any number) `atoms`.
    """

    def energy(self) -> Node:
        """One term's, as a graph."""
        names = {f"p{k + 1}": k for k in range(width_of(self.atoms))}
        return compound_energy(self, names, list(self.per_term), self.periodic)

    def _frozen_atoms(self) -> Any:
        return as_rows(self.atoms, None, "atoms")


class CustomExternalForce(ListedForce):
    """An energy of one atom's unwrapped position `x`, `y`, `z`, in nm.

    It may call `periodicdistance(x, y, z, x0, y0, z0)`. The arguments are those of
    `CustomBondForce`, but for `periodic`. `atoms` is a list of indices, or one selection. With a
    selection, each list in `per_term` has a number for every atom of the system.
    """

    def energy(self) -> Node:
        """One term's, as a graph."""
        functions = {"periodicdistance": geometry.point_functions(True)["pointdistance"]}
        return self.parsed(dict(zip("xyz", position(0), strict=True)), self.per_term, functions)

    def resolved(self, system: System) -> Self:
        """With indices for selections, and with every term's own values."""
        if not isinstance(self.atoms, str):
            return super().resolved(system)
        atoms, columns = selected(self.atoms, system), self._filled(self.per_term, system.atoms)
        return replace(self, atoms=atoms, per_term={k: v[atoms] for k, v in columns.items()})

    def _frozen_atoms(self) -> Any:
        if self.periodic:
            raise ValueError("a CustomExternalForce is periodic where it calls periodicdistance")
        if isinstance(atoms := frozen_atoms(self.atoms), str):
            return atoms
        return as_rows(np.reshape(atoms, (-1, 1)) if np.ndim(atoms) < 2 else atoms, 1, "atoms")


def width_of(rows: Any) -> int:
    return len(rows[0]) if isinstance(rows, tuple) else int(rows.shape[1])


class ListedTerms(TermForce):
    def __init__(self, description: ListedForce, setup: Setup) -> None:
        atoms, molecules = description.atoms, setup.system.molecules
        columns: Any = description.per_term
        inside = bool((molecules[atoms] == molecules[atoms[:, :1]]).all())
        packing = Packing(description.parameters, description.functions, columns, [atoms.T])
        term = Term(
            description.energy(),
            atoms.shape[1],
            list(columns),
            packing,
            description.periodic,
            inside or setup.box is None,
        )
        super().__init__(description, setup, term, packing, "listed terms")
        self.within_molecules = inside and not (term.absolute or term.periodic)
        self.sees_images &= not self.within_molecules
        self._atoms = atoms

    def _launch(
        self, at: Configuration, fragments: dict[str, str], data: mx.array, shape: tuple[int, int]
    ) -> mx.array:
        return launch_listed(
            atom_inputs(at), fragments, data, shape, len(self._atoms), self._packing
        )

    def _plain(self, at: Configuration, extras: bool) -> tuple[mx.array, mx.array]:
        atoms = [_simt.to_device(column, np.int32) for column in self._atoms.T]
        points = [points_at(at, column) for column in atoms]
        rows, sums = self._term.plain(points, at.box, at.parameters, extras)
        return mx.zeros_like(at.near_box).at[mx.concatenate(atoms)].add(mx.concatenate(rows)), sums


def launch_listed(
    points: dict[str, mx.array],
    fragments: dict[str, str],
    data: mx.array,
    shape: tuple[int, int],
    count: int,
    packing: Packing,
) -> mx.array:
    (rows,) = kernel("listed.h", **fragments)(
        max(count, 1),
        **points,
        data=data,
        forces=shape,
        atom_count=len(points["positions"]),
        count=count,
        values_at=packing.columns_at,
        atoms_at=packing.indices_at[0],
    )
    return rows
