"""A caller's arguments, with their shapes and types checked. No value is read from the device."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any, Literal, NamedTuple, get_args

import mlx.core as mx
import numpy as np

from . import _simt
from ._exclusions import Exclusions
from ._lattice import Floats
from ._simt.arguments import as_array, as_number
from ._transfer import download

# MLX or NumPy arrays, or nested sequences.
Values = Any
Method = Literal["auto", "dense", "cells"]

# In cutoffs from the origin. Further out, neighboring float32 numbers are a cutoff apart.
FURTHEST = 1e7
# Distances are squared in float32, so those that matter must lie between these.
SHORTEST, LONGEST = 1e-15, 1e18
# The sorted atoms' fields must be within reach of a 32-bit index.
MAX_ATOMS = 100_000_000
# A dictionary of cutoffs becomes a table with a row for every number up to its greatest.
MAX_SPECIES = 1000
# The roles of atoms that take part in a search.
ONLY_A_NEIGHBOR, WANTED = 1, 2


class Given(NamedTuple):
    """Each array is in MLX or NumPy, as it was passed."""

    positions: Values  # (atoms, 3)
    box: Values  # (3,), (3, 3), (systems, 3, 3) or None
    periodic: Values  # a bit for each axis if that is known and holds for all, or else the flags
    systems: int | None  # None if all have the same box and flags
    batch: Values = None  # (atoms,)
    species: Values = None  # (atoms,)
    roles: Values = None  # (atoms,): zero for an atom that is left out. None if all are WANTED.

    @property
    def atoms(self) -> int:
        return len(self.positions)

    @property
    def has_values(self) -> bool:
        """False if any array stands in for values under `mx.compile` or `mx.vmap`."""
        return have_values(*(array for array in self if isinstance(array, mx.array)))


class Cutoffs(NamedTuple):
    longest: float
    table: Floats | None = None  # (species, species)
    open_ended: bool = False  # whether the last row stands for all further species

    @property
    def furthest(self) -> float:
        """The greatest coordinate that is allowed."""
        return LONGEST if self.longest > LONGEST else FURTHEST * self.longest

    def plus(self, skin: float) -> "Cutoffs":
        """Species that never meet stay so."""
        table = None if self.table is None else np.where(self.table > 0, self.table + skin, 0)
        return Cutoffs(self.longest + skin, table, self.open_ended)


class Query(NamedTuple):
    """Which pairs are wanted."""

    cutoffs: Cutoffs
    half: bool = False
    exclusions: Exclusions | None = None
    method: Method = "auto"


def have_values(*arrays: mx.array) -> bool:
    if not _simt.in_transform():
        return True
    try:
        _simt.evaluate(arrays)
    except ValueError:
        return False
    return True


def checked_lengths(cutoff: float, skin: float = 0.0) -> tuple[float, float]:
    cutoff, skin = as_number("cutoff", cutoff), as_number("skin", skin)
    if not 0 < cutoff < math.inf:
        raise ValueError(f"cutoff must be positive and finite, not {cutoff}")
    if not 0 <= skin < math.inf:
        raise ValueError(f"skin must be finite and not negative, not {skin}")
    if not SHORTEST <= cutoff <= cutoff + skin < 1e38:
        raise ValueError(f"a cutoff of {cutoff:g} is beyond float32: choose another unit of length")
    return cutoff, skin


def cutoffs_of(cutoff: Values, species: Values) -> Cutoffs:
    """From one number or, with `species`, a table or a dictionary."""
    named = type(cutoff) is not float and isinstance(cutoff, Mapping)
    if species is None:
        if named or (type(cutoff) is not float and as_array("cutoff", cutoff).size > 1):
            raise ValueError("cutoff must be one number, unless species gives that of each atom")
        return Cutoffs(checked_lengths(cutoff)[0])
    table = _table_of(cutoff) if named else download(cutoff, "cutoff")
    if table.ndim != 2 or not 0 < len(table) == table.shape[1] or not _is_real(table):
        raise ValueError(
            "with species, cutoff must be a dictionary or a (species, species) table of numbers, "
            f"not {table.dtype} {table.shape}"
        )
    table = table.astype(np.float64)
    for problem, wrong in ("at least zero", ~(table >= 0)), ("symmetric", table != table.T):
        if wrong.any():
            a, b = np.argwhere(wrong)[0]
            raise ValueError(f"cutoffs must be {problem}, but that of {a} and {b} is {table[a, b]}")
    return Cutoffs(checked_lengths(table.max())[0], table, named)


def checked_method(method: Method) -> Method:
    if method != "auto" and method not in get_args(Method):
        raise ValueError(f"method must be one of {get_args(Method)}, not {method!r}")
    return method


def checked_count(name: str, count: int, limit: int) -> int:
    if not isinstance(count, Integral) or not 1 <= int(count) <= limit:
        raise ValueError(f"{name} must be a positive integer of at most {limit:,}, not {count!r}")
    return int(count)


def check_positions(positions: Values) -> None:
    if positions.ndim != 2 or positions.shape[1] != 3 or not _is_real(positions):
        raise ValueError(
            "positions must be numbers of shape (atoms, 3), "
            f"not {positions.dtype} {positions.shape}"
        )


def check_box(box: Values) -> None:
    if box.shape != (3,) and (box.shape[-2:] != (3, 3) or box.ndim > 3):
        raise ValueError(f"box must have shape (3,), (3, 3) or (systems, 3, 3), not {box.shape}")
    if not _is_real(box):
        raise ValueError(f"box must hold numbers, not {box.dtype}")


def given_of(
    positions: Values,
    box: Values = None,
    periodic: Values = True,
    batch: Values = None,
    species: Values = None,
    mask: Values = None,
) -> Given:
    positions = as_array("positions", positions)
    check_positions(positions)
    atoms = len(positions)
    if atoms > MAX_ATOMS:
        raise ValueError(f"a search takes at most {MAX_ATOMS:,} atoms, not {atoms:,}")
    systems = None
    if box is not None:
        box = as_array("box", box)
        check_box(box)
        systems = len(box) if box.ndim == 3 else None
    flags = 7 * periodic if type(periodic) is bool else _flags(periodic)
    if not isinstance(flags, int) and flags.ndim == 2:
        if systems not in (None, len(flags)):
            raise ValueError(f"box has {systems} systems, but periodic has {len(flags)}")
        systems = len(flags)
    if batch is None and systems not in (None, 1):
        raise ValueError(f"{systems} systems need batch, the system of each atom")

    batch = for_each_atom("batch", batch, atoms, "iu")
    if isinstance(batch, np.ndarray) and systems is None and batch.max(initial=0) >= 2**31 - 1:
        batch = np.where(batch < 0, batch, np.unique(batch, return_inverse=True)[1])
    species = for_each_atom("species", species, atoms, "iu")
    roles = None if mask is None else WANTED * for_each_atom("mask", mask, atoms, "b")
    return Given(positions, box, 0 if box is None else flags, systems, batch, species, roles)


def for_each_atom(name: str, values: Values, atoms: int, kinds: str) -> Values:
    """Integers or flags, as `kinds` says in NumPy's letters."""
    if values is None:
        return None
    values = as_array(name, values)
    if values.shape != (atoms,) or (atoms and _kind(values) not in kinds):
        what = "flags" if kinds == "b" else "integers"
        raise ValueError(f"{name} must be {atoms} {what}, not {values.dtype} {values.shape}")
    return values


def exclusions_of(exclusions: Values, atoms: int) -> Exclusions | None:
    if exclusions is None:
        return None
    if not isinstance(exclusions, Exclusions):
        return Exclusions(atoms, exclusions)
    if exclusions.atoms != atoms:
        raise ValueError(f"exclusions are for {exclusions.atoms} atoms, but there are {atoms}")
    return exclusions


def _kind(array: Values) -> str:
    """NumPy's letter for the type, for an MLX array too."""
    if not isinstance(array, mx.array):
        return str(array.dtype.kind)
    if mx.issubdtype(array.dtype, mx.floating):
        return "f"
    return (
        "i" if mx.issubdtype(array.dtype, mx.integer) else "b" if array.dtype == mx.bool_ else "c"
    )


def is_flags(array: Values, or_integers: bool = False) -> bool:
    return _kind(array) in ("biu" if or_integers else "b")


def _is_real(array: Values) -> bool:
    return _kind(array) in "fiu"


def _flags(periodic: Values) -> Values:
    flags = as_array("periodic", periodic)
    has_shape = flags.ndim <= 2 and flags.shape[-1:] in ((), (3,))
    if not (has_shape and is_flags(flags, or_integers=True)):
        raise ValueError(f"periodic must be one flag, three, or three a system, not {periodic}")
    if isinstance(flags, mx.array):
        return flags if flags.ndim else mx.broadcast_to(flags, (3,))
    if flags.ndim == 2:
        return flags
    each = flags.tolist() if flags.ndim else [flags] * 3
    return sum(1 << axis for axis, flag in enumerate(each) if flag)


def _table_of(cutoffs: Mapping[Any, Any]) -> Floats:
    for key in cutoffs:
        pair = key if isinstance(key, tuple) and len(key) == 2 else (None,)
        if not all(isinstance(k, Integral) and 0 <= int(k) < MAX_SPECIES for k in pair):
            raise ValueError(f"cutoff's keys must be two integers under {MAX_SPECIES}, not {key!r}")
    table = np.zeros((max(map(max, cutoffs), default=0) + 2,) * 2)
    for (a, b), value in cutoffs.items():
        table[b, a] = as_number("cutoff", cutoffs.get((b, a), value))
        table[a, b] = as_number("cutoff", value)
    return table
