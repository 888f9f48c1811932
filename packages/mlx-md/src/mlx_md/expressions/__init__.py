"""The compiler for OpenMM's expression language. docs/expressions.md describes the language.

`parse` makes a graph of `Node`s from a text, and `derivatives` adds to that graph. `statements`
writes it in the kernel dialect, `evaluate` computes it in plain MLX, and `evaluate_float64` in
NumPy.
"""

from .algebra import derivatives, powers_of
from .evaluation import evaluate, evaluate_float64
from .graph import Node, apply, constant, ordered, rewritten, substituted, variable, variables_of
from .parser import ExpressionError, Function, parse
from .source import FUNCTIONS_HEADER, statements
from .tables import TabulatedFunction

__all__ = [
    "FUNCTIONS_HEADER",
    "ExpressionError",
    "Function",
    "Node",
    "TabulatedFunction",
    "apply",
    "constant",
    "derivatives",
    "evaluate",
    "evaluate_float64",
    "ordered",
    "parse",
    "powers_of",
    "rewritten",
    "statements",
    "substituted",
    "variable",
    "variables_of",
]
