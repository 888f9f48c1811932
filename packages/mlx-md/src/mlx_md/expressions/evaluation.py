"""The value of a graph: in plain MLX, which is the kernels' twin, and in float64 on the host."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike

from ..model.arrays import Floats
from .graph import OPERATIONS, Node, ordered
from .lowering import lowered

_SAME_NAME = "add subtract multiply divide negative sqrt exp log sin cos sinh cosh tanh abs floor"
_IN_MLX: dict[str, Callable[..., Any]] = {
    **{name: getattr(mx, name) for name in _SAME_NAME.split()},
    "pow": mx.power,
    "asin": mx.arcsin,
    "acos": mx.arccos,
    "atan2": mx.arctan2,
    "min": mx.minimum,
    "max": mx.maximum,
    "step": lambda x: (x >= 0).astype(mx.float32),
    "select": lambda x, y, z: mx.where(x != 0, y, z),
    "scale": lambda x, y: mx.where(x != 0, x * y, 0.0),
    "constant": lambda x: mx.array(x, mx.float32),
    "index": lambda x: x.astype(mx.int32),
}
_IN_NUMPY = OPERATIONS | {"constant": np.float64, "index": lambda x: np.asarray(x, np.int64)}


def evaluate(
    roots: Iterable[Node], values: Mapping[str, mx.array], tables: Mapping[str, mx.array] = {}
) -> list[mx.array]:
    """Each root in float32. It reads no array, so `mx.compile` and `mx.vmap` go through it.

    Args:
        roots: What to compute.
        values: Of the variables. They broadcast, and a result has the shape of those that it reads.
        tables: The `coefficients` of each tabulated function.
    """
    return _computed(lowered(roots), values, tables, _IN_MLX)


def evaluate_float64(
    roots: Iterable[Node], values: Mapping[str, ArrayLike], tables: Mapping[str, Floats] = {}
) -> list[Floats]:
    """As `evaluate`, in NumPy. What has no value is NaN, without a warning."""
    arrays = {name: np.asarray(value, np.float64) for name, value in values.items()}
    with np.errstate(all="ignore"):
        return [np.asarray(x) for x in _computed(list(roots), arrays, tables, _IN_NUMPY)]


def _computed(
    roots: list[Node],
    values: Mapping[str, Any],
    tables: Mapping[str, Any],
    operations: Mapping[str, Callable[..., Any]],
) -> list[Any]:
    nodes, results = ordered(roots), dict[Node, Any]()
    uses = Counter([*roots, *(argument for node in nodes for argument in node.arguments)])
    for node in nodes:
        arguments = [results[argument] for argument in node.arguments]
        if node.operation == "variable":
            results[node] = values[node.value]
        elif node.operation == "constant":
            results[node] = operations["constant"](node.value)
        elif node.operation == "lookup":
            table, stride, offset = node.value
            if arguments:
                results[node] = tables[table][operations["index"](*arguments) * stride + offset]
            else:
                results[node] = tables[table][offset, ...]
        else:
            results[node] = operations[node.operation](*arguments)
        for argument in node.arguments:
            uses[argument] -= 1
            if not uses[argument]:
                del results[argument]
    return [results[root] for root in roots]
