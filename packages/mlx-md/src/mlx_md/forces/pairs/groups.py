"""Interaction groups as weights of pairs, for where pairs are not listed group by group."""

from collections.abc import Sequence

import numpy as np

from ...expressions import Node, apply
from ...expressions.graph import ONE, lookup
from ...model.arrays import Floats, Indices
from .graphs import INDEX, of_atom, on_side, swapped

Groups = Sequence[tuple[Indices, Indices]]

KIND = of_atom("group kind")
TABLE = "groups"
MAX_KINDS = 2048


class Kinds:
    """Atoms that are in the same sets are of one kind.

    Attributes:
        of_atoms: (atoms,) each atom's kind.
        count: How many kinds there are.
    """

    def __init__(self, groups: Groups, atoms: int) -> None:
        self._groups, labels = groups, np.zeros(atoms, np.int64)
        fresh = 1
        for members in (each for sets in groups for each in sets):
            old, which = np.unique(labels[members], return_inverse=True)
            labels[members], fresh = fresh + which, fresh + len(old)
        self.of_atoms = np.unique(labels, return_inverse=True)[1]
        self.count = int(self.of_atoms.max()) + 1

    def table(self) -> Floats:
        """Flat, for each two kinds: in how many groups they meet in that order alone, in how many
        they meet in either order, and in how many they meet at all."""
        table = np.zeros((self.count, self.count, 3))
        for sets in self._groups:
            first, second = (np.unique(self.of_atoms[each]) for each in sets)
            both = np.ix_(*[np.intersect1d(first, second)] * 2)
            table[..., 0][np.ix_(first, second)] += 1
            table[..., 0][both] -= 1
            table[..., 1][both] += 1
        table[..., 2] = table[..., 0] + table[..., 0].T + table[..., 1]
        return table.ravel()

    def counts(self) -> list[Node]:
        """The three entries of `table` for a pair."""
        row = on_side(KIND, 1) * self.count + on_side(KIND, 2)
        return [lookup(TABLE, column, row, 3) for column in range(3)]


def in_any_order(energy: Node, symmetric: bool, kinds: Kinds | None) -> Node:
    """The energy of a pair that is met once, whichever of its atoms is then the first."""
    weight = ONE if symmetric else apply("step", on_side(INDEX, 2) - on_side(INDEX, 1))
    if kinds:
        ordered, either, in_all = kinds.counts()
        weight = in_all if symmetric else ordered + either * weight
    one_way = weighted(weight, energy)
    return one_way if symmetric else one_way + swapped(one_way)


def weighted(weight: Node, energy: Node) -> Node:
    """Where the weight is zero so are the product and its slopes, even if the energy is NaN."""
    return apply("select", weight, weight * energy, 0)
