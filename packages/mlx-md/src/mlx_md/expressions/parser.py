"""Text to graph, by the rules of OpenMM's Lepton parser. The text is never run or copied."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from .graph import Node, apply, as_node, constant, ordered, variable

MAX_CHARACTERS = 200_000
MAX_NESTING = 100  # of parentheses, calls, signs and powers
MAX_OPERATIONS = 10_000  # distinct ones. A kernel's compiler takes about a minute for so many.


class ExpressionError(ValueError):
    """A mistake in an expression. The message shows its place."""


class Function(NamedTuple):
    """A function that an expression may call.

    Attributes:
        arguments: How many it takes.
        build: Makes the result's node from those of the arguments. It may raise ValueError.
    """

    arguments: int
    build: Callable[..., Node]


def _operation(name: str, arguments: int = 1) -> Function:
    return Function(arguments, lambda *nodes: apply(name, *nodes))


_UNARY = "sqrt exp log sin cos asin acos sinh cosh tanh erf erfc abs floor step"
_FUNCTIONS = {
    **{name: _operation(name) for name in _UNARY.split()},
    **{name: _operation(name, 2) for name in ("atan2", "min", "max", "pow")},
    "select": _operation("select", 3),
    "sec": Function(1, lambda x: 1 / apply("cos", x)),
    "csc": Function(1, lambda x: 1 / apply("sin", x)),
    "tan": Function(1, lambda x: apply("sin", x) / apply("cos", x)),
    "cot": Function(1, lambda x: apply("cos", x) / apply("sin", x)),
    "atan": Function(1, lambda x: apply("atan2", x, 1)),
    "ceil": Function(1, lambda x: -apply("floor", -x)),
    "delta": Function(1, lambda x: apply("select", x, 0, 1)),
    "square": Function(1, lambda x: x**2),
    "cube": Function(1, lambda x: x**3),
    "recip": Function(1, lambda x: 1 / x),
}
# Each operator's operation, its precedence, and the least precedence within its right operand.
_OPERATORS = {
    "+": ("add", 0, 1),
    "-": ("subtract", 0, 1),
    "*": ("multiply", 1, 2),
    "/": ("divide", 1, 2),
    "^": ("pow", 3, 3),
}
_SIGN = 2  # the precedence of a leading minus
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<mark>[-+*/^(),])|(?P<call>[^-+*/^(),\s]+)\(|(?P<name>[^-+*/^(),\s]+)"
)


def parse(
    text: str,
    names: Iterable[str] | Mapping[str, Node | float],
    functions: Mapping[str, Function] = {},
) -> Node:
    """The graph of an expression with its definitions, such as "k*d^2; d=r-r0".

    Args:
        text: A definition serves what stands before it, and hides a variable of its name there.
        names: The variables. A mapping gives what each stands for.
        functions: Beside the standard ones, which they hide.

    Raises:
        ExpressionError: For a mistake, or a text that is over a limit.
    """
    if not isinstance(text, str):
        raise ExpressionError(f"an expression must be text, not {type(text).__name__}")
    if len(text) > MAX_CHARACTERS:
        raise ExpressionError(
            f"an expression may have {MAX_CHARACTERS:,} characters, and this has {len(text):,}"
        )
    given = names if isinstance(names, Mapping) else {name: variable(name) for name in names}
    parser = _Parser(text, {k: as_node(v) for k, v in given.items()}, _FUNCTIONS | dict(functions))
    end = len(text)
    while (start := text.rfind(";", 0, end)) >= 0:
        parser.define(start + 1, end)
        end = start
    root = parser.read(0, end)
    nodes = ordered([root])
    # As in OpenMM, a definition that is not used may name anything.
    for node in nodes:
        if node in parser.unknown:
            name, place = parser.unknown[node]
            hint = f"Known are: {', '.join(list(given)[:40]) or 'none'}"
            if name in parser.known:
                hint = "Its definition must come after every use of it"
            raise parser.mistake(f"unknown variable '{name}'", place, f". {hint}")
    if len(nodes) > MAX_OPERATIONS:
        raise ExpressionError(
            f"an expression may have {MAX_OPERATIONS:,} operations, and this has {len(nodes):,}"
        )
    return root


class _Token(NamedTuple):
    kind: str  # a group of _TOKEN, or "end"
    text: str
    place: int


class _Parser:
    def __init__(self, text: str, known: dict[str, Node], functions: dict[str, Function]) -> None:
        self.known = known
        self.unknown: dict[Node, tuple[str, int]] = {}  # stand-ins, with their names and places
        self._text, self._functions = text, functions
        self._tokens: list[_Token] = []  # what is left to read, from last to first

    def mistake(self, what: str, place: int, advice: str = "") -> ExpressionError:
        start = max(0, place - 50)
        excerpt = "".join(c if c.isprintable() else " " for c in self._text[start : place + 30])
        pointer = " " * (place - start) + "^"
        return ExpressionError(
            f"{what} at character {place + 1} of the expression{advice}\n  {excerpt}\n  {pointer}"
        )

    def define(self, start: int, end: int) -> None:
        name, equals, _ = self._text[start:end].partition("=")
        if equals and name.strip():
            self.known[name.strip()] = self.read(start + len(name) + 1, end)
        elif equals or name.strip():
            raise self.mistake("expected a definition such as 'a=b+c'", start)

    def read(self, start: int, end: int) -> Node:
        found = _TOKEN.finditer(self._text, start, end)
        tokens = [_Token(kind, m[kind], m.start()) for m in found if (kind := m.lastgroup)]
        self._tokens = [_Token("end", "", end), *reversed(tokens)]
        node = self._expression(0, 0)
        self._expect("", "an operator")
        return node

    def _expect(self, text: str, what: str) -> None:
        if (token := self._tokens.pop()).text != text:
            raise self._unexpected(token, what)

    def _unexpected(self, token: _Token, what: str) -> ExpressionError:
        found = f"'{token.text[:40]}'" if token.text else "the end"
        return self.mistake(f"expected {what} but found {found}", token.place)

    def _expression(self, least: int, depth: int) -> Node:
        """Reads on while operators have at least this precedence."""
        if depth > MAX_NESTING:
            raise self.mistake(f"more than {MAX_NESTING} levels of nesting", self._tokens[-1].place)
        node = self._operand(depth + 1)
        while (operator := _OPERATORS.get(self._tokens[-1].text)) and operator[1] >= least:
            self._tokens.pop()
            # An operator of falling precedence does not nest, and a power of a power does.
            right = self._expression(operator[2], depth + (operator[0] == "pow"))
            node = apply(operator[0], node, right)
        return node

    def _operand(self, depth: int) -> Node:
        token = self._tokens.pop()
        if token.kind == "number":
            return constant(float(token.text))
        if token.kind == "call":
            return self._call(token, depth)
        if token.kind == "name":
            if token.text in self.known:
                return self.known[token.text]
            node = variable(f"unknown at {token.place}")
            self.unknown[node] = token.text, token.place
            return node
        if token.text == "-":
            return -self._expression(_SIGN, depth)
        if token.text != "(":
            raise self._unexpected(token, "a number, a name or '('")
        node = self._expression(0, depth)
        self._expect(")", "')'")
        return node

    def _call(self, token: _Token, depth: int) -> Node:
        if (function := self._functions.get(token.text)) is None:
            raise self.mistake(f"unknown function '{token.text[:40]}'", token.place)
        arguments = [self._expression(0, depth)]
        while self._tokens[-1].text == ",":
            self._tokens.pop()
            arguments.append(self._expression(0, depth))
        self._expect(")", "',' or ')'")
        if len(arguments) != function.arguments:
            what = f"{token.text} takes {function.arguments} argument(s), not {len(arguments)},"
            raise self.mistake(what, token.place)
        try:
            return function.build(*arguments)
        except ValueError as error:
            raise self.mistake(f"{token.text} {error}", token.place) from None
