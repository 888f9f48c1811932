"""Checks for the fields of frozen dataclasses, which keep read-only copies of NumPy arrays.

A fault is a ValueError that names the class, the field and the first wrong element.
"""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .units import has_unit, in_units

Floats = NDArray[np.float64]
Indices = NDArray[np.int32]
Shape = tuple[int | None, ...]  # None stands for any length


def floats(owner: object, name: str, shape: Shape, minimum: float = -np.inf) -> None:
    """Make `owner`'s field `name` a float64 array of `shape`, finite and at least `minimum`."""
    values = read_only(_shaped(owner, name, shape), np.float64)
    _require(owner, name, values, np.isfinite(values), "be finite")
    _require(owner, name, values, values >= minimum, f"be at least {minimum:g}")
    object.__setattr__(owner, name, values)


def indices(owner: object, name: str, shape: Shape, limit: int = 2**31) -> None:
    """Make `owner`'s field `name` an int32 array of `shape`, from zero to below `limit`."""
    values = _shaped(owner, name, shape)
    valid = (values >= 0) & (values < limit)
    if values.dtype.kind == "f":
        valid &= values == np.floor(values)
    _require(owner, name, values, valid, f"be a whole number from 0 to {limit - 1}")
    object.__setattr__(owner, name, read_only(values, np.int32))


def read_only(values: Any, dtype: type[np.generic]) -> NDArray[Any]:
    """An array that nobody can change: a copy, unless `values` is such an array already."""
    array = np.asarray(values)
    if array.flags.writeable or array.base is not None or array.dtype != dtype:
        array = array.astype(dtype)
        array.flags.writeable = False
    return array


def pair_keys(pairs: Indices) -> NDArray[np.int64]:
    """(pairs,) one number for each of the (pairs, 2) atom pairs, whichever way round it is given.

    The numbers sort by the lower atom, and then by the higher.
    """
    a, b = pairs.astype(np.int64).T
    keys: NDArray[np.int64] = np.minimum(a, b) << 32 | np.maximum(a, b)
    return keys


def pairs_of(keys: NDArray[np.int64]) -> Indices:
    """(pairs, 2) the atom pairs that `pair_keys` made into `keys`, lower atom first."""
    return np.stack([keys >> 32, keys & 0xFFFFFFFF], axis=1).astype(np.int32)


def _shaped(owner: object, name: str, shape: Shape) -> NDArray[Any]:
    """The field as an array of plain numbers, if it has that shape."""
    label = f"{type(owner).__name__}.{name}"
    if has_unit(given := getattr(owner, name)):
        raise ValueError(f"{label} must hold plain numbers, in nm, ps, amu, e, kJ/mol and radians")
    values = np.asarray(given)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{label} must hold plain numbers, not {values.dtype}")
    if values.shape == (0,) and not shape[0]:  # an empty list stands for any empty table
        values = values.reshape([length or 0 for length in shape])
    if values.ndim != len(shape) or any(
        wanted not in (None, found) for wanted, found in zip(shape, values.shape, strict=True)
    ):
        wanted = str(shape).replace("None", "n")
        raise ValueError(f"{label} must have the shape {wanted}, not {values.shape}")
    return values


def _require(
    owner: object, name: str, values: NDArray[Any], valid: NDArray[np.bool_], rule: str
) -> None:
    if not valid.all():
        place = np.argwhere(~valid)[0].tolist()
        label = f"{type(owner).__name__}.{name}{place}"
        raise ValueError(f"{label} must {rule}, not {values[tuple(place)]}")


def atom_vectors(values: ArrayLike, name: str, atoms: int | None = None) -> Floats:
    """Positions in nm or velocities in nm/ps, as a finite float64 array of the shape (atoms, 3).

    Args:
        values: Plain numbers in that unit, or an OpenMM quantity.
        name: "positions" or "velocities", for the unit and for messages.
        atoms: The number of atoms to expect, or None for any.
    """
    unit = "nm/ps" if name == "velocities" else "nm"
    vectors = np.asarray(in_units(values, unit), dtype=np.float64)
    if vectors.ndim != 2 or vectors.shape != (len(vectors) if atoms is None else atoms, 3):
        raise ValueError(f"{name} must have the shape ({atoms or 'atoms'}, 3), not {vectors.shape}")
    if not np.isfinite(vectors).all():
        atom = np.isfinite(vectors).all(axis=1).argmin()
        raise ValueError(f"{name} are not finite at atom {atom}, counting from 0")
    return vectors


def bounded_vectors(values: ArrayLike, name: str, atoms: int) -> Floats:
    """As `atom_vectors`, and under 1e8, which no sound simulation reaches. It is a copy."""
    vectors = atom_vectors(values, name, atoms).copy()
    if len(wild := np.flatnonzero((np.abs(vectors) >= 1e8).any(axis=1))):
        raise ValueError(f"{name} must be under 1e8, but atom {wild[0]} has {vectors[wild[0]]}")
    return vectors


def digest(atoms: ArrayLike) -> str:
    """A short hash of atom indices. Checkpoints hold it, so it must never change."""
    return hashlib.sha256(np.asarray(atoms, "<i8").tobytes()).hexdigest()[:32]
