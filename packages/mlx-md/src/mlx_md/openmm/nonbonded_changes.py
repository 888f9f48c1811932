"""A NonbondedForce that a script updates again and again, as along an alchemical path.

Its values are fixed in our tables, but offsets follow parameters at no cost. So each change that is
not a sum of multiples of earlier ones becomes an offset. Scaled charges, or a few protonation
states, soon need no more.
"""

from typing import Any

import numpy as np

from ..files.from_openmm.reading import read_table
from ..model.arrays import Floats
from .model import copy_of

MOST_OFFSETS = 24
# In kJ/mol. Offsets are summed in float32, whose rounding must not stand in for an epsilon of zero.
LEAST_EPSILON = 1e-4
_NOUNS = ("Particle", "Exception")


class NonbondedChanges:
    """`force` is `first` with the offsets so far, whose parameters' names start with `prefix`."""

    def __init__(self, first: Any, prefix: str) -> None:
        self.first, self.force, self._prefix = first, copy_of(first), prefix
        self._columns, self._rest = _read(first)
        # For each column, its offsets by the names of their parameters.
        self._offsets: list[dict[str, Floats]] = [{} for _ in self._columns]

    def follow(self, changed: Any) -> dict[str, float] | None:
        """Make `force` equal to this, and give the offsets' parameters. None if it cannot be."""
        columns, rest = _read(changed)
        if rest != self._rest:
            return None
        values: dict[str, float] = {}
        for which, (new, old) in enumerate(zip(columns, self._columns, strict=True)):
            offsets, change = self._offsets[which], new - old
            touched = np.any([change, *offsets.values()], axis=0)
            if not touched.any():
                continue
            on_mesh = which in (1, 2) and self.first.getNonbondedMethod() == changed.LJPME
            if on_mesh or (which % 3 == 2 and new[touched].min() < LEAST_EPSILON):
                return None
            known = np.reshape([*offsets.values()], (-1, len(new))).T[touched]
            factors = np.linalg.lstsq(known, change[touched], rcond=None)[0]
            values |= dict(zip(offsets, factors.tolist(), strict=True))
            # Large factors would cancel, and lose digits.
            fits = np.allclose(known @ factors, change[touched], rtol=1e-8, atol=1e-10)
            if not fits or (abs(known) @ abs(factors)).max() > 30 * abs(np.r_[old, new]).max():
                if sum(map(len, self._offsets)) == MOST_OFFSETS:
                    return None
                values |= dict.fromkeys(offsets, 0.0)
                values[self._add(which, change)] = 1.0
        for k in range(self.first.getNumGlobalParameters(), self.force.getNumGlobalParameters()):
            self.force.setGlobalParameterDefaultValue(
                k, values[self.force.getGlobalParameterName(k)]
            )
        return values

    def _add(self, which: int, change: Floats) -> str:
        name = f"{self._prefix}_{self.force.getNumGlobalParameters()}"
        self.force.addGlobalParameter(name, 0)
        add = getattr(self.force, f"add{_NOUNS[which // 3]}ParameterOffset")
        for row in np.flatnonzero(change).tolist():
            add(name, row, *(change[row] * np.eye(3)[which % 3]).tolist())
        self._offsets[which][name] = change
        return name


def same_values(first: Any, second: Any) -> bool:
    """Of two NonbondedForces."""
    (columns, rest), (other_columns, other_rest) = _read(first), _read(second)
    return rest == other_rest and all(map(np.array_equal, columns, other_columns))


def _read(force: Any) -> tuple[list[Floats], list[Any]]:
    """The three values of the atoms and then of the exceptions, and the offsets and pairs."""
    atoms = read_table(force.getParticleParameters, force.getNumParticles(), 3)
    exceptions = read_table(force.getExceptionParameters, force.getNumExceptions(), 5)
    rest: list[Any] = []
    for noun in _NOUNS:
        count = getattr(force, f"getNum{noun}ParameterOffsets")()
        rest += map(getattr(force, f"get{noun}ParameterOffset"), range(count))
    return [*atoms.T, *exceptions.T[2:]], [*rest, exceptions[:, :2].tobytes()]
