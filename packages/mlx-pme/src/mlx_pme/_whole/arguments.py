"""From a caller's arguments to `Structures`. Shapes are checked, and values if they exist."""

import math
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _inputs, _lattice, _pairs
from .._geometry import times_own
from .._inputs import Floats, Integers, Values, readable
from .._pairs import PairsLike
from .._simt import to_device, to_host
from . import pair_lists
from .plain import by_atom
from .structures import Structures

# Where only `batch` tells the number of structures, more empty ones than this are a mistake.
MAX_EMPTY = 1 << 20


class Read(NamedTuple):
    structures: Structures  # in the caller's units, and with the caller's shape of charges
    cells: Floats | None  # the boxes, if they have values
    largest_charge: float | None  # if the atoms have values


def read(
    positions: Values,
    charges: Values,
    box: Values | None,
    pairs: PairsLike | None,
    exclusions: Values | None,
    batch: Values | None,
    cutoff: float,
    slab: bool,
) -> Read:
    positions, charges = _inputs.array("positions", positions), _inputs.array("charges", charges)
    _inputs.check_shapes(positions.shape, charges.shape, channels=True)
    atoms = len(positions)
    members, boxes, cells = _boxes(box, batch, atoms)
    s = Structures(
        _inputs.lazy("positions", positions),
        _inputs.lazy("charges", charges),
        boxes,
        mx.zeros(atoms, mx.int32) if batch is None else _inputs.lazy_indices("batch", batch),
        _pairs.exclusion_rows(exclusions, atoms, members),
    )
    listed = None if pairs is None else _pairs.PairList(pairs, atoms)
    if listed and not readable(positions, s.boxes, s.batch):
        s = s._replace(pairs=listed.rows(cutoff))
    if cells is None or members is None or not readable(positions):
        return Read(s, cells, None)

    largest_charge = None
    if readable(charges):
        largest_charge = _inputs.largest("charges", charges)
        if not math.isfinite(largest_charge):
            _inputs.charges(charges, channels=True)
    on_device = isinstance(positions, mx.array) and positions.dtype == mx.float32
    sizes = np.abs(cells).max(axis=(1, 2))
    near = _inputs.NEAR_IMAGES * sizes[sizes > 0].min(initial=1e18)
    if slab or not (on_device and _inputs.largest("positions", positions) <= near):
        x = _inputs.positions(positions, np.where(sizes > 0, sizes, 1e12)[members])
        if slab and readable(charges):
            # In a batch, uncharged atoms are padding.
            counted = _charged(_inputs.on_host("charges", charges)) | (batch is None)
            _check_slabs(x, cells, members, counted, cutoff)
        s = s._replace(positions=_near_home(x, cells, members, slab, s))
    return Read(s, cells, largest_charge)


def name_coinciding_atoms(s: Structures, cutoff: float, any_charge: bool) -> None:
    """Raise if two atoms that are not excluded share a place, and are charged or `any_charge`."""
    x, boxes = (to_host(array).astype(np.float64) for array in (s.positions, s.boxes))
    counted = _charged(to_host(s.charges)) | any_charge
    excluded = (
        set() if s.exclusions is None else set(map(frozenset, to_host(s.exclusions).tolist()))
    )
    for atoms, box in zip(pair_lists.members(to_host(s.batch), len(boxes)), boxes, strict=True):
        atoms = atoms[counted[atoms]]
        if len(atoms):
            cell = box if box.any() else (np.ptp(x[atoms]) + cutoff) * np.eye(3)
            i, j, _ = _lattice.search(x[atoms], cell, 20 * pair_lists.TOUCHING * cutoff)
            for a, b in zip(atoms[i].tolist(), atoms[j].tolist(), strict=True):
                if frozenset((a, b)) not in excluded:
                    raise ValueError(
                        f"positions: atoms {a} and {b} coincide, and are not in exclusions"
                    )


def _charged(charges: np.ndarray) -> np.ndarray:
    """Which atoms have a charge, in any channel."""
    return np.asarray(charges.any(axis=tuple(range(1, charges.ndim))))


def _boxes(
    given: Values | None, batch: Values | None, atoms: int
) -> tuple[Integers | None, mx.array, Floats | None]:
    """Each atom's structure on the host, and the boxes on the device and on the host."""
    box = _inputs.array("box", np.zeros((3, 3)) if given is None else given)
    members: Integers | None = np.zeros(atoms, np.int64)
    if batch is not None:
        batch = _inputs.array("batch", batch)
        if batch.shape != (atoms,):
            raise ValueError(f"batch must have shape {(atoms,)}, one an atom, not {batch.shape}")
        count = len(box) if box.ndim == 3 else 2**31
        members = _inputs.indices("batch", batch, count, "structure") if readable(batch) else None
    if box.ndim == 3:
        if batch is None or box.shape[1:] != (3, 3) or not len(box):
            raise ValueError(
                "box must be three lengths or 3x3 row vectors, or with batch (structures, 3, 3), "
                f"not shape {box.shape}"
            )
        return members, _inputs.lazy("box", box), _inputs.boxes(box) if readable(box) else None
    if members is None:
        raise ValueError(
            "under mx.compile and mx.vmap, box must have shape (structures, 3, 3) to tell the size "
            "of the batch; use zeros for open space"
        )
    if members.max(initial=0) > max(atoms, MAX_EMPTY):
        raise ValueError(f"batch names structure {members.max()}, but has only {atoms} atoms")
    shape, cells = (int(members.max(initial=0)) + 1, 3, 3), None
    if readable(box):
        cells = np.broadcast_to(np.zeros((3, 3)) if given is None else _inputs.box(box), shape)
    return members, mx.broadcast_to(_inputs.lazy_box(box), shape), cells


def _near_home(x: Floats, cells: Floats, members: Integers, slab: bool, s: Structures) -> mx.array:
    """The positions moved near the origin in float64 and then rounded, with their derivatives."""
    periodic = _inputs.periodic(cells)
    counts = np.maximum(np.bincount(members, minlength=len(cells)), 1)[:, None]
    centres = np.stack([np.bincount(members, c, len(cells)) for c in x.T], axis=1) / counts
    inverses = np.linalg.inv(np.where(periodic[:, None, None], cells, np.eye(3)))
    images = np.floor(np.einsum("nk,nkl->nl", x, inverses[members]))
    if slab:  # which must stay whole
        images[:, 2] = np.floor(np.einsum("sk,sk->s", centres, inverses[:, :, 2]))[members]
    home = x - np.einsum("nk,nkl->nl", images, cells[members])
    home -= np.where(periodic[:, None], 0, centres)[members]

    moved, strained = (array - mx.stop_gradient(array) for array in (s.positions, s.boxes))
    images = to_device(images * periodic[members, None])
    return to_device(home) + moved - times_own(images, by_atom(strained, s))


def _check_slabs(
    x: Floats, cells: Floats, members: Integers, counted: np.ndarray, cutoff: float
) -> None:
    """Each periodic structure must be a slab with enough vacuum above it."""
    for atoms, cell in zip(pair_lists.members(members, len(cells)), cells, strict=True):
        atoms = atoms[counted[atoms]]
        if not (len(atoms) and cell.any()):
            continue
        area = np.cross(cell[0], cell[1])
        normal = area / np.linalg.norm(area)
        heights = x[atoms] @ normal
        gap = abs(cell[2] @ normal) - np.ptp(heights)
        # What the correction leaves falls as exp(-2 pi gap / width).
        needed = max(cutoff, *np.linalg.norm(cell[:2], axis=1))
        if gap < needed:
            raise ValueError(
                f"box: the slab from atom {atoms[heights.argmin()]} to atom "
                f"{atoms[heights.argmax()]} leaves a gap of {gap:.4g} and needs {needed:.4g}; "
                "make it whole, or lengthen the third box vector"
            )
