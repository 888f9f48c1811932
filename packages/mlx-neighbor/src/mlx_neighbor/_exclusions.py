"""Pairs of atoms that never meet, prepared once for every later search."""

import functools
import operator
from dataclasses import dataclass

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _simt
from ._transfer import download


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Exclusions:
    """Pairs of atoms that do not interact, prepared once for many searches. Immutable.

    An exclusion removes the nearest periodic image of its pair.

    Args:
        atoms: The number of atoms in the system.
        pairs: (n, 2) atom indices, in any order. Repeats are allowed.
    """

    atoms: int
    """The number of atoms in the system."""
    pairs: NDArray[np.int64]
    """(n, 2): each pair once, with the lower atom first."""
    most: int
    """The greatest number of exclusions that one atom has."""
    offsets: NDArray[np.int64]
    """(atoms + 2,): atom a excludes `partners[offsets[a + 1] : offsets[a + 2]]`."""
    partners: NDArray[np.int64]
    """(2 n,): the atoms that each atom excludes, in ascending order."""

    def __init__(self, atoms: int, pairs: ArrayLike | None = None) -> None:
        atoms = operator.index(atoms)
        if atoms < 0:
            raise ValueError(f"the number of atoms cannot be {atoms}")
        given = download([] if pairs is None else pairs, "exclusions")
        if given.size == 0:
            given = np.zeros((0, 2), np.int64)
        if given.ndim != 2 or given.shape[1] != 2 or given.dtype.kind not in "iu":
            raise ValueError(
                f"exclusions must be integers of shape (n, 2), not {given.dtype} {given.shape}"
            )
        outside = (given < 0) | (given >= atoms)
        if outside.any():
            row, column = np.argwhere(outside)[0]
            raise ValueError(
                f"exclusions[{row}] names atom {given[row, column]}, but there are {atoms} atoms"
            )
        i, j = given[given[:, 0] != given[:, 1]].astype(np.int64).T
        codes = np.sort(np.concatenate([i * atoms + j, j * atoms + i]))
        owners, partners = np.divmod(codes[np.diff(codes, prepend=-1) > 0], max(atoms, 1))
        counts = np.bincount(owners, minlength=atoms)
        vars(self).update(
            atoms=atoms,
            pairs=np.column_stack([owners, partners])[owners < partners],
            most=int(counts.max(initial=0)),
            offsets=np.concatenate([[0, 0], np.cumsum(counts)]),
            partners=partners,
        )
        for array in self.pairs, self.offsets, self.partners:
            array.flags.writeable = False

    @functools.cached_property
    def on_device(self) -> tuple[mx.array, mx.array]:
        """`offsets` and `partners` as int32 MLX arrays, with 8 more elements each."""
        return (
            _simt.to_device(np.pad(self.offsets, (0, 8), "edge"), np.int32),
            _simt.to_device(np.pad(self.partners, (0, 8)), np.int32),
        )
