"""An energy of pairs and of single atoms, and the passes over the pairs that give its forces.

If it depends on sums over each atom's neighbours, as generalized Born does, there are three:

1. The sums.
2. The energy of the pairs, its forces, and its slope by each atom's computed values.
3. The chain rule: the forces that come from the sums, and each atom's own terms.

Whatever belongs to one atom is computed where a pass loads that atom, and takes no launch.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ...expressions import Node, derivatives, substituted, variable, variables_of
from ...expressions.graph import ZERO
from .graphs import DISTANCE, of_atom, on_side, swapped, when_far_apart
from .passes import Columns, Numbers, OfPair, Pass

POSITION = tuple(of_atom(f"position {axis}") for axis in "xyz")


def shared(name: str) -> Node:
    """The variable of a global parameter."""
    return variable(f"global {name}")


def table_name(k: int) -> str:
    """What graphs call a force's tabulated function k."""
    return f"function {k}"


def summed(k: int) -> Node:
    """An atom's sum of `PairModel.sums[k]`."""
    return of_atom(f"sum {k}")


@dataclass(frozen=True)
class PairModel:
    """The energy is that of each pair, plus that of each atom.

    Attributes:
        pair_energy: Of a pair. It reads sums and positions only through `computed`.
        own_energy: Of an atom.
        sums: What a pair adds to each sum of its first atom. They read no sums or positions.
        computed: For each variable of an atom that depends on its sums or position, its graph.
        with_excluded: Whether excluded pairs count, save where a graph reads `EXCLUDED`.
    """

    pair_energy: Node
    own_energy: Node = ZERO
    sums: tuple[Node, ...] = ()
    computed: Mapping[Node, Node] = field(default_factory=dict)
    with_excluded: bool = False

    @property
    def nodes(self) -> list[Node]:
        return [self.pair_energy, self.own_energy, *self.sums, *self.computed.values()]

    def reads(self, wanted: Sequence[Node]) -> list[Node]:
        """Those of these variables of an atom that it reads."""
        names = {"0" + name[1:] for name in variables_of(self.nodes) if name[0].isdigit()}
        return [node for node in wanted if node.value in names]

    def passes(
        self,
        columns: Sequence[Columns],
        numbers: Numbers,
        energy: bool,
        parameters: Sequence[str],
    ) -> list[Pass]:
        """The inputs "pass{n}_{k}" of a later pass are the `columns[k]` that pass n gave.

        The totals are the energy if it is wanted, and then its derivatives by those parameters.
        """
        passes: list[Pass] = []
        inputs, by = list(columns), [shared(name) for name in parameters]

        def add(
            make: Callable[[Sequence[Node]], OfPair],
            roots: Sequence[Node],
            results: Sequence[Node],
            own: Sequence[Node] = (),
        ) -> None:
            far = None
            if found := when_far_apart(roots):
                far = _with([found[0]], self.computed)[0], make(found[1])
            passes.append(
                Pass(tuple(inputs), numbers, self.with_excluded, make(roots), tuple(own), far)
            )
            for k in range(0, len(results), 4):
                name = f"pass{len(passes) - 1}_{k // 4}"
                inputs.append(Columns(name, tuple(results[k : k + 4]), by_slot=True))

        sums = [summed(k) for k in range(len(self.sums))]
        both_ways = [node for each in self.sums for node in (each, swapped(each))]
        if sums:
            add(lambda roots: OfPair(sums=_in_twos(roots)), both_ways, sums)

        read = set(variables_of([self.pair_energy]))
        live = [v for v in self.computed if read & {node.value for node in _of_both([v])}]

        def of_energy(roots: Sequence[Node]) -> OfPair:
            found = derivatives(roots[0], [DISTANCE, *_of_both(live), *by])
            value, slope, *found = _with([*roots, *found], self.computed)
            cut = 2 * len(live)
            return OfPair(slope, _in_twos(found[:cut]), (value,) * energy + tuple(found[cut:]))

        forces = [of_atom(f"force {axis}") for axis in "xyz"]
        slopes = [of_atom(f"slope {k}") for k in range(len(live))]
        add(of_energy, [self.pair_energy], forces + slopes)
        if not live and self.own_energy is ZERO:
            return passes

        # This changes with an atom's sums, position and parameters as the whole energy does.
        linear = self.own_energy + _dot(slopes, [self.computed[value] for value in live])
        of_own = derivatives(linear, [*POSITION, *by, *sums])
        weights = {of_atom(f"weight {k}"): each for k, each in enumerate(of_own[3 + len(by) :])}

        def by_chain_rule(roots: Sequence[Node]) -> OfPair:
            found = derivatives(_dot(_of_both(weights), roots), [DISTANCE, *by])
            slope, *found = _with(found, weights)
            return OfPair(slope, totals=(ZERO,) * energy + tuple(found))

        own = [force - each for force, each in zip(forces, of_own[:3], strict=True)]
        own += [self.own_energy] * energy + of_own[3 : 3 + len(by)]
        add(by_chain_rule, both_ways, [], own)
        return passes


def _of_both(nodes: Iterable[Node]) -> list[Node]:
    return [on_side(node, side) for node in nodes for side in (1, 2)]


def _in_twos(nodes: Sequence[Node]) -> tuple[tuple[Node, Node], ...]:
    return tuple(zip(nodes[::2], nodes[1::2], strict=True))


def _dot(first: Sequence[Node], second: Sequence[Node]) -> Node:
    return sum((a * b for a, b in zip(first, second, strict=True)), ZERO)


def _with(nodes: Sequence[Node], values: Mapping[Node, Node]) -> list[Node]:
    """These nodes of a pair, with graphs in place of some variables of both atoms."""
    both = {on_side(k, side).value: on_side(v, side) for k, v in values.items() for side in (1, 2)}
    return substituted(nodes, both)
