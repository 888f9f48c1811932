"""From a caller's arguments to `Structures`.

Shapes, boxes and values that are on the host are checked at once. Other values stay on the device:
a wrong one spoils the sum, one small read of `survey` tells of that, and `check_values` names it.
"""

import math
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _inputs, _lattice, _pairs
from .._geometry import times_own
from .._inputs import Floats, Integers, Values, readable
from .._pairs import PairsLike
from .._simt import in_transform, to_device, to_host
from . import pair_lists
from .plain import by_atom
from .structures import Structures

# Where only `batch` tells the number of structures, more empty ones than this are a mistake.
MAX_EMPTY = 1 << 20


class Read(NamedTuple):
    structures: Structures  # in the caller's units, and with the caller's shape of charges
    cells: Floats | None  # the boxes, if they have values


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
    boxes, cells = _boxes(box, batch, atoms)
    s = Structures(
        _inputs.lazy("positions", positions),
        _inputs.lazy("charges", charges),
        boxes,
        mx.zeros(atoms, mx.int32) if batch is None else _inputs.lazy_indices("batch", batch),
        _pairs.exclusion_rows(exclusions, atoms),
    )
    listed = None if pairs is None else _pairs.PairList(pairs, atoms)
    if listed and not readable(positions, boxes, batch):
        s = s._replace(pairs=listed.rows(cutoff))
    if isinstance(charges, np.ndarray):
        _inputs.charges(charges, channels=True)

    on_device = isinstance(positions, mx.array) and positions.dtype == mx.float32
    if (slab or not on_device) and cells is not None and readable(positions, s.batch):
        members = np.zeros(atoms, np.int64) if batch is None else _members(batch, len(cells))
        x = _placed(positions, cells, members)
        if slab and readable(charges):
            # In a batch, uncharged atoms are padding.
            counted = _charged(_inputs.on_host("charges", charges)) | (batch is None)
            _check_slabs(x, cells, members, counted, cutoff)
        home, images = _near_home(x, cells, members, slab)
        # The value is the host's, rounded once. The derivatives come by changes that are zero.
        moved, strained = (array - mx.stop_gradient(array) for array in (s.positions, s.boxes))
        s = s._replace(positions=to_device(home))
        if in_transform():
            change = moved - times_own(to_device(images), by_atom(strained, s))
            s = s._replace(positions=s.positions + change)
    return Read(s, cells)


def survey(s: Structures, result: mx.array) -> mx.array:
    """The largest charge, and a number that is finite if all is well with `s` and its `result`."""
    if not len(s.charges):
        return mx.zeros(2)
    signal = result.sum()
    if s.exclusions is not None:  # the kernels overlook an entry that names no other atom
        a, b = s.exclusions[:, 0], s.exclusions[:, 1]
        idle = (a == b) | (a.view(mx.uint32) >= len(s.charges))
        signal = mx.where(idle.any(), math.inf, signal)
    return mx.stack([mx.abs(s.charges).max(), signal])


def check_values(s: Structures) -> None:
    """Raise for a wrong value, in the caller's units."""
    cells = _inputs.boxes(s.boxes)
    members = _members(s.batch, len(cells))
    _placed(s.positions, cells, members)
    _inputs.charges(s.charges, channels=True)
    if s.exclusions is not None:
        a, b = _pairs.checked_exclusions(s.exclusions, len(members)).T
        if (apart := members[a] != members[b]).any():
            raise ValueError(
                f"exclusions pairs atoms {a[apart][0]} and {b[apart][0]}, of different structures"
            )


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


def _members(batch: Values, structures: int) -> Integers:
    return _inputs.indices("batch", batch, structures, "structure")


def _placed(positions: Values, cells: Floats, members: Integers) -> Floats:
    sizes = np.abs(cells).max(axis=(1, 2))
    return _inputs.positions(positions, np.where(sizes > 0, sizes, 1e12)[members])


def _boxes(
    given: Values | None, batch: Values | None, atoms: int
) -> tuple[mx.array, Floats | None]:
    """The box of each structure, on the device and on the host."""
    box = _inputs.array("box", np.zeros((3, 3)) if given is None else given)
    if batch is not None:
        batch = _inputs.array("batch", batch)
        if batch.shape != (atoms,):
            raise ValueError(f"batch must have shape {(atoms,)}, one an atom, not {batch.shape}")
    if box.ndim == 3:
        if batch is None or box.shape[1:] != (3, 3) or not len(box):
            raise ValueError(
                "box must be three lengths or 3x3 row vectors, or with batch (structures, 3, 3), "
                f"not shape {box.shape}"
            )
        if isinstance(batch, np.ndarray):
            _members(batch, len(box))
        return _inputs.lazy("box", box), _inputs.boxes(box) if readable(box) else None
    if not readable(batch):
        raise ValueError(
            "under mx.compile and mx.vmap, box must have shape (structures, 3, 3) to tell the size "
            "of the batch; use zeros for open space"
        )
    last = 0 if batch is None else int(_members(batch, 2**31).max(initial=0))
    if last > max(atoms, MAX_EMPTY):
        raise ValueError(f"batch names structure {last}, but has only {atoms} atoms")
    shape, cells = (last + 1, 3, 3), None
    if readable(box):
        cells = np.broadcast_to(np.zeros((3, 3)) if given is None else _inputs.box(box), shape)
    return mx.broadcast_to(_inputs.lazy_box(box), shape), cells


def _near_home(x: Floats, cells: Floats, members: Integers, slab: bool) -> tuple[Floats, Floats]:
    """The positions moved near the origin, and the box vectors that were taken off them."""
    periodic = _inputs.periodic(cells)
    counts = np.maximum(np.bincount(members, minlength=len(cells)), 1)[:, None]
    centres = np.stack([np.bincount(members, c, len(cells)) for c in x.T], axis=1) / counts
    inverses = np.linalg.inv(np.where(periodic[:, None, None], cells, np.eye(3)))

    def times(vectors: Floats, matrices: Floats) -> Floats:
        if len(matrices) == 1:
            return vectors @ matrices[0]  # type: ignore[no-any-return]
        return (vectors[:, None] @ matrices[members])[:, 0]

    images = np.floor(times(x, inverses * periodic[:, None, None]))
    if slab:  # which must stay whole
        images[:, 2] = (periodic * np.floor((centres * inverses[:, :, 2]).sum(axis=1)))[members]
    return x - times(images, cells) - np.where(periodic[:, None], 0, centres)[members], images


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
