"""Work on the host under `mx.grad`, `mx.jvp` and `mx.vmap`, without losing a derivative.

MLX forgets how an array was computed once it has evaluated it, unless the array is marked as being
traced. When an inner `mx.grad` ends, it takes that mark off all that its function read, including
what an outer `mx.grad` still traces (`vjp` in MLX's transforms.cpp). A later `mx.eval`, `np.array`
or `.item()` then cuts the outer gradient, silently. So a library never calls those on an array that
may stem from its caller's. It calls `evaluate` or `to_host`, and marks with `no_derivative` what it
has computed from values on the host.
"""

import contextlib
from typing import Any, NoReturn, TypeVar, cast

import mlx.core as mx
from mlx.utils import tree_flatten, tree_map

Tree = TypeVar("Tree")


def placeholder() -> mx.array:
    """A scalar that has no value, and raises if evaluated. `mx.vmap` traces with these."""
    kept = []

    def keep(array: mx.array) -> NoReturn:
        kept.append(array)
        raise LookupError  # before `mx.vmap` takes off the mark of a traced array

    with contextlib.suppress(LookupError):
        mx.vmap(keep)(mx.array([0.0]))
    return kept[0]


_TRACED = placeholder()
_CALLS = [0]


@mx.compile
def _counted(array: mx.array) -> mx.array:
    _CALLS[0] += 1
    return array


def is_compiling() -> bool:
    """Whether `mx.compile` is in effect: it is not disabled, and no transform is tracing."""
    for _ in range(2):  # the first call in a thread or on a device has to trace
        calls = _CALLS[0]
        _counted(_TRACED)
        if _CALLS[0] == calls:
            return True
    return False


def in_transform() -> bool:
    """Whether `mx.grad`, `mx.vjp`, `mx.jvp`, `mx.vmap` or `mx.compile` is tracing the caller.

    MLX has no call for this, but it refuses a placeholder with one error inside a transform and
    another outside. An error is too slow for a run loop, so that is asked only in doubt: outside a
    transform, MLX normally takes a compiled function from its cache, and inside it never does.
    """
    if is_compiling():
        return False
    try:
        mx.eval(_TRACED)
    except ValueError:
        return True
    except RuntimeError as error:
        if "without a primitive" not in str(error):
            raise
    return False


def evaluate(*arrays: Any) -> None:
    """`mx.eval` that cuts no gradient. Afterwards NumPy may read the arrays.

    It raises the error of a failed computation, which `np.array(x)` alone would drop for good.
    Under `mx.vmap` and `mx.compile`, arrays that have no values yet raise a ValueError.
    """
    if not in_transform():
        mx.eval(arrays)
        return

    # MLX forgets nothing while a rule for a derivative runs (RetainGraph in its transforms.cpp).
    def rule(_primal: Any, cotangent: Any, _output: Any) -> Any:
        mx.eval(arrays)
        return cotangent

    carrier: Any = mx.custom_function(lambda x: x)
    carrier.vjp(rule)
    mx.vjp(carrier, [mx.array(0.0)], [mx.array(0.0)])


def no_derivative(message: str, results: Tree, *arguments: Any) -> Tree:
    """`results`, which raise `NotDifferentiable(message)` if differentiated by `arguments`.

    Use it on whatever was computed from `to_host(argument)`, which MLX would take for a constant:

        return no_derivative("project has no derivative", to_device(moved), positions, box)

    `results` and `arguments` may be nested lists, tuples and dicts, and anything in them but a
    floating-point MLX array is left alone. Outside a transform this returns `results` itself.
    Under `mx.compile` it adds a node to the graph, and a kernel's outputs do not need it.
    """
    marked, sources = _floats(results), _floats(arguments)
    if not (marked and sources and in_transform()):
        return results
    tied: Any = refusing(message, lambda *arrays: arrays[: len(marked)])
    fresh = iter(tied(*marked, *sources))
    return cast(Tree, tree_map(lambda leaf: next(fresh) if _is_float(leaf) else leaf, results))


class NotDifferentiable(NotImplementedError, ValueError):
    """A function has no derivative. MLX's own operations raise a ValueError for that."""


def refusing(message: str, function: Any) -> mx.custom_function:
    """`function` of arrays, with rules for `mx.vjp` and `mx.jvp` that raise."""

    def refuse(*_: Any) -> NoReturn:
        raise NotDifferentiable(message)

    wrapped = mx.custom_function(function)
    wrapped.vjp(refuse)
    wrapped.jvp(refuse)
    return wrapped


def unmerged(array: mx.array) -> mx.array:
    """The same array, as one that `mx.compile` does not merge with any other.

    Rules for derivatives repeat operations, and MLX 0.32 may lose one that it finds thrice.
    """
    same: Any = mx.custom_function(lambda x: x)
    same.vjp(lambda _x, cotangent, _result: cotangent)
    same.jvp(lambda _x, tangent: tangent)
    result: mx.array = same(array)
    return result


def _floats(tree: Any) -> list[mx.array]:
    leaves: Any = tree_flatten([tree])
    return [leaf for _, leaf in leaves if _is_float(leaf)]


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, mx.array) and mx.issubdtype(leaf.dtype, mx.floating)
