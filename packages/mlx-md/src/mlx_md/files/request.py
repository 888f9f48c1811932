"""What is to be built from a topology: the options that were given, and those of an mdp file."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from .building.options import Preparation
from .formats import Format
from .mdp import Mdp
from .mdp import system as from_mdp
from .mdp.nonbonded import nonbonded_options
from .origin import DISTANCE_RESTRAINT_K
from .parameterised import ForceFieldOptions
from .reading import FileError, quoted

Defines = str | Iterable[str] | Mapping[str, str | float | None]

STRUCTURES = (Format.PDB, Format.MMCIF)
FINISHED = (Format.SYSTEM, Format.PREPARED)
_TOPOLOGIES = (Format.PRMTOP, Format.PSF, Format.TOP, *STRUCTURES, *FINISHED)
# An mdp file's word for each of ours.
_CONSTRAINTS = {"none": "none", "hbonds": "h-bonds", "allbonds": "all-bonds"}


@dataclass(frozen=True)
class Request:
    """What is to be built from a topology."""

    params: list[Path]
    forcefield: list[Path]
    include_dirs: list[Path]
    options: ForceFieldOptions
    # The rest is for a GROMACS topology.
    defines: Mapping[str, str]  # a name without a value has ""
    mdp_constraints: str | None = None  # in the words of an mdp file; wins over those of `options`
    distance_restraint_k: float = (
        DISTANCE_RESTRAINT_K  # kJ/mol/nm^2, or zero for no distance restraints
    )
    preparation: Preparation | None = None  # of a PDB or mmCIF file

    def check(self, path: Path, kind: Format, has_coordinates: bool) -> None:
        """Refuse what cannot apply to this topology, and ask for what it needs."""
        if kind not in _TOPOLOGIES:
            raise FileError(path, f"this is {kind}, not a topology; give the topology first")
        if self.preparation and (kind not in STRUCTURES or has_coordinates):
            raise FileError(
                path, "only a PDB or mmCIF file, given alone, can be completed or solvated"
            )
        if self.options.flexible_water and kind is Format.TOP:
            cause = "its water is rigid or flexible as it says itself"
            raise FileError(path, f"{cause}; most take --define FLEXIBLE")
        for what, given, applies, needed in (
            ("CHARMM parameter files", self.params, kind is Format.PSF, True),
            ("force-field XML files", self.forcefield, kind in STRUCTURES, True),
            ("include folders", self.include_dirs, kind is Format.TOP, False),
            ("macros", self.defines, kind in (Format.TOP, Format.PREPARED), False),
            ("constraints", self.options.constraints, kind not in FINISHED, False),
            ("flexible water", self.options.flexible_water, kind not in FINISHED, False),
        ):
            if given and not applies:
                raise FileError(path, f"{what} cannot be given for {kind}")
            if needed and applies and not given:
                raise FileError(path, f"{kind} needs {what}")
        if not has_coordinates and kind not in (*STRUCTURES, Format.PREPARED):
            raise FileError(path, f"{kind} has no positions; give a coordinate file too")
        for folder in self.include_dirs:
            if not folder.is_dir():
                raise FileError(folder, "there is no such folder")

    @property
    def constraints(self) -> str:
        """In the words of an mdp file."""
        return self.mdp_constraints or _CONSTRAINTS[self.options.constraints or "hbonds"]

    def with_mdp(self, mdp: Mdp, kind: Format) -> tuple[Self, list[str]]:
        """With the file's values where none is given, and notes for the header."""
        options, notes = nonbonded_options(mdp, self.options)
        defines = from_mdp.defines(mdp)
        if defines and kind not in (Format.TOP, Format.PREPARED):
            mdp.refuse("define", f"{kind} has no macros; restrain its atoms with --restrain")
        constraints = None if options.constraints else mdp.choice("constraints")
        if constraints and kind not in (Format.TOP, *FINISHED):
            if constraints not in _CONSTRAINTS.values():
                mdp.refuse("constraints", f"the angles of {kind} cannot be constrained")
            options = replace(options, constraints=constraints.replace("-", ""))
        request = replace(
            self,
            include_dirs=[*self.include_dirs, *from_mdp.include_dirs(mdp)],
            options=options,
            defines=defines | dict(self.defines),
            mdp_constraints=constraints,
            distance_restraint_k=from_mdp.distance_restraint_k(mdp),
        )
        return request, notes

    def check_unused(self, unused: Sequence[str], path: Path, mdp: Mdp | None) -> list[str]:
        """Notes on macros that the topology never mentions, unless that must be a mistake.

        A protocol's files often set the force constants of molecules that this system lacks.
        """
        if not unused:
            return []
        if switches := [name for name in unused if self.defines.get(name) == ""]:
            raise FileError(path, f"it never uses the macro {switches[0]}, which has no effect")
        cause = f"{path.name} never uses {', '.join(unused)}"
        if mdp and mdp.has("define") and set(from_mdp.defines(mdp)) <= set(unused):
            mdp.refuse("define", f"{cause}, so this has no effect")
        warnings.warn(cause, stacklevel=3)
        return [cause]


def macros(defines: Defines) -> dict[str, str]:
    """By name, with "" for one that has no value."""
    if isinstance(defines, Mapping):
        defines = [name if value is None else f"{name}={value}" for name, value in defines.items()]
    found = {}
    for word in [defines] if isinstance(defines, str) else defines:
        if not (macro := from_mdp.MACRO.fullmatch(word.removeprefix("-D"))):
            raise ValueError(f"a macro is given as NAME or NAME=VALUE, not as {quoted(word)}")
        found[macro[1]] = macro[2] or ""
    return found
