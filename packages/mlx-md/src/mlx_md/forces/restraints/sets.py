"""What all kinds of restraint share. The sets of one kind make one force, and take one launch."""

import hashlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike

from ... import _simt
from ...model.arrays import Floats
from ...selection import select
from ...system import System
from ..geometry import inverse, times
from ..interface import Configuration, Contribution, Force, Setup, Term, Wanted
from ..transfer import as_array

# The images around one, in box vectors. That one comes first, and so wins a tie.
_NEIGHBORS = np.roll(np.indices((3, 3, 3)).reshape(3, -1).T - 1, -13, axis=0)
# Without a box, the kernels are given one in which no other image is ever the nearest.
_VAST_BOX = 2.0**20 * np.eye(3)
_PADDED = "padded force constants"  # as a short input would be padded at every launch


class RestraintForce(Force):
    """A restraint's force constant is its own relative one times its set's, which is a parameter.

    Attributes:
        constant: The name of that parameter. It has a value for each set, or is a scalar for one.
    """

    constant: str

    def __init__(self, sets: Sequence[Any], setup: Setup) -> None:
        self._sets, self._kernels = sets, setup.kernels
        self._box = _VAST_BOX if setup.box is None else setup.box  # at the start
        self._stand_in = _simt.to_device(_VAST_BOX) if setup.box is None else None

    @property
    def terms(self) -> Mapping[str, Term]:
        return {self.name: Term(3)}

    @abstractmethod
    def described(self, parameters: Mapping[str, Any], box: Floats) -> list[Any]:
        """Its sets as they are now, from the parameters on the host."""

    def derive(self, parameters: Mapping[str, Any]) -> dict[str, mx.array]:
        return {_PADDED: mx.concatenate([parameters[self.constant].reshape(-1), mx.zeros(8)])}

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        if set(wanted.derivatives) - {self.constant}:
            raise ValueError(f"restraints have a derivative by {self.constant} alone")
        constants = at.parameters[self.constant]
        if self._stand_in is not None:
            at = at._replace(box=self._stand_in)
        if not self._kernels or wanted.derivatives:
            return self._plain(at, constants)
        atoms = len(at.near_box)
        inputs = {"positions": at.near_box, "corrections": at.corrections, "box": at.box}
        inputs["force_constants"] = at.parameters[_PADDED]
        rows, virial = self._launch(at, inputs, wanted.virial), None
        if wanted.virial:
            rows, virial = rows[:atoms], rows[atoms:].reshape(3, -1, 4).sum(axis=1)[:, :3]
        return Contribution(rows, rows if wanted.energies else None, virial)

    @abstractmethod
    def _launch(self, at: Configuration, inputs: dict[str, mx.array], virial: bool) -> mx.array:
        """A row for each atom, and then if wanted, shares of each of the virial's three rows."""

    @abstractmethod
    def _plain(self, at: Configuration, constants: mx.array) -> Contribution:
        """With the virial, and the derivative by the force constants."""

    def _first_constants(self) -> mx.array:
        """Each set's is the largest of its restraints'."""
        return as_array(np.squeeze([np.max(each.force_constant) for each in self._sets]))

    def _present_constants(self, parameters: Mapping[str, Any]) -> list[Any]:
        """Each set's `force_constant`, scaled as its parameter has been."""
        now = as_given(parameters[self.constant]).ravel()
        return [relative(each.force_constant) * k for each, k in zip(self._sets, now, strict=True)]


def as_given(values: ArrayLike) -> Floats:
    """The shortest decimals that round to these float32 numbers, so that 836.8 stays 836.8."""
    return np.asarray(values, np.float32).astype(str).astype(np.float64)


def relative(force_constants: ArrayLike) -> Floats:
    """As parts of the largest. Where all are zero, a later force constant acts on all alike."""
    values = np.asarray(force_constants, np.float64)
    return values / values.max() if values.any() else np.ones_like(values)


def for_each(owner: Any, name: str, shape: tuple[int, ...], values: Any = None) -> Floats:
    """A field of a set, or `values` in its place, with one entry for each of its restraints."""
    values = getattr(owner, name) if values is None else values
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        label = f"{type(owner).__name__}.{name}"
        message = f"{label} has the shape {np.shape(values)}, which does not fill {shape}"
        raise ValueError(message) from None


def atoms_of(atoms: str | ArrayLike, system: System) -> np.ndarray:
    """The indices that a selection stands for, or these if the system has them."""
    if isinstance(atoms, str):
        if system.topology is None:
            raise ValueError("selecting atoms by text needs a system with a topology")
        return select(system.topology, atoms)
    indices = np.asarray(atoms)
    if indices.dtype.kind not in "iu" or not indices.size:
        raise ValueError("restrained atoms must be a selection, or at least one integer index")
    if len(absent := indices[(indices < 0) | (indices >= system.atoms)]):
        raise ValueError(f"cannot restrain atom {absent[0]}: the system has {system.atoms} atoms")
    return indices


def digest_of(*arrays: ArrayLike) -> str:
    """A short hash of numbers, as float32 holds them. Checkpoints have it."""
    data = b"".join(np.asarray(array, "<f4").tobytes() for array in arrays)
    return hashlib.sha256(data).hexdigest()[:32]


def to_nearest_image(d: mx.array, box: mx.array, loose: mx.array) -> mx.array:
    """(n, 3) the lattice vectors that make `d` shortest, as images.h finds them.

    `loose` is (n, 3) and true for an axis that does not count.
    """
    start = -times(mx.round(times(d, inverse(box))), box)
    steps = times(mx.array(_NEIGHBORS, mx.float32), box)
    longer = (steps * (2 * (d + start)[:, None] + steps)).sum(axis=2)
    longer = mx.where((loose[:, None] & (steps != 0)).any(axis=2), np.inf, longer)
    # A mask does what a gather would, which MLX takes seconds to compile on CUDA.
    best = mx.argmin(longer, axis=1, keepdims=True) == mx.arange(len(steps))
    return start + (best[..., None] * steps).sum(axis=1)
