"""A graph as statements in the kernel dialect. They hold no name or number as a user typed it."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from .graph import ONE, Node, ordered
from .lowering import lowered

# What the statements call. A kernel includes it once, as a fragment.
FUNCTIONS_HEADER = (Path(__file__).parent / "functions.h").read_text()

_LANE_WISE = "pow exp log sin cos asin acos atan2 sinh cosh tanh"
_FORMS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "sqrt": "sqrt({0})",
    "abs": "abs({0})",
    "floor": "floor({0})",
    "min": "min({1}, {0})",
    "max": "max({1}, {0})",
    "step": "where({0} >= 0.f, vfloat(1.f), vfloat(0.f))",
    "select": "where({0} != 0.f, {1}, {2})",
    "scale": "where({0} != 0.f, {0} * {1}, vfloat(0.f))",
}


def statements(
    outputs: Mapping[str, Node], inputs: Mapping[str, str], tables: Mapping[str, str] = {}
) -> str:
    """A block that computes each shared subexpression once, in every lane, with no branch.

    Args:
        outputs: For each `vfloat` that the caller has declared, what to assign to it.
        inputs: For each variable, the caller's source for its `float` or `vfloat`.
        tables: For each tabulated function, the caller's source for a `const DEVICE float*` to its
            `coefficients`. No value of an argument reads outside them.
    """
    roots = lowered(outputs.values())
    names: dict[Node, str] = {}
    lines = []
    for node in ordered(roots):
        value = _value(node, [names[argument] for argument in node.arguments], inputs, tables)
        if node.operation == "divide" and node.arguments[0] is ONE:
            divisor = node.arguments[1]
            value = f"quick_inverse({names[divisor]})"
            if divisor.operation == "sqrt":
                value = f"lanewise_rsqrt({names[divisor.arguments[0]]})"
        names[node] = f"e_{len(names)}"
        lines.append(f"const vfloat {names[node]} = {value};")
    lines += [f"{output} = {names[root]};" for output, root in zip(outputs, roots, strict=True)]
    return "{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _value(
    node: Node, arguments: list[str], inputs: Mapping[str, str], tables: Mapping[str, str]
) -> str:
    if node.operation == "variable":
        return inputs[node.value]
    if node.operation == "constant":
        return _literal(node.value)
    if node.operation == "lookup":
        table, stride, offset = node.value
        if not arguments:
            return f"({tables[table]})[{offset}]"
        return f"gather({tables[table]}, to_int({arguments[0]}) * {stride} + {offset})"
    if node.operation in _LANE_WISE.split():
        return f"lanewise_{node.operation}({', '.join(arguments)})"
    return _FORMS[node.operation].format(*arguments)


def _literal(number: float) -> str:
    with np.errstate(over="ignore"):
        single = np.float32(number)
    return f"{single:.9e}f" if np.isfinite(single) else f"as_float({single.view(np.int32)})"
