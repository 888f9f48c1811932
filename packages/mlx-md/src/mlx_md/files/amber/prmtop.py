"""An AMBER topology as a System."""

from pathlib import Path

import numpy as np

from ...model.arrays import Floats, Indices, pair_keys
from ...model.box import box_vectors
from ...model.topology import ELEMENTS, Topology
from ...system import Nonbonded, System, TabulatedLennardJones
from ...terms import Pairs
from ..assembly import (
    ANGSTROM,
    KCAL,
    Unconstrained,
    assemble,
    exclusions_with_sites,
    with_sites,
    without,
)
from ..chemistry import find_water, guess_elements
from ..names import named_topology
from ..parameterised import STAND_IN_BOX, ForceFieldOptions
from ..reading import read_text
from . import bonded
from .extra_points import extra_points
from .sections import Sections

# The places in POINTERS of the counts that we use.
_POINTERS = {
    "atoms": 0,
    "atom types": 1,
    "BONDS_INC_HYDROGEN": 2,
    "ANGLES_INC_HYDROGEN": 4,
    "DIHEDRALS_INC_HYDROGEN": 6,
    "copies": 9,
    "exclusions": 10,
    "residues": 11,
    "BONDS_WITHOUT_HYDROGEN": 12,
    "ANGLES_WITHOUT_HYDROGEN": 13,
    "DIHEDRALS_WITHOUT_HYDROGEN": 14,
    "bond types": 15,
    "angle types": 16,
    "torsion types": 17,
    "10-12 types": 19,
    "perturbed": 20,
    "cap": 29,
}
_UNSUPPORTED_COUNTS = {
    "copies": "locally enhanced sampling (LES)",
    "perturbed": "a perturbed topology",
    "cap": "a solvent cap",
}
_UNSUPPORTED_SECTIONS = {
    "AMOEBA_FORCEFIELD": "the polarizable force field AMOEBA",
    "POL_GAUSS_FORCEFIELD": "the polarizable Gaussian multipole model",
    "LES_NTYP": "locally enhanced sampling (LES)",
    "LENNARD_JONES_DCOEF": "a C4 term for single pairs of atoms",
    "VIRTUAL_SITE_FRAMES": "a custom frame for extra points",
}
# No force depends on these, but a file that is cut off within one may have lost others after it.
_OTHERS_PER_ATOM = ("JOIN_ARRAY", "IROTAT", "RADII", "SCREEN")
# The file's charges are multiplied by the root of its program's Coulomb constant.
_AMBER_CHARGE, _CHARMM_CHARGE = 18.2223, 332.0716**0.5
_OCTAHEDRON = 109.4712206  # degrees


def read_prmtop(path: Path, box: Floats | None, options: ForceFieldOptions) -> System:
    """The system before its cutoff scheme is chosen, in `box`, the file's own or the stand-in."""
    file = Sections(read_text(path))
    counts = _counts(file)
    atoms, chamber = counts["atoms"], "CTITLE" in file or "CHARMM_UREY_BRADLEY_COUNT" in file
    charges = file.floats("CHARGE", atoms) / (_CHARMM_CHARGE if chamber else _AMBER_CHARGE)
    masses, type_names = file.floats("MASS", atoms), file.names("AMBER_ATOM_TYPE", atoms)
    file.require("MASS", masses >= 0, "is negative")
    bonds, to_hydrogen = bonded.read_bonds(file, counts)
    angles = bonded.read_angles(file, counts)
    torsions, torsion_types, makes_pair = bonded.read_torsions(file, counts)

    is_point = type_names == "EP"
    masses = np.where(is_point, 0, masses)
    topology = _topology(file, counts, masses, bonds.atoms)
    # Converters leave the sites of water with the type that they had elsewhere.
    oxygens = find_water(topology.atomic_numbers, topology.bonds)[:, 0]
    on_water = bonds.atoms[np.isin(bonds.atoms, oxygens).any(axis=1)]
    is_point[on_water[masses[on_water] == 0]] = True
    sites, hosts = extra_points(is_point, type_names, bonds, to_hydrogen)
    # Terms with an extra point have no energy.
    with_point = [is_point[table.atoms].any(axis=1) for table in (bonds, angles, torsions)]
    bonds, to_hydrogen = without(bonds, with_point[0]), to_hydrogen[~with_point[0]]
    angles = without(angles, with_point[1])
    makes_pair &= ~with_point[2]
    ends, torsion_types = torsions.atoms[makes_pair][:, ::3], torsion_types[makes_pair]
    torsions = without(torsions, with_point[2])

    types = file.indices(
        "ATOM_TYPE_INDEX", file.integers("ATOM_TYPE_INDEX", atoms), counts["atom types"]
    )
    excluded = np.concatenate([bonds.atoms, angles.atoms[:, ::2], torsions.atoms[:, ::3]])
    terms = Unconstrained(
        masses=masses,
        topology=topology,
        nonbonded=Nonbonded(
            charges,
            _lennard_jones(file, counts, types).simplified(),
            exclusions_with_sites(excluded, hosts),
            cutoff=0.9,
            dispersion=True,
        ),
        bonds=bonds,
        to_hydrogen=to_hydrogen,
        angles=angles,
        urey_bradleys=bonded.read_urey_bradleys(file, atoms),
        others={
            "torsions": torsions,
            "impropers": bonded.read_impropers(file, atoms),
            "cmaps": bonded.read_cmaps(file, atoms),
            "pairs_14": _pairs(file, counts, chamber, ends, torsion_types, hosts, charges, types),
            "bisector_sites": sites,
        },
    )
    return assemble(terms, _own_box(file) if box is None else box, options, keep_constrained=False)


def _counts(file: Sections) -> dict[str, int]:
    """The file's counts, if it holds nothing that we would not reproduce."""
    pointers = file.integers("POINTERS")
    if len(pointers) <= max(_POINTERS.values()):
        raise file.fault("POINTERS", "is cut off")
    file.require("POINTERS", pointers >= (np.arange(len(pointers)) < 2), "has too low a count")
    counts = {name: int(pointers[place]) for name, place in _POINTERS.items()}
    for name, what in _UNSUPPORTED_COUNTS.items():
        if counts[name]:
            raise file.fault(
                "POINTERS", f"asks for {what}, which is not supported", _POINTERS[name]
            )
    for name, what in _UNSUPPORTED_SECTIONS.items():
        if not file.is_empty(name):
            raise file.fault(name, f"asks for {what}, which is not supported")
    if "IPOL" in file and file.integers("IPOL", 1).any():
        raise file.fault("IPOL", "asks for a polarizable force field, which is not supported")
    for name in _OTHERS_PER_ATOM:
        if file.ends_with(name):
            file.floats(name, counts["atoms"])
    return counts


def _topology(file: Sections, counts: dict[str, int], masses: Floats, bonds: Indices) -> Topology:
    atoms, residues = counts["atoms"], counts["residues"]
    names = file.names("ATOM_NAME", atoms)
    numbers = np.zeros(atoms, np.int64)
    if "ATOMIC_NUMBER" in file:
        numbers = file.integers("ATOMIC_NUMBER", atoms)
    # tleap writes 0 or -1 for an atom type whose element it was not told.
    if (unknown := (masses > 0) & ((numbers < 1) | (numbers >= len(ELEMENTS)))).any():
        numbers = np.where(unknown, guess_elements(masses, names, bonds), numbers)
    starts = file.indices("RESIDUE_POINTER", file.integers("RESIDUE_POINTER", residues), atoms)
    if not residues or starts[0]:
        raise file.fault("RESIDUE_POINTER", "does not start with 1")
    file.require("RESIDUE_POINTER", np.diff(starts, prepend=-1) > 0, "does not increase")
    residue = np.repeat(np.arange(residues), np.diff(starts, append=atoms))
    return named_topology(
        names,
        file.names("RESIDUE_LABEL", residues)[residue],
        residue + 1,
        np.where(masses > 0, numbers, 0),
        bonds[(masses[bonds] > 0).all(axis=1)],
        chain_ids=np.full(atoms, "1"),
    )


def _coefficients(file: Sections, name: str, types: int, power: int) -> Floats:
    """Those of 1/r to this power in kJ/mol and nm, as a triangle of the pairs of types."""
    return file.floats(name, types * (types + 1) // 2) * KCAL * ANGSTROM**power


def _lennard_jones(file: Sections, counts: dict[str, int], types: Indices) -> TabulatedLennardJones:
    count, name = counts["atom types"], "NONBONDED_PARM_INDEX"
    given = file.integers(name, count * count).reshape(count, count)
    file.require(name, given == given.T, "is not symmetric")
    # A negative place is one in the tables of 10-12 terms, which water has with zeros in them.
    is_10_12 = given < 0
    limits = np.where(is_10_12, counts["10-12 types"], count * (count + 1) // 2)
    places = file.indices(name, abs(given), limits)
    used = np.bincount(types, minlength=count) > 0
    for table in ("HBOND_ACOEF", "HBOND_BCOEF"):
        values = file.floats(table, counts["10-12 types"])
        in_use = np.isin(np.arange(len(values)), places[is_10_12 & used & used[:, None]])
        file.require(table, ~in_use | (values == 0), "has a 10-12 term, which is not supported")

    def square(letter: str, power: int) -> Floats:
        values = _coefficients(file, f"LENNARD_JONES_{letter}COEF", count, power)
        return np.append(values, 0)[np.where(is_10_12, -1, places)]

    c4 = square("C", 4) if "LENNARD_JONES_CCOEF" in file else None
    return TabulatedLennardJones(types, square("A", 12), square("B", 6), c4)


def _pairs(
    file: Sections,
    counts: dict[str, int],
    chamber: bool,
    ends: Indices,
    torsion_types: Indices,
    hosts: Indices,
    charges: Floats,
    types: Indices,
) -> Pairs:
    """The 1-4 pairs, each with the scale factors of the first torsion whose `ends` it is."""
    _, firsts = np.unique(pair_keys(ends), return_index=True)
    pairs, rows = with_sites(ends[firsts], hosts)
    torsion_types, count = torsion_types[firsts][rows], counts["torsion types"]

    def divisor(name: str, default: float) -> Floats:
        if name not in file:
            return np.full(len(pairs), 1.0 if chamber else default)
        values, in_use = file.floats(name, count), np.bincount(torsion_types, minlength=count) > 0
        file.require(name, ~in_use | (values != 0), "is zero for a torsion that has a 1-4 pair")
        return values[torsion_types]

    low, high = np.sort(types[pairs], axis=1).astype(np.int64).T
    prefix = "LENNARD_JONES_14" if chamber else "LENNARD_JONES"
    c12, c6 = (
        _coefficients(file, f"{prefix}_{letter}COEF", counts["atom types"], power)[
            high * (high + 1) // 2 + low
        ]
        for letter, power in (("A", 12), ("B", 6))
    )
    coulomb, lennard_jones = divisor("SCEE_SCALE_FACTOR", 1.2), divisor("SCNB_SCALE_FACTOR", 2.0)
    return Pairs(
        pairs, charges[pairs].prod(axis=1) / coulomb, c12 / lennard_jones, c6 / lennard_jones
    )


def _own_box(file: Sections) -> Floats:
    if "BOX_DIMENSIONS" not in file:
        return np.diag(STAND_IN_BOX)
    angle, *lengths = file.floats("BOX_DIMENSIONS", 4)
    if angle != 90 and abs(angle - _OCTAHEDRON) > 0.01:
        cause = "holds one angle of a skewed box, and the coordinates none; give a box"
        raise file.fault("BOX_DIMENSIONS", cause)
    return box_vectors([*np.multiply(lengths, ANGSTROM), angle, angle, angle])
