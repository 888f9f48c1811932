"""What is known of a step's symbols, and expressions in them as sums of products."""

import enum
import functools
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from ....expressions import Node, apply, constant, variable
from ....expressions.graph import ONE, ZERO, lookup

MOST_TERMS = 64  # a longer sum is taken as one factor
MOST_RELATIONS = 16  # positions that are further back are subtracted in plain float32

Product = tuple[tuple[int, int], ...]  # the number and the power of each factor, in order
Terms = dict[Product, float]


class Trait(enum.Flag):
    """Of a symbol. An expression has those of all its symbols."""

    NONE = 0
    DEVICE = enum.auto()  # the host does not know it
    EACH = enum.auto()  # it has a value for each degree of freedom
    LARGE = enum.auto()  # a position or an energy, beside which float32 loses a step's change
    MOTION = enum.auto()  # a velocity, force or random vector, which leads off the constraints


def unseen(
    roots: Iterable[Node],
    seen: Container[Node],
    inside: Callable[[Node], Sequence[Node]] = operator.attrgetter("arguments"),
) -> Iterator[Node]:
    """Each node that these need, after what is `inside` it. The caller adds it to `seen`."""
    pending = list(roots)
    while pending:
        if pending[-1] in seen:
            pending.pop()
        elif missing := [node for node in inside(pending[-1]) if node not in seen]:
            pending += missing
        else:
            yield pending.pop()


def with_arguments(node: Node, arguments: Sequence[Node]) -> Node:
    if not arguments:
        return node
    if node.operation == "lookup":
        table, stride, offset = node.value
        return lookup(table, offset, arguments[0], stride)
    return apply(node.operation, *arguments)


class Symbols:
    def __init__(self) -> None:
        self._traits: dict[Node, Trait] = {}
        self._relations: dict[Node, Node] = {}
        self._positions: list[Node] = []  # those of the relations that are forgotten in time
        self._terms: dict[Node, Terms] = {}
        self._numbers: dict[Node, int] = {}
        self._factors: list[Node] = []

    def new(self, name: str, traits: Trait) -> Node:
        self._traits[node := variable(name)] = traits
        return node

    def traits(self, root: Node) -> Trait:
        for node in unseen([root], self._traits):
            each = (self._traits[argument] for argument in node.arguments)
            self._traits[node] = functools.reduce(operator.or_, each, Trait.NONE)
        return self._traits[root]

    def relate(self, large: Node, equal: Node) -> None:
        """Note that a large symbol equals another one plus something small."""
        self._relations[large] = equal
        if Trait.EACH in self.traits(large):
            self._positions.append(large)
            if len(self._positions) > MOST_RELATIONS:
                self._relations.pop(self._positions.pop(0), None)
            self._terms = {}

    def cancelled(self, node: Node) -> Node:
        """The node, or if it is a sum in which all that is large cancels, what is left of it."""
        is_sum = node.operation in ("add", "subtract")
        if is_sum and any(map(self.is_large, node.arguments)) and not self.is_large(node):
            return self.joined(self.terms(node))
        return node

    def is_large(self, node: Node) -> bool:
        """Whether a large symbol is a factor of any of its terms."""
        return Trait.LARGE in self.traits(node) and any(
            Trait.LARGE in self.traits(factor) and not factor.arguments
            for product in self.terms(node)
            for factor in self.factors(product)
        )

    def terms(self, root: Node) -> Terms:
        """The coefficient of each product, with related symbols replaced."""
        for node in unseen([root], self._terms, self._inside):
            terms = self._combined(node, [self._terms[each] for each in self._inside(node)])
            whole = terms is None or len(terms) > MOST_TERMS
            self._terms[node] = {self.product({node: 1}): 1.0} if whole else terms or {}
        return self._terms[root]

    def product(self, powers: dict[Node, int]) -> Product:
        for node in powers:
            if self._numbers.setdefault(node, len(self._factors)) == len(self._factors):
                self._factors.append(node)
        return tuple(sorted((self._numbers[node], n) for node, n in powers.items() if n))

    def factors(self, product: Product) -> dict[Node, int]:
        return {self._factors[number]: power for number, power in product}

    def joined(self, terms: Terms) -> Node:
        total = ZERO
        for product, coefficient in terms.items():
            # What the host knows comes first, so that it can be multiplied out there.
            powers = sorted(self.factors(product).items(), key=lambda f: self.traits(f[0]).value)
            each = (f**n if n > 0 else ONE / f**-n for f, n in powers)
            total += functools.reduce(operator.mul, each, constant(coefficient))
        return total

    def _inside(self, node: Node) -> Sequence[Node]:
        if node in self._relations:
            return [self._relations[node]]
        if node.operation in ("add", "subtract"):
            return node.arguments if Trait.DEVICE in self.traits(node) else ()
        return node.arguments if node.operation in ("multiply", "divide", "negative", "pow") else ()

    def _combined(self, node: Node, inner: list[Terms]) -> Terms | None:
        """None for a node that is one factor."""
        match node.operation, inner:
            case "constant", _:
                return {(): node.value} if node.value else {}
            case "variable", [equal]:
                return equal
            case "negative", [a]:
                return _sum((p, -c) for p, c in a.items())
            case "add" | "subtract", [a, b]:
                sign = 1 if node.operation == "add" else -1
                return _sum([*a.items(), *((p, sign * c) for p, c in b.items())])
            case "multiply", [a, b] if len(a) * len(b) <= MOST_TERMS:
                return _sum((_times(p, q, 1), c * d) for p, c in a.items() for q, d in b.items())
            case "divide", [a, b] if len(b) == 1:
                return _sum((_times(p, q, -1), c / d) for p, c in a.items() for q, d in b.items())
            case "pow", [a, _] if len(a) == 1 and node.arguments[1].number == 2:
                return {_times(p, p, 1): c * c for p, c in a.items()}
        return None


def _times(first: Product, second: Product, sign: int) -> Product:
    powers = dict(first)
    for number, power in second:
        powers[number] = powers.get(number, 0) + sign * power
    return tuple(sorted(item for item in powers.items() if item[1]))


def _sum(terms: Iterable[tuple[Product, float]]) -> Terms:
    """Coefficients that cancel but for rounding are dropped."""
    total: Terms = {}
    for product, coefficient in terms:
        total[product] = total.get(product, 0.0) + coefficient
        if abs(total[product]) <= 1e-12 * abs(coefficient):
            del total[product]
    return total
