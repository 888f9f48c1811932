"""Names of atoms, residues and chains. They serve files and selections, never a force."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Topology:
    pass
