"""An energy that depends on sums over each atom's neighbours, as generalized Born does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...expressions import Node, apply, variables_of
from ...expressions.graph import ZERO
from ..pairs.description import OverPairs
from ..pairs.graphs import EXCLUDED, of_atom
from ..pairs.model import POSITION, PairModel, summed

OVER = ("atoms", "pairs", "all pairs")


@dataclass(frozen=True, eq=False)
class CustomGBForce(OverPairs):
    """An energy of values that are computed for each atom, as OpenMM's CustomGBForce.

    Each expression is over "atoms", over "pairs", or over "all pairs", excluded or not. One of an
    atom may read its `x`, `y` and `z` in nm. One of a pair reads `r` in nm, and a value "q" of its
    two atoms as `q1` and `q2`. docs/implicit.md has an example.

    Attributes:
        computed: (name, expression, over) for each value, in order. One over pairs is summed over
            all atoms 2 for each atom 1, and cannot depend on another such value or on a position.
        energies: (expression, over) for each term, in kJ/mol. Each pair counts once.
        per_atom: Values by name, each (atoms,) or one number for all. The simulation's parameter
            "q[]" holds those of "q".
        parameters: Numbers by name, which become parameters of the simulation.
        functions: Tabulated functions by name.
        cutoff: In nm, or `math.inf` for none. By default it is that of the system's `nonbonded`.
        periodic: Whether distances are to the nearest image. By default they are, if there is a box
            and a cutoff.
        exclusions: (pairs, 2) what "pairs" leaves out. By default those of `nonbonded`.
        name: Of its energy and its force group. By default its class's.
    """

    computed: Sequence[tuple[str, str, str]]
    energies: Sequence[tuple[str, str]]

    def __post_init__(self) -> None:
        for name, form in ("computed", "name, expression, over"), ("energies", "expression, over"):
            rows: Any = tuple(map(tuple, getattr(self, name)))
            for row in rows:
                if len(row) != form.count(",") + 1 or row[-1] not in OVER:
                    raise ValueError(f"{name} takes ({form}), over one of {OVER}, not {row}")
            object.__setattr__(self, name, rows)
        if "pairs" not in self._kinds:
            object.__setattr__(self, "exclusions", np.empty((0, 2), np.int32))
        super().__post_init__()

    @property
    def _kinds(self) -> set[str]:
        return {row[-1] for row in (*self.computed, *self.energies)}

    def model(self) -> PairModel:
        """Its energy, as graphs."""
        mixed = {"pairs", "all pairs"} <= self._kinds
        mixed &= self.exclusions is None or bool(len(self.exclusions))
        place = dict(zip("xyz", POSITION, strict=True))

        def of_pairs(text: str, over: str, names: dict[str, Node]) -> Node:
            node = self.parsed(text, names, pair=True)
            return apply("select", EXCLUDED, 0, node) if mixed and over == "pairs" else node

        graphs: dict[str, Node] = {}
        sums: list[Node] = []
        live: dict[str, Node] = {}  # a variable for each value that changes as atoms move
        for name, text, over in self.computed:
            if over == "atoms":
                graphs[name] = self.parsed(text, place | graphs, pair=False)
            else:
                sums.append(of_pairs(text, over, graphs))
                if _moves(sums[-1]):
                    raise ValueError(
                        f"the value '{name}' is summed over pairs, so it cannot depend on a "
                        "position or on another such sum"
                    )
                graphs[name] = summed(len(sums) - 1)
            if _moves(graphs[name]):
                live[name] = of_atom(f"computed {name}")
        pair_energy = own_energy = ZERO
        for text, over in self.energies:
            if over == "atoms":
                own_energy += self.parsed(text, place | graphs, pair=False)
            else:
                pair_energy += of_pairs(text, over, graphs | live)
        computed = {node: graphs[name] for name, node in live.items()}
        return PairModel(pair_energy, own_energy, tuple(sums), computed, mixed)


def _moves(node: Node) -> bool:
    return any(name[2:].startswith(("sum ", "position ")) for name in variables_of([node]))
