"""What an mdp file asks of a topology, and what it changes in the system that is built."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...model.arrays import Floats, pair_keys, pairs_of
from ...system import System
from ...system.restraints import DistanceRestraints, Restraints
from ...system.whole import chemical_bonds
from ..reading import quoted
from .groups import atoms_of
from .parser import Mdp

MACRO = re.compile(r"([A-Za-z_]\w*)(?:=(.*))?", re.ASCII)


def defines(mdp: Mdp) -> dict[str, str]:
    found = {}
    for word in mdp.words("define"):
        if not (word.startswith("-D") and (macro := MACRO.fullmatch(word[2:]))):
            mdp.refuse("define", f"{quoted(word)} is not of the form -DNAME or -DNAME=VALUE")
        found[macro[1]] = macro[2] or ""
    return found


def include_dirs(mdp: Mdp) -> list[Path]:
    """Those that exist: a file often comes with the folders of another machine."""
    for word in mdp.words("include"):
        if not (word.startswith("-I") and word[2:]):
            mdp.refuse("include", f"{quoted(word)} is not of the form -IFOLDER")
    return [Path(word[2:]) for word in mdp.words("include") if os.path.isdir(word[2:])]


def distance_restraint_k(mdp: Mdp) -> float:
    """In kJ/mol/nm^2, and zero if they are off."""
    if mdp.choice("disre") == "no":
        return 0.0
    if mdp.choice("disre") == "ensemble":
        mdp.refuse("disre", "mlx-md does not average distances over molecules; use simple")
    if mdp.number("disre-tau"):
        mdp.refuse("disre-tau", "mlx-md does not average distances over time")
    return mdp.number("disre-fc", 0, 1e9)


def with_restraints_and_momentum(mdp: Mdp, system: System) -> System:
    """With the scaling of the restraints' reference, and the removal of centre-of-mass motion."""
    if mdp.choice("comm-mode") == "angular" and mdp.count("nstcomm"):
        mdp.refuse("comm-mode", "a periodic system has no angular momentum to hold; use Linear")
    sets = []
    for each in system.restraints:
        if isinstance(each, Restraints):
            each = replace(each, scaling=mdp.choice("refcoord-scaling"))  # type: ignore[arg-type]
        elif isinstance(each, DistanceRestraints) and each.labels is not None:
            shared = len(np.unique(each.labels)) < np.size(each.labels)
            if shared and mdp.choice("disre-weighting") == "equal":
                cause = "the pairs of one restraint are weighted conservatively in mlx-md"
                mdp.refuse("disre-weighting", cause)
        sets.append(each)
    removes = mdp.choice("comm-mode") != "none" and mdp.count("nstcomm") != 0
    return replace(system, restraints=tuple(sets), remove_center_of_mass_motion=removes)


def repartitioned_masses(mdp: Mdp, system: System) -> Floats | None:
    """By grompp's rule, or None for a factor of one.

    Each atom under the factor times the least mass is raised to that, from the atom that it is
    bonded to. That includes the hydrogens of rigid water.
    """
    key, masses = "mass-repartition-factor", system.masses
    if (factor := mdp.number(key, 1, 1000)) == 1 or not masses.any():
        return None
    least = factor * masses[masses > 0].min()
    light = (masses > 0) & (masses < least)
    assert system.topology is not None
    bonds = system.topology.bonds if len(system.topology.bonds) else chemical_bonds(system)
    bonds = pairs_of(np.unique(pair_keys(bonds)))
    bonds = np.concatenate([bonds, bonds[:, ::-1]])
    takers, givers = bonds[light[bonds[:, 0]] & ~light[bonds[:, 1]] & (masses[bonds[:, 1]] > 0)].T
    if len(stuck := np.flatnonzero(light & (np.bincount(takers, minlength=system.atoms) != 1))):
        cause = f"atom {stuck[0] + 1} is under {least:g} amu, and is not bonded to just one heavier"
        mdp.refuse(key, f"{cause} atom; choose a smaller factor")
    result = masses - np.bincount(givers, least - masses[takers], system.atoms)
    result[takers] = least
    if len(drained := givers[result[givers] < least]):
        cause = f"atom {drained[0] + 1} would be left with {result[drained[0]]:.3f} amu"
        mdp.refuse(key, f"{cause}, under {least:g}; choose a smaller factor")
    return result


def frozen_groups(mdp: Mdp) -> list[str]:
    names, flags = mdp.words("freezegrps"), [word[0].upper() for word in mdp.words("freezedim")]
    if len(flags) != 3 * len(names) or set(flags) - set("YN"):
        mdp.refuse("freezedim", f"it needs three of Y or N for each of {len(names)} freezegrps")
    axes = [set(flags[3 * n : 3 * n + 3]) for n in range(len(names))]
    if set("YN") in axes:
        mdp.refuse("freezedim", "mlx-md freezes an atom along all three axes, or along none")
    return [name for name, each in zip(names, axes, strict=True) if each == {"Y"}]


def frozen_atoms(mdp: Mdp, system: System) -> NDArray[np.bool_]:
    """(atoms,) whether each is in a frozen group."""
    assert system.topology is not None
    frozen = np.zeros(system.atoms, bool)
    for name in frozen_groups(mdp):
        frozen[atoms_of(mdp, "freezegrps", name, system.topology)] = True
    return frozen
