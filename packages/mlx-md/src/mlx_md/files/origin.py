"""How a system was built, and which of that ends with its stage."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..model.arrays import Floats
from ..system import System
from ..system.restraints import AnyRestraints

DISTANCE_RESTRAINT_K = 1000.0  # kJ/mol/nm^2, GROMACS's disre-fc


@dataclass(frozen=True)
class Origin:
    """The fields are part of the format of a prepared system.

    Attributes:
        scheme: Why the nonbonded terms are cut off as they are.
        notes: For the header, on how the system differs from what its files ask for.
        constraints: Which bonds were constrained, if that is known.
        defines: The macros of a GROMACS topology, as `spelled` gives them. None if no set of macros
            would give this system.
        defines_only_restrain: Whether the system without them differs in its restraints alone.
        lasting_restraints: Those that the topology has without any macro. None if it cannot be
            read without.
        distance_restraint_k: That the topology was read with, in kJ/mol/nm^2.
        thawed_masses: (atoms,) in amu, before an mdp file froze atoms. None if it froze none.
        light_masses: (atoms,) in amu, before an mdp file repartitioned them. None if it did not.
        changes: What was done to complete the structure, each as a heading and a text.
        force_field: In words. Empty if the system comes from a file that did not record it.
        history: The record of each command that led to the system, as JSON.
    """

    scheme: str = ""
    notes: tuple[str, ...] = ()
    constraints: str | None = None
    defines: tuple[str, ...] | None = ()
    defines_only_restrain: bool = True
    lasting_restraints: tuple[AnyRestraints, ...] | None = ()
    distance_restraint_k: float = DISTANCE_RESTRAINT_K
    thawed_masses: Floats | None = None
    light_masses: Floats | None = None
    changes: tuple[tuple[str, str], ...] = ()
    force_field: str = ""
    history: str = "[]"

    def thawed(self, system: System) -> System:
        return system if self.thawed_masses is None else replace(system, masses=self.thawed_masses)


def spelled(defines: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(f"{name}={value}" if value else name for name, value in sorted(defines.items()))
