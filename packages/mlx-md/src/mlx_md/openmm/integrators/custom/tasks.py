"""A step as a list of calls, each of which gives a state or an array."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from ....expressions import Node
from .program import Assignment
from .symbols import Symbols, Trait, unseen


@dataclass(frozen=True, eq=False)
class Task:
    """Its function takes the value of each argument, and its result is that of the symbol."""

    symbol: Node
    function: Callable[..., Any]
    arguments: tuple[Node, ...]
    # It cannot be done if these were made into drifts, as it would need them unconstrained.
    spoilt_by: Collection[Assignment] = ()


class Tasks:
    """In the order in which they are done. A state is a symbol too, and the first is `start`."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self.start = symbols.new("the start", Trait.DEVICE)
        self._tasks: dict[Node, Task] = {}
        self._places: dict[Node, tuple[int, int]] = {self.start: (-1, -1)}

    def add(
        self,
        function: Callable[..., Any],
        *arguments: Node,
        traits: Trait = Trait.NONE,
        spoilt_by: Collection[Assignment] = (),
        early: bool = False,
    ) -> Node:
        """The result's symbol. An early task directly follows that of its first argument."""
        count = len(self._tasks)
        symbol = self._symbols.new(f"result {count}", traits | Trait.DEVICE)
        self._tasks[symbol] = Task(symbol, function, arguments, spoilt_by)
        self._places[symbol] = self._places[arguments[0]][0] if early else count, count
        return symbol

    def needed_for(self, root: Node) -> list[Task]:
        """In order."""

        def inside(node: Node) -> tuple[Node, ...]:
            return self._tasks[node].arguments if node in self._tasks else node.arguments

        seen: set[Node] = set()
        for node in unseen([root], seen, inside):
            seen.add(node)
        return [
            self._tasks[n] for n in sorted(seen & self._tasks.keys(), key=self._places.__getitem__)
        ]
