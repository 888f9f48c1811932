"""One search, by the kernels or in plain MLX, with exactly its pairs or padded."""

import contextlib
from collections.abc import Callable

import mlx.core as mx
import numpy as np

from . import _simt
from ._check import SEARCH
from ._given import Cutoffs, Given, Query
from ._kernel_search import Counted, Placed
from ._limits import Note, checked_pairs, refusal
from ._pairs import PaddedPairs, Pairs, no_pairs, padded, with_searched
from ._plain_search import plain_padded, plain_pairs
from ._separations import Searched
from ._structure import structure_of


def exact_search(given: Given, query: Query, placed: Placed | None = None) -> Pairs:
    """With one small read. `placed` saves placing `given` again."""
    pairs, _, searched = _search(given, query, lambda needed: needed, placed)
    return with_searched(pairs, searched)


def sized_search(
    given: Given, query: Query, size: Callable[[int], int], placed: Placed | None = None
) -> PaddedPairs:
    """With one small read, padded to `size` of the number of pairs."""
    pairs, needed, searched = _search(given, query, size, placed)
    far = _simt.to_device(2 * query.cutoffs.longest, wait=False).reshape(())
    count = _simt.to_device(needed, np.int32, wait=False).reshape(())
    listed = PaddedPairs(*pairs, mx.arange(len(pairs.i)) < count, far, searched.as_array(), count)
    return listed.padded_to(size(needed)) if given.atoms else listed


def fixed_search(given: Given, query: Query, capacity: int) -> PaddedPairs:
    """With no read, so that it may be traced."""
    if given.atoms == 0:
        raise ValueError("a list of no atoms cannot be padded, as padding names atoms")
    if SEARCH.use_kernels() and (_simt.backend() != "host" or given.has_values):
        with _simt.vmappable() if _simt.in_transform() else contextlib.nullcontext():
            counted = Counted(Placed(given, query.cutoffs.longest), query)
            arrays = (*counted.written(capacity), counted.needed)
    else:
        arrays = plain_padded(given, query, capacity)
    is_open = isinstance(given.periodic, int) and given.periodic == 0
    boxes = 0 if is_open else len(given.box) if given.box.ndim == 3 else 1
    return padded(*arrays, Searched(query.half, given.atoms, boxes), query.cutoffs.longest)


def boxes_in(given: Given, cutoffs: Cutoffs, note: int) -> int:
    """How many different boxes there are, by the kernels' note. A grave one raises its cause."""
    if note < Note.DOUBTFUL_BOX:
        return len(given.box) if note == Note.BOXES_DIFFER else note
    structure = structure_of(given, cutoffs)
    if note > Note.DOUBTFUL_BOX:
        raise refusal(note, cutoffs.longest)
    return structure.boxes


def check_values(given: Given) -> None:
    if not given.has_values:
        raise ValueError(
            "under mx.compile and mx.vmap, a search cannot count its pairs: "
            "use find_padded with a capacity, or search outside"
        )
    if _simt.backend() == "cuda":  # where work that waits for a CPU stream misses its error
        _simt.evaluate([a for a in (given.positions, given.box) if isinstance(a, mx.array)])


def _search(
    given: Given, query: Query, size: Callable[[int], int], placed: Placed | None
) -> tuple[Pairs, int, Searched]:
    """Pairs, how many of them are real, and what they are of. Kernels also pad them to `size`."""
    check_values(given)
    if given.atoms and SEARCH.use_kernels():
        counted = Counted(placed or Placed(given, query.cutoffs.longest, query.method), query)
        needed, note = _simt.read_staged(counted.report)[0][:2].tolist()
        boxes = boxes_in(given, query.cutoffs, note)
        capacity = size(checked_pairs(needed))
        pairs = Pairs(*counted.written(capacity)) if capacity else no_pairs()
    else:
        boxes = structure_of(given, query.cutoffs).boxes
        pairs = Pairs(*plain_pairs(given, query)) if given.atoms else no_pairs()
        needed = len(pairs.i)
    return pairs, needed, Searched(query.half, given.atoms, boxes)
