"""The distance tests of a search, as a kernel and in plain MLX. Both give pairs sorted by i."""

import mlx.core as mx
import numpy as np

from . import _simt
from ._grid import Bins, Runs, candidates
from ._lattice import Ints
from ._pairs import Pairs, no_pairs
from ._schedule import KERNELS
from ._structure import Excluded
from ._transfer import SLACK, download, upload

# Three shifts for each must be within reach of a 32-bit index.
MAX_PAIRS = 700_000_000
# Candidates that the plain route holds at a time.
CHUNK = 1 << 19
# Pairs that a group gathers before it writes them.
STACK = 256

_CELL_PAIRS = _simt.Kernel(
    KERNELS / "cell_pairs.h", defines={"STACK": STACK}, scratch=4 * STACK, grain=64
)
_INPUTS = [p.name for p in _CELL_PAIRS.source.inputs if p.name != "through"]


def kernel_search(
    bins: Bins, runs: Runs, reach: float, half: bool, excluded: Excluded | None
) -> Pairs:
    atoms = len(bins.atoms)
    local, labels = np.zeros((3, atoms + SLACK), np.float32), np.zeros((5, atoms + SLACK), np.int32)
    local[:, :atoms], labels[:3, :atoms], labels[3, :atoms] = bins.local, bins.images, bins.atoms
    labels[4, :atoms] = _cells(bins)
    bounds = np.zeros((2, 3, len(runs.cells) + SLACK), np.float32)
    for side, extreme in zip(bounds, (np.minimum, np.maximum), strict=True):
        of_cells = extreme.reduceat(bins.local, bins.starts[:-1], axis=1)
        side[:, :-SLACK] = of_cells.take(runs.cells, axis=1) + runs.offsets.T
    tables = runs.of_cell, runs.slots, runs.shifts, runs.offsets
    arrays = upload(local, labels, bounds, *tables, *(excluded or ()))
    unread = arrays[1]
    if excluded is None:
        arrays += [unread, unread]
    given: dict[str, object] = dict(zip(_INPUTS, arrays, strict=True))
    given |= {
        "counts": (atoms,),
        "stride": atoms + SLACK,
        "run_stride": bounds.shape[2],
        "halved": half,
        "excluding": excluded is not None,
        "reach": reach,
    }
    counts, *_ = _CELL_PAIRS(
        atoms, **given, through=unread, first=(8,), second=(8,), shifts=(8,), total=0
    )
    total = _checked(int(_simt.to_host(counts.astype(mx.int64).sum())))
    if total == 0:
        return no_pairs()
    _, i, j, shifts = _CELL_PAIRS(
        atoms,
        **given,
        through=mx.cumsum(counts),
        first=(total,),
        second=(total,),
        shifts=(3, total),
        total=total,
    )
    return Pairs(i, j, shifts.T)


def plain_search(
    bins: Bins, runs: Runs, reach: float, half: bool, excluded: Excluded | None
) -> Pairs:
    """MLX has no operation of variable output size, so NumPy lists and picks the candidates."""
    local, offsets = upload(bins.local, runs.offsets)
    slot_of, cell_of = np.argsort(bins.atoms), _cells(bins)
    work = np.cumsum(candidates(runs)[cell_of[slot_of]]) // CHUNK
    found, total = [], 0
    for slots in np.split(slot_of, np.flatnonzero(np.diff(work)) + 1):
        owner, run = _expanded(runs.of_cell[cell_of[slots]])
        which, b = _expanded(runs.slots[run])
        a, run = slots[owner][which], run[which]
        if half:
            ordered = np.flatnonzero(bins.atoms[a] <= bins.atoms[b])
            a, b, run = a[ordered], b[ordered], run[ordered]
        left, right, seen = upload(a, b, run)
        x, y, z = ((local[k][right] - local[k][left]) + offsets[:, k][seen] for k in range(3))
        near = np.flatnonzero(download(x * x + y * y + z * z < reach * reach))
        a, b, run = a[near], b[near], run[near]

        i, j = bins.atoms[a], bins.atoms[b]
        shifts = runs.shifts[run] + (bins.images[:, b] - bins.images[:, a]).T
        leading = np.sign(shifts) @ [4, 2, 1]
        keep = (i != j) | (leading > 0 if half else leading != 0)
        if excluded is not None:
            pair, row = _expanded(np.column_stack([excluded.starts[i], excluded.starts[i + 1]]))
            same = excluded.rows[row, 3] == j[pair]
            pair, row = pair[same], row[same]
            keep[pair[(excluded.rows[row, :3] == shifts[pair]).all(axis=1)]] = False
        found.append([column[keep].astype(np.int32) for column in (i, j, shifts)])
        total = _checked(total + int(keep.sum()))
    return Pairs(*upload(*map(np.concatenate, zip(*found, strict=True))))


def _cells(bins: Bins) -> Ints:
    """The cell of each slot."""
    return np.repeat(np.arange(len(bins.keys)), np.diff(bins.starts))


def _expanded(ranges: Ints) -> tuple[Ints, Ints]:
    """For every number in the (n, 2) ranges: which range it is from, and the number."""
    sizes = ranges[:, 1] - ranges[:, 0]
    which = np.repeat(np.arange(len(sizes)), sizes)
    return which, np.arange(len(which)) + (ranges[:, 1] - np.cumsum(sizes))[which]


def _checked(pairs: int) -> int:
    if pairs > MAX_PAIRS:
        raise ValueError(f"the cutoff gives {pairs:,} pairs or more; the limit is {MAX_PAIRS:,}")
    return pairs
