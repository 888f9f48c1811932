"""A pair energy in float64 on the host, for a sample of a force's own atoms."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...expressions import Node, evaluate_float64, variables_of
from ...model.arrays import Floats
from .graphs import DISTANCE, EXCLUDED, swapped

PAIRS = 512


class Sample:
    """`of_atoms` has (atoms,) for each variable of an atom, and `others` the parameters."""

    def __init__(
        self,
        of_atoms: Mapping[str, Floats],
        others: Mapping[str, float],
        tables: Mapping[str, Floats],
    ) -> None:
        self._random, self._others, self._tables = np.random.default_rng(0), others, tables
        self._values: dict[str, Floats] = {}
        if of_atoms:
            # A few atoms that differ from the rest, as a ligand's do, are drawn as often as those.
            rows = np.unique(np.column_stack(list(of_atoms.values())), axis=0)
            for side in "12":
                drawn = rows[self._random.integers(len(rows), size=PAIRS)].T
                self._values |= {side + k[1:]: v for k, v in zip(of_atoms, drawn, strict=True)}

    def energies(self, energy: Node, r: Floats) -> Floats:
        """(distances, pairs) at (distances, 1)."""
        values: dict[str, Any] = {**self._values, **self._others, DISTANCE.value: r}
        return np.broadcast_to(evaluate_float64([energy], values, self._tables)[0], (len(r), PAIRS))

    def is_symmetric(self, energy: Node, reach: float) -> bool:
        """Whether it is the same with the atoms exchanged, whatever the parameters become."""
        both = energy, swapped(energy)
        drawn = {name: self._random.uniform(0.1, 1, PAIRS) for name in variables_of(both)}
        drawn[DISTANCE.value] = self._random.uniform(0, reach, PAIRS)
        drawn[EXCLUDED.value] = np.zeros(PAIRS)
        for values in drawn, drawn | self._values, drawn | self._values | dict(self._others):
            first, second = evaluate_float64(both, values, self._tables)
            if not np.allclose(first, second, 1e-7, 1e-12, equal_nan=True):
                return False
        return True
