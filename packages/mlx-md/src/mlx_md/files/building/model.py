"""A structure while it is being completed."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...model.arrays import Floats, Indices
from ...model.topology import Topology
from ...selection import Mask
from ..chemistry import unique_pairs

# Is given a heading, and in words a change to the structure. An empty text is no change.
Say = Callable[[str, str], None]

_MOST_LISTED = 12


@dataclass(frozen=True)
class Model:
    topology: Topology
    positions: Floats  # (atoms, 3) in nm

    @classmethod
    def from_openmm(cls, holder: Any) -> "Model":
        """Of a Modeller or a PDBFixer."""
        from openmm import unit

        positions = np.array(holder.positions.value_in_unit(unit.nanometer), np.float64)
        return cls(Topology.from_openmm(holder.topology), positions.reshape(-1, 3)).with_bonds([])

    def modeller(self) -> Any:
        from openmm import Vec3, app, unit

        positions = [Vec3(*each) for each in self.positions.tolist()] * unit.nanometer
        return app.Modeller(self.topology.to_openmm(), positions)

    def keeping(self, kept: Mask) -> "Model":
        return Model(self.topology.subset(np.flatnonzero(kept)), self.positions[kept])

    def with_bonds(self, more: ArrayLike) -> "Model":
        bonds = np.concatenate([self.topology.bonds, np.array(more, np.int32).reshape(-1, 2)])
        return self.changing(bonds=unique_pairs(bonds))

    def changing(self, **fields: Any) -> "Model":
        """With other fields of its topology."""
        return Model(replace(self.topology, **fields), self.positions)

    def with_chains(self, starts: Mask) -> "Model":
        """`starts` is (residues,), true for each that starts a chain. Identifiers may repeat."""
        names = self.topology.chain_ids[self.topology.residue_chains]
        chains = (np.cumsum(starts) - 1).astype(np.int32)
        return self.changing(residue_chains=chains, chain_ids=names[starts])

    @cached_property
    def atoms(self) -> list[dict[str, int]]:
        """Those of each residue, by name."""
        found: list[dict[str, int]] = [{} for _ in self.topology.residue_names]
        residues, names = self.topology.atom_residues.tolist(), self.topology.atom_names.tolist()
        for atom, (residue, name) in enumerate(zip(residues, names, strict=True)):
            found[residue][name] = atom
        return found

    @property
    def links(self) -> Indices:
        """(links, 2) the bonds between residues."""
        bonds = self.topology.bonds
        links: Indices = bonds[np.diff(self.topology.atom_residues[bonds])[:, 0] != 0]
        return links

    def distance(self, a: int, b: int) -> float:
        return float(np.linalg.norm(self.positions[a] - self.positions[b]))

    def label(self, residue: int) -> str:
        """Such as "HIS A:57"."""
        t = self.topology
        chain = t.chain_ids[t.residue_chains[residue]]
        number = f"{t.residue_ids[residue]}{t.residue_insertion_codes[residue]}"
        return f"{t.residue_names[residue].strip()} {f'{chain}:' if chain else ''}{number}"

    def labels(self, residues: Iterable[int]) -> str:
        return listed([self.label(residue) for residue in residues])


def listed(items: list[str]) -> str:
    """A long list is cut short."""
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def counted(names: Iterable[str]) -> str:
    """Such as "2 SO4, 1 GOL"."""
    return ", ".join(f"{count:,} {name}" for name, count in Counter(names).items())
