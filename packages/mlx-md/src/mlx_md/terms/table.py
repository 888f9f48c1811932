"""What all tables of terms share."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

import numpy as np

from ..model.arrays import Indices, floats, indices

T = TypeVar("T", bound="Table")


def empty() -> Any:
    return []


@dataclass(frozen=True)
class Table:
    """What all tables share. `len` gives the number of terms.

    Attributes:
        atoms: (terms, atoms of one term) the atoms that each term acts on.
    """

    atoms: Indices = field(default_factory=empty)

    def __len__(self) -> int:
        return len(self.atoms)

    def _check(self, atoms_per_term: int | None, *parameters: str) -> None:
        """Check the atoms, and those parameters that are one real number for each term."""
        indices(self, "atoms", (None, atoms_per_term))
        for name in parameters:
            floats(self, name, (len(self),))

    @classmethod
    def joined(cls: type[T], tables: Iterable["Table"]) -> T:
        """One table with the terms of all those among `tables` that are of this class."""
        parts = [table for table in tables if type(table) is cls and len(table)]
        return cls(**cls._joined_columns(parts)) if parts else cls()

    @classmethod
    def _joined_columns(cls, parts: list[Any]) -> dict[str, Any]:
        return {f.name: np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)}
