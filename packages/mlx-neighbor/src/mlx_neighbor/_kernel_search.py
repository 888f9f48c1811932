"""A search as kernels, which never leaves the device. kernels/grid.h describes its arrays."""

import functools
import math
from typing import Any

import mlx.core as mx
import numpy as np

from . import _limits, _simt
from ._given import LONGEST, Cutoffs, Given, Method, Query, Values
from ._limits import Note
from ._running_sums import RUNNING_SUMS, SUM_SLACK, running_sums
from ._schedule import KERNELS
from ._structure import WIDEST_BOX
from ._transfer import SLACK, download, upload

GRID_WORDS, FIELDS, UNIT = 80, 14, 2.0**22
# The slots that a group owns. More share the cost of gathering, but test more in vain.
HOMES = 16
# Candidates that a group gathers before it tests them.
STACK = 256
# Bins are this much wider than the cutoff, which covers the rounding of an atom's bin.
MARGIN = 1.001
# In cutoffs: the least width of a bin for the method "dense".
DENSE_BIN = 8
# On the CPU, copying the shifts of fewer pairs is quicker than waking MLX's thread for them.
FEW_PAIRS = 8192
# The CPU sorts fewer atoms than this in one launch.
FEW_ATOMS = 8192

_DEFINES = {
    **{note.name: note.value for note in Note},
    "GRID_WORDS": GRID_WORDS,
    "MAX_BINS": 1.01 * WIDEST_BOX,
    "MAX_IMAGES": _limits.MAX_IMAGES,
    "HOMES": HOMES,
    "STACK": STACK,
}
_PLAN = _simt.Kernel(KERNELS / "plan_grids.h", defines=_DEFINES, members=1, grain=128)
_LOCATE = _simt.Kernel(KERNELS / "locate_atoms.h", defines=_DEFINES)
_SORT = _simt.Kernel(KERNELS / "sort_atoms.h", defines=_DEFINES, grain=8192)
_EXCLUDED = _simt.Kernel(KERNELS / "excluded_images.h", defines=_DEFINES)
_LIST = _simt.Kernel(
    KERNELS / "list_pairs.h", defines=_DEFINES, scratch=8 * STACK + 32, members=1, grain=8
)
_MOVED = _simt.Kernel(KERNELS / "moved_atoms.h", defines=_DEFINES, grain=4096)
_SORT_FEW = _simt.Kernel(
    KERNELS / "sort_few_atoms.h",
    defines=_DEFINES,
    fragments={
        path.stem: path.read_text()
        .replace("\nKERNEL ", "\nFN void ")
        .replace('#include "grid.h"', "")
        for path in (_PLAN.path, _LOCATE.path, _SORT.path)
    },
)
SEARCH_KERNELS = _PLAN, _LOCATE, RUNNING_SUMS, _SORT, _SORT_FEW, _EXCLUDED, _LIST, _MOVED


class Placed:
    """Positions and boxes on the device, for bins that are at least `reach` wide.

    There must be atoms.
    """

    def __init__(self, given: Given, reach: float, method: Method = "auto") -> None:
        self.given, self.systems = given, given.systems or 1
        self.scale = scale = 2.0 ** max(1 - math.frexp(reach)[1], -126)
        self.positions, self.low = _floats(given.positions)
        self.batch = None if given.batch is None else _integers(given.batch)
        box = np.zeros((3, 3), np.float32) if given.box is None else given.box
        if box.ndim == 1 and isinstance(box, np.ndarray):
            box = np.diag(box)
        known, (boxes, boxes_low) = isinstance(given.periodic, int), _floats(box)
        self.plan = {
            "boxes": boxes,
            "boxes_low": boxes if boxes_low is None else boxes_low,
            "flags": _unread() if known else _integers(given.periodic),
            "grids": (self.systems * GRID_WORDS,),
            "box_words": 9 * (box.ndim == 3),
            "fine_box": boxes_low is not None,
            "lengths": box.ndim == 1,
            "flag_words": 0 if known or given.periodic.ndim == 1 else 3,
            "axes": given.periodic if known else -1,
            "shared_by_a_batch": box.ndim == 2 and given.batch is not None,
            "scale": scale,
            "reach": MARGIN * reach * scale,
            "least_bin": MARGIN * reach * scale * (DENSE_BIN if method == "dense" else 1),
            "longest": LONGEST if reach > LONGEST else 1e30,
        }

    @functools.cached_property
    def grids(self) -> mx.array:
        return _PLAN(self.systems, **self.plan)[0]

    def of_atoms(self, cutoffs: Cutoffs) -> dict[str, Any]:
        """The arguments of a kernel that reads the positions."""
        return {
            "positions": self.positions,
            "positions_low": self.positions if self.low is None else self.low,
            "batch": _unread() if self.batch is None else self.batch,
            "atoms": self.given.atoms,
            "systems": self.systems,
            "fine": self.low is not None,
            "batched": self.batch is not None,
            "own_grids": self.given.systems is not None,
            "scale": self.scale,
            "furthest": cutoffs.furthest,
        }


class Counted:
    """The first half of a search: how many pairs each atom has. Lazy on a GPU.

    `few` says whether to sort in one launch, and None leaves that to the size and the device.

    Attributes:
        report: For `read_staged`: the number of pairs, or -1, and then the gravest `Note`.
    """

    def __init__(self, placed: Placed, query: Query, few: bool | None = None) -> None:
        given, cutoffs = placed.given, query.cutoffs
        atoms, own_grids = given.atoms, given.systems is not None
        buckets, stride = 1 << max(atoms.bit_length(), 6), atoms + SLACK
        note_at, unread = buckets + SUM_SLACK, _unread()
        kinds = 0 if cutoffs.table is None else len(cutoffs.table)
        locating = placed.of_atoms(cutoffs) | {
            "species": _integers(given.species) if kinds else unread,
            "roles": unread if given.roles is None else _integers(given.roles),
            "located": (atoms * FIELDS,),
            "buckets": buckets,
            "note_at": note_at,
            "kinds": kinds,
            "more_kinds": cutoffs.open_ended,
            "has_roles": given.roles is not None,
            "max_tests": _limits.MAX_TESTS,
        }
        sorting = {"sorted": ((FIELDS - 1) * stride,), "stride": stride}

        if few is None:
            few = atoms < FEW_ATOMS and _simt.backend() == "host"
        if few:
            arguments = placed.plan | locating | sorting
            grids, located, starts, in_order = _SORT_FEW(1, **arguments, starts=(note_at + 2,))
            notes = starts
        else:
            grids, items = placed.grids, max(atoms, placed.systems)
            located, notes = _LOCATE(items, **locating, grids=grids, sizes=(note_at + 2,))
            starts, _ = running_sums(notes, buckets + 1, notes, note_at)
            (in_order,) = _SORT(atoms, located=located, starts=starts, **sorting)
        offsets = excluded = unread
        excluding = query.exclusions is not None and query.exclusions.most > 0
        if query.exclusions is not None and excluding:
            offsets, partners = query.exclusions.on_device
            (excluded,) = _EXCLUDED(
                atoms,
                located=located,
                grids=grids,
                offsets=offsets,
                partners=partners,
                excluded=(4 * len(query.exclusions.partners),),
                own_grids=own_grids,
            )
        units = placed.scale * UNIT
        squares = None if cutoffs.table is None else (cutoffs.table.ravel() * units) ** 2
        self._atoms, self._groups = atoms, -(-atoms // HOMES)
        self._arguments = {
            "grids": grids,
            "sorted": in_order,
            "starts": starts,
            "offsets": offsets,
            "excluded": excluded,
            "limits": grids if squares is None else _moved(squares, np.float32),
            "atoms": atoms,
            "stride": stride,
            "buckets": buckets,
            "own_grids": own_grids,
            "halved": query.half,
            "excluding": excluding,
            "kinds": kinds,
            "limit": (cutoffs.longest * units) ** 2,
        }
        counts, *_ = self._list(unread, -1, (atoms + SUM_SLACK,), (8,), (8,))
        self._pair_starts, self.report = running_sums(counts, atoms, notes, note_at)

    @property
    def needed(self) -> mx.array:
        """A scalar: the number of pairs, or -1 if the search is refused."""
        return self._pair_starts[self._atoms, ...]

    def written(self, capacity: int) -> tuple[mx.array, mx.array, mx.array]:
        """i, j and shifts, padded to `capacity`. If the pairs do not fit, all is padding."""
        i, j, shifts = self._list(
            self._pair_starts, capacity, (capacity,), (capacity,), (3, capacity)
        )
        if capacity < FEW_PAIRS and _simt.backend() == "host" and not _simt.in_transform():
            return i, j, mx.array(download(shifts).T)
        return i, j, shifts.T

    def _list(
        self, pair_starts: mx.array, capacity: int, *shapes: tuple[int, ...]
    ) -> list[mx.array]:
        return _LIST(
            self._groups,
            **self._arguments,
            pair_starts=pair_starts,
            first=shapes[0],
            second=shapes[1],
            shifts=shapes[2],
            capacity=capacity,
            padding_share=max(-(-capacity // self._groups), 0),
        )


def compared(now: Placed, then: Placed, cutoffs: Cutoffs, skin: float) -> tuple[int, bool]:
    """The gravest note of `now`, and whether a search of `then` holds for it, in one small read.

    Both must have the same atoms and systems, and have been placed for cutoff + skin.
    """
    (report,) = _MOVED(
        max(now.given.atoms, now.systems),
        **now.of_atoms(cutoffs),
        grids=now.grids,
        then=then.positions,
        then_low=then.positions if then.low is None else then.low,
        then_grids=then.grids,
        report=(_simt.STAGING_WORDS,),
        then_fine=then.low is not None,
        reach=(cutoffs.longest + skin) * now.scale,
        skin=skin * now.scale,
    )
    met = _simt.read_staged(report)[0][: len(Note)].tolist()
    return max(note for note in range(Note.USED_UP) if met[note]), not met[Note.USED_UP]


@functools.cache
def _unread() -> mx.array:
    """Stands in for an input that a kernel will not look at."""
    return mx.array([0] * 8)


def _moved(values: np.ndarray, dtype: type[np.float32 | np.int32]) -> mx.array:
    """To the device. A few values, such as a box, go without a wait."""
    if values.size <= _simt.STAGING_WORDS:
        enough = values if values.size >= 8 else np.concatenate([values.ravel()] * 8)
        return _simt.to_device(enough, dtype, wait=False)
    return upload(values.astype(dtype, copy=False))[0]


def _floats(values: Values) -> tuple[mx.array, mx.array | None]:
    """As float32 with no derivative, and what that rounds off, if anything."""
    if isinstance(values, mx.array):
        constant = mx.stop_gradient if _simt.in_transform() else lambda array: array
        if values.dtype != mx.float64:
            return _long_enough(constant(values).astype(mx.float32)), None
        with mx.stream(mx.cpu):  # which alone has float64
            values = constant(values)
            high = values.astype(mx.float32)
            return _long_enough(high), _long_enough((values - high).astype(mx.float32))
    if values.dtype == np.float32:
        return _moved(values, np.float32), None
    with np.errstate(over="ignore", invalid="ignore"):  # the kernels report what is not finite
        rounded = values.astype(np.float32)
        rest = values - rounded
    return _moved(rounded, np.float32), _moved(rest, np.float32) if rest.any() else None


def _integers(values: Values) -> mx.array:
    """As int32. What that cannot hold becomes -1 or the greatest."""
    if isinstance(values, np.ndarray):
        wide = values.astype(np.int64, copy=False)
        return _moved(np.minimum(np.maximum(wide, -1), 2**31 - 1), np.int32)
    if values.itemsize == 8:
        values = mx.clip(values.astype(mx.int64), -1, 2**31 - 1)
    return _long_enough(values.astype(mx.int32))


def _long_enough(array: mx.array) -> mx.array:
    """A launch would append zeros to a short input, which `mx.vmap` cannot do."""
    if array.size >= 8:
        return array
    if _simt.backend() == "host" and not _simt.in_transform():
        return mx.array(np.concatenate([download(array).ravel()] * 8))
    return mx.tile(array.flatten(), (8,))
