"""From a topology to a `System`, in the steps that grompp takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...model.arrays import Floats, Indices
from ...model.text import printable
from ...system import System, find_molecules
from ...system.nonbonded import Nonbonded
from ...system.whole import make_whole
from ..chemistry import unique_pairs
from ..limits import check_size
from ..reading import Coordinates, FileError
from . import connections
from .atoms import Atoms, Copies, read_atoms
from .constraints import constrain, constraint_table
from .forms import Form, Interactions, Trait, add
from .interactions import Scope, read_interactions
from .leap import LeapOrder
from .lennard_jones import lennard_jones
from .lines import LINES_OF_A_FILE, Fault
from .preprocessor import Preprocessor
from .restraints import restraint_sets
from .sections import Sections, read_sections
from .site_bonds import drop_constant_terms, drop_repeated_sites, find_sites
from .site_parameters import derive_site_parameters
from .tables import system_tables


@dataclass(frozen=True)
class TopOptions:
    """What grompp takes from the mdp file to read a topology.

    Attributes:
        include_dirs: Folders with included files.
        defines: The names to define and their values, which are "" for none.
        constraints: Which terms become constraints, as `constraints.constrain` takes it.
        distance_restraint_k: disre-fc, in kJ/mol/nm². Zero leaves distance restraints out.
    """

    include_dirs: Sequence[Path]
    defines: Mapping[str, str]
    constraints: str | None
    distance_restraint_k: float


@dataclass(frozen=True)
class Top:
    """What a topology gives.

    Attributes:
        system: With its restraints. The cutoff scheme is still to be chosen.
        positions: (atoms, 3) in nm, those given, with each term's atoms in their nearest images.
        unused_defines: The names that were defined for it, and that it neither tests nor uses.
        notes: For the header, on what grompp would warn of.
        is_martini: Whether the force field is Martini.
    """

    system: System
    positions: Floats
    unused_defines: tuple[str, ...]
    notes: tuple[str, ...]
    is_martini: bool


def read_top(path: Path, box: Floats, options: TopOptions, source: Path, saved: Coordinates) -> Top:
    """Read state A of a topology.

    Args:
        path: The top file.
        box: (3, 3) row vectors in nm.
        options: How to read it.
        source: The coordinate file.
        saved: Its content. The atoms are counted before any molecule is built.
    """
    preprocessor = Preprocessor(options.defines, options.include_dirs)
    try:
        sections = read_sections(preprocessor.blocks(path), preprocessor)
        atoms = read_atoms(sections)
        check_size(count := _count(sections, atoms), path)
        if count != len(saved.positions):
            raise FileError(source, f"it has {len(saved.positions)} atoms, but {path} has {count}")
        with np.errstate(all="ignore"):  # what is not finite is refused further on
            system, links = _build(sections, atoms, box, options)
    except Fault as fault:
        file, line = divmod(fault.place, LINES_OF_A_FILE)
        raise FileError(preprocessor.paths[file], str(fault), line) from None
    positions = make_whole(saved.positions, box if saved.box is None else saved.box, links)
    force_field = sections.force_field
    notes = _override_notes(force_field.overrides, preprocessor.paths)
    return Top(system, positions, tuple(preprocessor.unused), notes, force_field.is_martini)


def _override_notes(overrides: list[tuple[int, str]], paths: list[Path]) -> tuple[str, ...]:
    if not overrides:
        return ()
    (place, name), *others = overrides
    file, line = divmod(place, LINES_OF_A_FILE)
    note = f"{paths[file].name}, line {line}: {name} is given again, and these values hold"
    return (printable(note) + f"; likewise for {len(others):,} more" * bool(others),)


def _count(sections: Sections, atoms: Atoms) -> int:
    """Of the atoms of the system."""
    sizes = np.diff(atoms.starts).tolist()
    for kind, _ in sections.molecules:
        if not sizes[kind]:
            raise Fault(sections.molecule_types[kind].place, "this molecule type has no atoms")
    if not (count := sum(sizes[kind] * copies for kind, copies in sections.molecules)):
        raise ValueError("it lists no [ molecules ]")
    return int(count)


def _build(
    sections: Sections, atoms: Atoms, box: Floats, options: TopOptions
) -> tuple[System, Indices]:
    """The system, and the pairs of atoms along which its molecules are made whole."""
    force_field, copies = sections.force_field, Copies(atoms, sections.molecules)
    used = np.bincount(copies.types, minlength=len(sections.molecule_types)) > 0
    scope = Scope(
        force_field, LeapOrder(force_field), atoms, np.arange(len(atoms)), atoms.starts, used
    )
    own = read_interactions(sections.within, scope)
    drop_repeated_sites(own)
    site = find_sites(own, atoms, used[atoms.molecule_types])
    bonds = connections.chemical_bonds(own)
    elements = connections.elements(atoms, bonds, site)
    exclusions = copies.of_pairs(connections.exclusions(own, atoms, sections.molecule_types))
    constrain(own, atoms, elements, options.constraints)
    derive_site_parameters(own, atoms)
    drop_constant_terms(own, site)

    # From here on, atoms are those of the system.
    interactions = {form: copies.of(own.pop(form)) for form in list(own)}
    between, k = _between_molecules(sections, scope, copies), options.distance_restraint_k
    restraints = restraint_sets(interactions, copies.molecules, k)
    restraints += restraint_sets(between, np.zeros_like(copies.molecules), k)
    for form, terms in between.items():
        add(interactions, form, terms)
    bonds, charges = copies.of_pairs(bonds), atoms.charges[copies.originals]
    tables = system_tables(interactions, force_field, charges)
    pairs, lengths = constraint_table(interactions)
    mixed = lennard_jones(force_field, atoms, copies.originals)
    # Go-Martini leaves a site on a bead unexcluded, with no parameters. That would give 0 / 0.
    i, j = (coincident := connections.coincident_pairs(interactions, len(charges))).T
    if (idle := ~np.any([charges[i] * charges[j], *mixed.coefficients(i, j)], axis=0)).any():
        exclusions = unique_pairs(np.concatenate([exclusions, coincident[idle]]))
    groups = [pairs, exclusions, *(table.atoms for table in tables.values())]
    links = connections.spanning_links(len(charges), bonds, groups)
    system = System(
        masses=atoms.masses[copies.originals],
        box=box,
        nonbonded=Nonbonded(charges, mixed, exclusions, cutoff=0.9, dispersion=True),
        constraint_pairs=pairs,
        constraint_lengths=lengths,
        molecules=find_molecules(len(charges), [links]),
        remove_center_of_mass_motion=True,
        topology=connections.topology_of(atoms, copies, elements, bonds),
        restraints=tuple(restraints),
        **tables,
    )
    return system, links


def _between_molecules(sections: Sections, scope: Scope, copies: Copies) -> Interactions:
    """[ intermolecular_interactions ], whose atoms are numbered through the whole system."""
    for name, section in sections.between.items():
        if name in ("exclusions", "settles", "position_restraints"):
            cause = f"[ {name} ] cannot be among the intermolecular interactions"
            raise Fault(next(section.blocks[0].lines())[0], cause)
    starts = np.array([0, len(copies.originals)])
    scope = replace(scope, originals=copies.originals, starts=starts, used=np.array([True]))
    interactions = read_interactions(sections.between, scope)
    for form, terms in interactions.items():
        if form.traits & (Trait.CHEMICAL | Trait.CONSTRAINT | Trait.SITE):
            hint = f"; {Form.HARMONIC_POTENTIAL} can" if form.section == "bonds" else ""
            raise Fault(terms.places[0], f"{form} cannot join molecules{hint}")
    return interactions
