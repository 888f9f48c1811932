"""An expression as a graph, in which equal subexpressions are one node.

So a chain of definitions costs what its text does, however often each is used. Nothing here is
recursive, and nothing is reordered: the only simplifications are those in `apply`.
"""

import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np


def _special(name: str) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return function


# What each operation means, in float64.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "negative": np.negative,
    "pow": np.power,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan2": np.arctan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "erf": _special("erf"),
    "erfc": _special("erfc"),
    "abs": np.abs,
    "floor": np.floor,
    "min": np.minimum,
    "max": np.maximum,
    "step": lambda x: np.where(x >= 0, 1.0, 0.0),
    "select": lambda x, y, z: np.where(x != 0, y, z),
    # A product that is zero if its first factor is, even if the second is not finite.
    "scale": lambda x, y: np.where(x != 0, x * y, 0.0),
}


class Node:
    """One operation. Equal nodes are the same object. Python's arithmetic makes new ones.

    Attributes:
        operation: A key of `OPERATIONS`, or "constant", "variable" or "lookup".
        arguments: Its operands.
        value: A constant's number, or a variable's name. For a lookup it is (table, stride,
            offset), which stands for `table[stride * argument + offset]`, or without an argument
            for `table[offset]`.
    """

    __slots__ = ("__weakref__", "arguments", "operation", "value")
    operation: str
    arguments: tuple["Node", ...]
    value: Any

    def __add__(self, other: "Node | float") -> "Node":
        return apply("add", self, other)

    def __radd__(self, other: float) -> "Node":
        return apply("add", other, self)

    def __sub__(self, other: "Node | float") -> "Node":
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> "Node":
        return apply("subtract", other, self)

    def __mul__(self, other: "Node | float") -> "Node":
        return apply("multiply", self, other)

    def __rmul__(self, other: float) -> "Node":
        return apply("multiply", other, self)

    def __truediv__(self, other: "Node | float") -> "Node":
        return apply("divide", self, other)

    def __rtruediv__(self, other: float) -> "Node":
        return apply("divide", other, self)

    def __pow__(self, other: "Node | float") -> "Node":
        return apply("pow", self, other)

    def __neg__(self) -> "Node":
        return apply("negative", self)

    @property
    def number(self) -> float | None:
        """Its value, if it is a constant."""
        return self.value if self.operation == "constant" else None


_NODES: "weakref.WeakValueDictionary[object, Node]" = weakref.WeakValueDictionary()


def _node(operation: str, arguments: tuple[Node, ...], value: Any) -> Node:
    key = operation, tuple(map(id, arguments)), repr(value)
    if (node := _NODES.get(key)) is None:
        node = Node()
        node.operation, node.arguments, node.value = operation, arguments, value
        _NODES[key] = node
    return node


def constant(number: float) -> Node:
    return _node("constant", (), float(number) + 0.0)


def variable(name: str) -> Node:
    return _node("variable", (), name)


def lookup(table: str, offset: int, row: Node | None = None, stride: int = 0) -> Node:
    """`table[stride * row + offset]`. The row must be a whole number that exists."""
    return _node("lookup", () if row is None else (row,), (table, stride, offset))


def as_node(value: Node | float) -> Node:
    return value if isinstance(value, Node) else constant(value)


ZERO, ONE = constant(0), constant(1)


def apply(operation: str, *operands: Node | float) -> Node:
    """The operation's node. Constants are folded in float64, and zeros and ones are dropped."""
    arguments = tuple(map(as_node, operands))
    numbers = [argument.number for argument in arguments]
    if None not in numbers:
        with np.errstate(all="ignore"):
            return constant(OPERATIONS[operation](*np.array(numbers)))
    first, last = arguments[0], arguments[-1]
    match operation, *numbers:
        case ("add", 0, _) | ("multiply" | "scale", 1, _):
            return last
        case ("add" | "subtract", _, 0) | ("multiply" | "scale" | "divide" | "pow", _, 1):
            return first
        case ("multiply" | "scale" | "divide", 0, _) | ("multiply" | "scale", _, 0):
            return ZERO
        case ("subtract", 0, _) | ("multiply" | "scale", -1, _):
            return -last
        case ("multiply" | "scale", _, -1):
            return -first
        case ("scale", float(), _) | ("scale", _, float()):
            return first * last
        case ("pow", _, 0):
            return ONE
        case ("pow", _, 0.5):
            return apply("sqrt", first)
        case ("pow", _, 2) if first.operation == "sqrt":  # as in OpenMM: it has a slope at zero
            return first.arguments[0]
        case ("negative", _) if first.operation == "negative":
            return first.arguments[0]
        case ("select", float(condition), _, _):
            return arguments[1] if condition else last
    return _node(operation, arguments, None)


def ordered(roots: Iterable[Node]) -> list[Node]:
    """Every node that these need, once, and after its arguments."""
    done: dict[Node, None] = {}
    pending = list(roots)[::-1]
    while pending:
        if missing := [a for a in reversed(pending[-1].arguments) if a not in done]:
            pending += missing
        else:
            done[pending.pop()] = None
    return list(done)


def variables_of(roots: Iterable[Node]) -> list[str]:
    """The names that these read."""
    return [node.value for node in ordered(roots) if node.operation == "variable"]


def rewritten(roots: Iterable[Node], rule: Callable[[Node], Node]) -> list[Node]:
    """These, with `rule` applied to each operation after it has been applied to its arguments."""
    return _rebuilt(list(roots), {}, rule)


def substituted(roots: Iterable[Node], values: Mapping[str, Node | float]) -> list[Node]:
    """These, with `values` in place of the variables of those names."""
    new = {variable(name): as_node(value) for name, value in values.items()}
    return _rebuilt(list(roots), new, lambda node: node)


def _rebuilt(roots: list[Node], new: dict[Node, Node], rule: Callable[[Node], Node]) -> list[Node]:
    for node in ordered(roots):
        arguments = tuple(new[argument] for argument in node.arguments)
        if node.operation in OPERATIONS:
            new[node] = rule(apply(node.operation, *arguments))
        elif node not in new:
            new[node] = _node(node.operation, arguments, node.value)
    return [new[root] for root in roots]
