"""What float32 computes in place of some operations, in kernels and in plain MLX alike."""

import functools
import math
from collections.abc import Iterable

from .graph import ZERO, Node, apply, rewritten

# erfc(x) exp(x^2) / t as a polynomial in 2 t - 1, with t = 2 / (2 + x), highest power first. It is
# a least-squares fit for x from 0 to 11, beyond which float32 has no erfc.
_ERFC = (
    2.082605915e-05,
    -2.592477770e-04,
    3.624402996e-04,
    1.517280176e-03,
    -3.215983199e-03,
    -1.075038728e-02,
    1.821753057e-02,
    1.397356773e-01,
    3.435804862e-01,
    5.107913582e-01,
)
# erf(x) / x by Taylor's series in x^2, which serves up to x = 1/2.
_ERF = [
    2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(6, -1, -1)
]
_HIGHEST_PRODUCT = 64  # a higher power is taken through its logarithm


def lowered(roots: Iterable[Node]) -> list[Node]:
    """Without erf and erfc, which Metal lacks, and with whole and half powers as products."""
    return rewritten(roots, _lower)


def _lower(node: Node) -> Node:
    if node.operation in ("erf", "erfc"):
        (x,) = node.arguments
        t = 2 / (2 + apply("abs", x))
        tail = t * _polynomial(_ERFC, 2 * t - 1) * apply("exp", -(x * x))
        if node.operation == "erfc":
            return apply("select", apply("step", x), tail, 2 - tail)
        far = apply("select", apply("step", x), 1 - tail, tail - 1)
        return apply("select", apply("step", 0.25 - x * x), x * _polynomial(_ERF, x * x), far)
    if node.operation == "pow" and (exponent := node.arguments[1].number) is not None:
        base, size = node.arguments[0], abs(exponent)
        if size <= _HIGHEST_PRODUCT and size.is_integer():
            return _product(base if exponent > 0 else 1 / base, int(size))
        if size <= _HIGHEST_PRODUCT and (2 * size).is_integer():
            root = apply("sqrt", base)
            return _product(root if exponent > 0 else 1 / root, int(2 * size))
    return node


def _product(base: Node, count: int) -> Node:
    if count == 1:
        return base
    half = _product(base, count // 2)
    return half * half * base if count % 2 else half * half


def _polynomial(coefficients: Iterable[float], x: Node) -> Node:
    return functools.reduce(lambda total, c: total * x + c, coefficients, ZERO)
