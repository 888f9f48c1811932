"""Restraints on dihedrals and distances, whose atoms may be in different molecules."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import mlx.core as mx
import numpy as np

from ... import _simt
from ...model.arrays import Floats, Indices
from ...system import System
from ...system.restraints import DihedralRestraints, DistanceRestraints
from ..bonded.coordinates import dihedral, flat_bottom, norm
from ..bonded.layout import packed
from ..geometry import sum_of_outer
from ..interface import Configuration, Contribution, Setup
from ..transfer import as_numpy, rows_of
from .sets import RestraintForce, atoms_of, digest_of, for_each, relative, to_nearest_image

NEVER = 1e9  # in nm: where an energy that stays harmonic becomes linear


class _LinkForce(RestraintForce):
    """A link is a row of a set's `atoms`. A restraint is one link, or several pairs with one label.

    Attributes:
        values: The name of the parameter that has a row of four numbers for each restraint.
    """

    conserves_momentum = True
    values: str
    _width: int
    _kernel: _simt.Kernel

    def __init__(self, sets: Sequence[Any], setup: Setup) -> None:
        super().__init__(sets, setup)
        each_links = [links_of(each, self._width, setup.system) for each in sets]
        counts = [len(links) for links in each_links]
        self._links, self._ends = np.concatenate(each_links), np.cumsum(counts)[:-1]
        self._apart = np.diff(setup.system.molecules[self._links], axis=1) != 0
        self.within_molecules = not self._apart.any()
        # For each link its restraint, and for each restraint its first link.
        labels = [self._labels(each, count) for each, count in zip(sets, counts, strict=True)]
        keys = np.c_[np.arange(len(sets)).repeat(counts), np.concatenate(labels)]
        keys, firsts, owners = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        self._owners, self._set_of = owners.ravel(), keys[:, 0]

        stiffness = [
            for_each(each, "force_constant", (count,), relative(each.force_constant))
            for each, count in zip(sets, counts, strict=True)
        ]
        numbers = np.c_[self._numbers(counts, setup), np.concatenate(stiffness)]
        if len(odd := self._links[(numbers != numbers[firsts][self._owners]).any(axis=1)]):
            raise ValueError(
                f"the restraint of the atoms {odd[0].tolist()} has other bounds or another force "
                "constant than the first pair with its label"
            )
        self._stiffness = numbers[firsts, 3]
        self.parameters = MappingProxyType(
            {self.constant: self._first_constants(), self.values: rows_of(numbers[firsts, :3])}
        )
        self.fingerprint = digest_of(self._links, self._owners, self._set_of, self._stiffness)
        self.identity = self.fingerprint

        own_columns, more = self._columns()
        table = packed(np.c_[own_columns, np.arange(len(firsts)), self._set_of], self._stiffness)
        self._rows = table.shape[1]
        self._table = _simt.to_device(np.r_[table.ravel(), more.ravel()], np.int32)

    def described(self, parameters: Mapping[str, Any], box: Floats) -> list[Any]:
        values = np.split(parameters[self.values][self._owners], self._ends)
        constants = self._present_constants(parameters)
        return [
            replace(each, force_constant=constant, **self._fields(own))
            for each, constant, own in zip(self._sets, constants, values, strict=True)
        ]

    def difference(self, parameters: Mapping[str, Any]) -> str:
        return "they differ in their atoms, sets or relative force constants"

    def _launch(self, at: Configuration, inputs: dict[str, mx.array], virial: bool) -> mx.array:
        atoms = len(at.near_box)
        (rows,) = self._kernel(
            self._rows,
            **inputs,
            table=self._table,
            values=at.parameters[self.values],
            forces=(atoms + 3 * virial, 4),
            rows=self._rows,
            virial_at=atoms * virial,
        )
        return rows

    def _plain(self, at: Configuration, constants: mx.array) -> Contribution:
        links, set_of = mx.array(self._links), mx.array(self._set_of)

        def energy(steps: mx.array, constants: mx.array) -> tuple[mx.array, mx.array]:
            k = constants.reshape(-1)[set_of] * mx.array(self._stiffness)
            each = self._energies(steps, at.parameters[self.values], k)
            return each.sum(), each

        steps = self._steps(at.near_box[:, :3], at.corrections[:, :3], at.box)
        (_, each), (slopes, by_constants) = mx.value_and_grad(energy, (0, 1))(steps, constants)
        pulls = mx.pad(slopes, [(0, 0), (0, 0), (0, 1)])
        forces = mx.zeros_like(at.near_box).at[links[:, :-1]].add(pulls)
        forces = forces.at[links[:, 1:]].add(-pulls)
        virial = -sum_of_outer(steps.reshape(-1, 3), slopes.reshape(-1, 3))
        shares = mx.pad(each[:, None], [(0, 0), (3, 0)])
        return Contribution(forces, shares, virial, {self.constant: by_constants})

    def _steps(self, coarse: mx.array, fine: mx.array, box: mx.array) -> mx.array:
        """(links, width - 1, 3) the vectors between consecutive atoms."""
        coarse, fine = (x[mx.array(self._links)] for x in (coarse, fine))
        d = (coarse[:, 1:] - coarse[:, :-1]).reshape(-1, 3)
        shifts = to_nearest_image(d, box, mx.zeros(d.shape, mx.bool_))
        d = d + shifts * mx.array(self._apart.reshape(-1, 1))
        return d.reshape(len(fine), -1, 3) + (fine[:, 1:] - fine[:, :-1])

    def _labels(self, restraints: Any, count: int) -> np.ndarray:
        return np.arange(count)

    @abstractmethod
    def _numbers(self, counts: list[int], setup: Setup) -> Floats:
        """(links, 3) the first values, for sets with these numbers of links."""

    @abstractmethod
    def _fields(self, values: Floats) -> dict[str, Floats]:
        """The fields of a set whose links have these values."""

    @abstractmethod
    def _columns(self) -> tuple[np.ndarray, np.ndarray]:
        """The first columns of the kernel's table, and what follows that table."""

    @abstractmethod
    def _energies(self, steps: mx.array, values: mx.array, k: mx.array) -> mx.array:
        """Of each restraint."""


class DihedralForce(_LinkForce):
    name = "dihedral_restraints"
    constant, values = "dihedral_restraint_force_constant", "dihedral_restraint_angles"
    _width, _kernel = 4, _simt.Kernel(Path(__file__).parent / "dihedrals.h")
    _sets: Sequence[DihedralRestraints]

    def _numbers(self, counts: list[int], setup: Setup) -> Floats:
        with mx.stream(mx.cpu):
            coarse = setup.positions.astype(np.float32)
            arrays = (mx.array(x) for x in (coarse, setup.positions - coarse, self._box))
            present = np.split(as_numpy(dihedral(self._steps(*arrays))), self._ends)
        numbers = []
        for each, now in zip(self._sets, present, strict=True):
            angle = now if each.angle is None else for_each(each, "angle", now.shape)
            numbers.append(np.c_[angle, for_each(each, "half_width", now.shape), 0 * now])
        return np.concatenate(numbers)

    def _fields(self, values: Floats) -> dict[str, Floats]:
        return {"angle": values[:, 0], "half_width": values[:, 1]}

    def _columns(self) -> tuple[np.ndarray, np.ndarray]:
        return np.c_[self._links, self._apart], np.empty(0, np.int32)

    def _energies(self, steps: mx.array, values: mx.array, k: mx.array) -> mx.array:
        off, half_width = dihedral(steps) - values[:, 0], values[:, 1]
        off = off - 2 * np.pi * mx.stop_gradient(mx.round(off / (2 * np.pi)))
        return flat_bottom(off, -half_width, half_width, half_width + np.pi, k)


class DistanceForce(_LinkForce):
    name = "distance_restraints"
    constant, values = "distance_restraint_force_constant", "distance_restraint_bounds"
    _width, _kernel = 2, _simt.Kernel(Path(__file__).parent / "distances.h")
    _sets: Sequence[DistanceRestraints]

    def _labels(self, restraints: DistanceRestraints, count: int) -> np.ndarray:
        if restraints.labels is None:
            return np.arange(count)
        return np.unique(for_each(restraints, "labels", (count,)), return_inverse=True)[1]

    def _numbers(self, counts: list[int], setup: Setup) -> Floats:
        numbers = []
        for each, count in zip(self._sets, counts, strict=True):
            harmonic = NEVER if each.linear_from is None else None
            bounds = [for_each(each, name, (count,)) for name in ("lower", "upper")]
            numbers.append(np.c_[*bounds, for_each(each, "linear_from", (count,), harmonic)])
        return np.concatenate(numbers)

    def _fields(self, values: Floats) -> dict[str, Floats]:
        return {"lower": values[:, 0], "upper": values[:, 1], "linear_from": values[:, 2]}

    def _columns(self) -> tuple[np.ndarray, np.ndarray]:
        counts, order = np.bincount(self._owners), np.argsort(self._owners, kind="stable")
        return np.c_[np.cumsum(counts) - counts, counts], np.c_[self._links, self._apart][order]

    def _energies(self, steps: mx.array, values: mx.array, k: mx.array) -> mx.array:
        r, owners = norm(steps[:, 0]), mx.array(self._owners)
        shortest = mx.full(len(k), np.inf).at[owners].minimum(mx.stop_gradient(r))
        sums = mx.zeros(len(k)).at[owners].add((shortest[owners] / r) ** 6)
        return flat_bottom(shortest * sums ** (-1 / 6), values[:, 0], values[:, 1], values[:, 2], k)


def links_of(restraints: Any, width: int, system: System) -> Indices:
    """(links, width) the atoms of a set, from indices or from one selection for each column."""
    given, label = restraints.atoms, f"{type(restraints).__name__}.atoms"
    if isinstance(given, list | tuple) and given and all(isinstance(item, str) for item in given):
        columns = [atoms_of(text, system) for text in given]
        if len(set(counts := [len(column) for column in columns])) > 1:
            raise ValueError(f"the selections in {label} must each have as many atoms: {counts}")
        given = np.transpose(columns)
    links = np.atleast_2d(atoms_of(given, system))
    if isinstance(given, str) or links.shape[1:] != (width,):
        raise ValueError(f"{label} must be {width} selections, or have the shape (n, {width})")
    if len(twice := links[(np.diff(np.sort(links), axis=1) == 0).any(axis=1)]):
        raise ValueError(f"{label} names an atom twice in {twice[0].tolist()}")
    return links.astype(np.int32)
