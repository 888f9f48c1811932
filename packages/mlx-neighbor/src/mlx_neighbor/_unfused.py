"""MLX with a barrier after every operation, so that `mx.compile` finds nothing to fuse.

On the CPU, MLX runs the C++ compiler for each different chain of elementwise operations that it
fuses, at half a second each, and a broadcast or a cast counts as one. A search has about sixty such
chains, and its time goes into indexing, which is never fused.
"""

import operator
from collections.abc import Callable
from typing import Any

import mlx.core as mx

_NAMES = ["add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "le", "gt", "ge", "eq", "ne"]
_OPERATORS = {name: getattr(operator, name) for name in _NAMES}
# Under `mx.vmap`, MLX's own & and | are wrong if only one operand is mapped.
_OPERATORS |= {"and": mx.logical_and, "or": mx.logical_or}


class Unfused:
    """Stands in for an array, a function or a module. What comes from it is `Unfused` too."""

    def __init__(self, value: Any) -> None:
        self.value: Any = _behind_barrier(value) if isinstance(value, mx.array) else value

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.value, name)
        if self.value is mx and name in ("where", "minimum", "maximum"):
            return _elementwise(found)
        return found if isinstance(found, int | tuple | mx.Dtype) else Unfused(found)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        result = self.value(*bare(arguments), **options)
        return tuple(map(Unfused, result)) if isinstance(result, tuple | list) else Unfused(result)

    def __getitem__(self, index: Any) -> "Unfused":
        return Unfused(self.value[bare(index)])

    def __len__(self) -> int:
        return len(self.value)

    def __neg__(self) -> "Unfused":
        return Unfused(-self.value)

    def __invert__(self) -> "Unfused":
        return Unfused(~self.value)

    def __matmul__(self, other: "Unfused") -> "Unfused":
        return Unfused(self.value @ other.value)


def bare(value: Any) -> Any:
    """MLX's own arrays, for those in a list or tuple too."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(bare, value))
    return value.value if isinstance(value, Unfused) else value


def _behind_barrier(array: mx.array) -> mx.array:
    """A transposition that changes nothing, and copies nothing."""
    return mx.transpose(array, range(array.ndim))


def _elementwise(function: Callable[..., mx.array], reflected: bool = False) -> Any:
    """`function`, with its last two operands first brought to one type, and all to one shape."""

    def apply(*operands: Any) -> Unfused:
        *condition, a, b = bare(operands[::-1] if reflected else operands)
        dtype = (a + b).dtype
        cast = (v.astype(dtype) if isinstance(v, mx.array) else mx.array(v, dtype) for v in (a, b))
        arrays = mx.broadcast_arrays(*condition, *map(_behind_barrier, cast))
        return Unfused(function(*map(_behind_barrier, arrays)))

    return apply


for _name, _function in _OPERATORS.items():
    setattr(Unfused, f"__{_name}__", _elementwise(_function))
    setattr(Unfused, f"__r{_name}__", _elementwise(_function, reflected=True))
