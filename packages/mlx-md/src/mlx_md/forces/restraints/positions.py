"""Position restraints."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import mlx.core as mx
import numpy as np

from ... import _simt
from ...model.arrays import Floats, digest
from ...system import System
from ...system.restraints import Restraints
from ..geometry import sum_of_outer, times
from ..interface import Configuration, Contribution, Setup
from ..transfer import as_array, as_numpy
from .reference import anchored
from .sets import RestraintForce, atoms_of, digest_of, for_each, relative, to_nearest_image

# Its parameters. But for the first, each is (layers * atoms, 4), and an atom's nth restraint is in
# its row of the nth layer. The target is centers @ box + offsets. The last column of the offsets
# counts the sets from 1, and is 0 for no restraint. The shapes are the relative force constants
# along x, y and z, and the radius of the flat bottom.
FORCE_CONSTANT = "restraint_force_constant"
CENTERS, OFFSETS, SHAPES = "restraint_centers", "restraint_offsets", "restraint_shapes"

_KERNEL = _simt.Kernel(Path(__file__).parent / "positions.h", grain=4096)


class PositionForce(RestraintForce):
    name = identity = "restraints"
    constant = FORCE_CONSTANT

    def __init__(self, sets: Sequence[Restraints], setup: Setup) -> None:
        super().__init__(sets, setup)
        system = setup.system
        atoms, shapes = zip(*(_listed(each, system) for each in sets), strict=True)
        rows = _rows_in_layers(np.concatenate(atoms), system.atoms)
        self._rows = np.split(rows, np.cumsum([len(own) for own in atoms])[:-1])
        self._atoms = system.atoms
        tables = np.zeros((3, (rows.max() // system.atoms + 1) * system.atoms, 4))
        centers, offsets, all_shapes = tables
        for number, (reference, center) in enumerate(anchored(sets, atoms, setup)):
            both = np.stack([center @ np.linalg.inv(self._box), reference - center])
            if number == 0:  # the reference of the other atoms is kept, to be given back
                tables[:2, : system.atoms, :3] = both
            own = self._rows[number]
            tables[:2, own, :3] = both[:, atoms[number]]
            offsets[own, 3], all_shapes[own] = number + 1, shapes[number]
        centers %= 1
        on_device = map(_simt.to_device, tables)
        self.parameters = MappingProxyType(
            {FORCE_CONSTANT: self._first_constants()}
            | dict(zip((CENTERS, OFFSETS, SHAPES), on_device, strict=True))
        )
        used = np.sort(rows)
        self.fingerprint = digest(used)
        scalings = [each.scaling for each in sets]
        if scalings != ["com"] or (all_shapes[used] != [1, 1, 1, 0]).any():
            self.fingerprint += digest_of(offsets[used, 3], all_shapes[used]) + " ".join(scalings)

    def described(self, parameters: Mapping[str, Any], box: Floats) -> list[Restraints]:
        targets = parameters[CENTERS][:, :3] @ box + parameters[OFFSETS][:, :3]
        sets, constants = [], self._present_constants(parameters)
        for each, rows, constant in zip(self._sets, self._rows, constants, strict=True):
            reference = targets[: self._atoms].copy()
            reference[rows % self._atoms] = targets[rows]
            sets.append(replace(each, force_constant=constant, reference=reference))
        return sets

    def difference(self, parameters: Mapping[str, Any]) -> str:
        there, here = (
            as_numpy(as_array(p[OFFSETS]))[: self._atoms, 3] > 0
            for p in (parameters, self.parameters)
        )
        if (there == here).all():
            return "they differ in their sets, axes, flat bottoms or scaling"
        return f"only one of them restrains atom {np.argmax(there != here)}"

    def _launch(self, at: Configuration, inputs: dict[str, mx.array], virial: bool) -> mx.array:
        atoms, offsets = self._atoms, at.parameters[OFFSETS]
        (rows,) = _KERNEL(
            atoms,
            **inputs,
            centers=at.parameters[CENTERS],
            offsets=offsets,
            shapes=at.parameters[SHAPES],
            forces=(4 * atoms if virial else atoms, 4),
            atoms=atoms,
            layers=len(offsets) // atoms,
            sets=len(self._sets),
            with_virial=virial,
        )
        return rows

    def _plain(self, at: Configuration, constants: mx.array) -> Contribution:
        offsets, shapes = at.parameters[OFFSETS], at.parameters[SHAPES]
        layers, stiffness, radius = len(offsets) // self._atoms, shapes[:, :3], shapes[:, 3:]
        coarse, fine = (mx.tile(x[:, :3], (layers, 1)) for x in (at.near_box, at.corrections))
        d = coarse - offsets[:, :3] - times(at.parameters[CENTERS], at.box)
        d = d + to_nearest_image(d, at.box, stiffness == 0) + fine
        r = mx.sqrt(((stiffness > 0) * d * d).sum(axis=1, keepdims=True))
        beyond = r - mx.abs(radius)
        part = mx.where((beyond * radius > 0) & (r > 0), beyond / r, radius == 0)
        pull = part * stiffness * d
        unit = mx.concatenate([-pull, (part * pull * d).sum(axis=1, keepdims=True) / 2], axis=1)
        in_set = offsets[:, 3:] == mx.arange(1, constants.size + 1)
        rows = unit * (in_set * constants).sum(axis=1, keepdims=True)
        # A strain stretches an atom's way from its centre, and not its target's.
        virial = sum_of_outer(d + offsets[:, :3], rows)
        by_constants = (in_set * unit[:, 3:]).sum(axis=0).reshape(constants.shape)
        rows = rows.reshape(layers, -1, 4).sum(axis=0)
        return Contribution(rows, rows, virial, {FORCE_CONSTANT: by_constants})


def _listed(restraints: Restraints, system: System) -> tuple[np.ndarray, Floats]:
    """The atom of each restraint in a set, and its row of the shapes."""
    atoms = atoms_of(restraints.atoms, system).ravel()
    if np.ndim(restraints.force_constant) < 2 and np.ndim(restraints.radius) < 1:
        atoms = np.unique(atoms)
    constants = relative(restraints.force_constant)
    stiffness = for_each(restraints, "force_constant", (len(atoms), 3), constants)
    radius = for_each(restraints, "radius", atoms.shape)
    uneven = ((stiffness > 0) & (stiffness < stiffness.max(axis=1, keepdims=True))).any(axis=1)
    if len(wrong := atoms[uneven & (radius != 0)]):
        raise ValueError(
            f"the flat-bottomed restraint of atom {wrong[0]} needs the same force constant along "
            "each axis that has one"
        )
    return atoms, np.c_[stiffness, radius]


def _rows_in_layers(atoms: np.ndarray, layer_size: int) -> np.ndarray:
    """For each restraint, its atom's row in the first layer that earlier ones have left free."""
    order, layers = np.argsort(atoms, kind="stable"), np.empty(len(atoms), np.int64)
    layers[order] = np.arange(len(atoms)) - np.searchsorted(atoms[order], atoms[order])
    rows: np.ndarray = layers * layer_size + atoms
    return rows
