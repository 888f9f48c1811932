"""The quick way for `updateParametersInContext`, where only the values of terms have changed.

A script may move a restraint that way every few steps. Making the force anew takes milliseconds.
"""

from typing import Any

import numpy as np

from ..files.from_openmm.bonded import NOUNS
from ..files.from_openmm.expressions import LISTED
from ..files.from_openmm.reading import read_table
from ..model.arrays import Floats

_NOUNS = {kind: noun for kind, (noun, _) in LISTED.items()} | {"CustomCentroidBondForce": "Bond"}
_NOUNS |= {kind: noun for kind, noun in NOUNS.items() if kind != "CMAPTorsionForce"}


class TermValues:
    """Of `force`, our copy of one for which `suits` holds.

    Attributes:
        table: A row for each term, with its atoms and then its values.
    """

    def __init__(self, force: Any) -> None:
        self.force, self._noun = force, _NOUNS[type(force).__name__]
        self.table = self.read(force)

    @staticmethod
    def suits(force: Any) -> bool:
        has_tables = getattr(force, "getNumTabulatedFunctions", int)()
        return type(force).__name__ in _NOUNS and not has_tables

    def read(self, force: Any) -> Floats:
        """The `table` of this force."""
        get, count = (
            getattr(force, f"get{n}") for n in (f"{self._noun}Parameters", f"Num{self._noun}s")
        )
        return read_table(get, count(), -1 if count() else 0)

    def follow(self, changed: Any, table: Floats, names: list[str]) -> dict[str, Floats] | None:
        """Take the values of `changed`, and give those of its columns that differ, by their names.

        None, with nothing done, if other things differ too.
        """
        atoms = self.table.shape[1] - len(names)
        if table.shape != self.table.shape or not np.isfinite(table).all():
            return None
        differs = table != self.table
        if differs[:, :atoms].any():
            return None
        get = getattr(changed, f"get{self._noun}Parameters")
        for k in np.flatnonzero(differs.any(axis=1)).tolist():
            getattr(self.force, f"set{self._noun}Parameters")(k, *get(k))
        self.table = table
        return {name: table[:, k] for k, name in enumerate(names, atoms) if differs[:, k].any()}
