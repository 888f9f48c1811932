"""One of two sets of arrays, chosen on the device in as few launches as the buffers allow."""

import functools
from pathlib import Path
from typing import TypeVar, cast

import mlx.core as mx
from mlx.utils import tree_map

from .. import _simt
from ..forces.transfer import as_kernel_input

Tree = TypeVar("Tree")

# Each pair takes three buffers. The condition and the scalars take one each.
_MOST_PAIRS = (_simt.MAX_BUFFERS - 2) // 3


def chosen(condition: mx.array, first: Tree, second: Tree, kernels: bool) -> Tree:
    """`first` if the scalar `condition` holds, and otherwise `second`.

    For the kernel, arrays that differ must be float32 and start at a whole row.
    """
    pairs: dict[tuple[int, int], tuple[mx.array, mx.array]] = {}
    tree_map(lambda a, b: a is b or pairs.setdefault((id(a), id(b)), (a, b)), first, second)
    listed = list(pairs.values())
    if kernels:
        flag, results = as_kernel_input(condition), []
        for start in range(0, len(listed), _MOST_PAIRS):
            results += _with_kernel(flag, listed[start : start + _MOST_PAIRS])
    else:
        results = [mx.where(condition, a, b) for a, b in listed]
    result_of = dict(zip(pairs, results, strict=True))
    return cast(Tree, tree_map(lambda a, b: result_of.get((id(a), id(b)), a), first, second))


def _with_kernel(flag: mx.array, pairs: list[tuple[mx.array, mx.array]]) -> list[mx.array]:
    arguments: dict[str, object] = {}
    for k, (a, b) in enumerate(pairs):
        arguments |= {f"first{k}": a, f"second{k}": b, f"chosen{k}": a.shape, f"size{k}": a.size}
    items = max(a.size if a.size % 4 else a.size // 4 for a, _ in pairs)
    return _kernel(len(pairs))(items, **arguments, condition=flag)


@functools.cache
def _kernel(pairs: int) -> _simt.Kernel:
    arrays = program = ""
    for k in range(pairs):
        arrays += f"IN(float) first{k}, IN(float) second{k}, OUT(float) chosen{k}, int size{k}, "
        program += f"  CHOOSE(first{k}, second{k}, chosen{k}, size{k})\n"
    path = Path(__file__).parent / "kernels" / "choose.h"
    return _simt.Kernel(path, fragments={"arrays": arrays, "program": program}, grain=4096)
