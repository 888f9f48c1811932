"""A PSF with its parameters, against CHARMM's formulas and rules."""

import numpy as np
import pytest
from mdtraj import Trajectory, compute_angles, compute_dihedrals
from numpy.testing import assert_allclose, assert_array_equal

import toy_molecules as toy
from input_samples import amber_restart, save
from mlx_md.files import read_input
from mlx_md.selection import select
from toy_molecules import CHAIN, PRM, pairs_in

KCAL = 4.184


@pytest.fixture
def read(tmp_path):
    def read(psf=None, *parameters, atoms=5, **options):
        positions = np.vstack([CHAIN, CHAIN[-1]])[:atoms] / 10
        files = [save(tmp_path, f"{n}.prm", text) for n, text in enumerate(parameters or [PRM])]
        restart = save(tmp_path, "a.rst7", amber_restart(positions))
        psf = save(tmp_path, "toy.psf", psf or toy.psf())
        return read_input(psf, restart, params=files, **options)

    return read


def stream(lines):
    return f"* more\n*\nread para card flex append\n{lines}\nEND\nreturn\n"


def well(c12, c6):
    """Its depth in kcal/mol, and its distance in angstroms."""
    return pytest.approx((c6 * c6 / (4 * c12) / KCAL, 10 * (2 * c12 / c6) ** (1 / 6)))


def pair_well(system, i, j):
    lj = system.nonbonded.lennard_jones
    if hasattr(lj, "sigma"):
        size = 5 * 2 ** (1 / 6) * (lj.sigma[i] + lj.sigma[j])
        return pytest.approx((np.sqrt(lj.epsilon[i] * lj.epsilon[j]) / KCAL, size))
    return well(lj.c12[lj.types[i], lj.types[j]], lj.c6[lj.types[i], lj.types[j]])


def well_14(system, row):
    return well(system.pairs_14.c12[row], system.pairs_14.c6[row])


def test_every_term_has_our_units(read):
    system = read().system
    assert pairs_in(system.bonds.atoms) == sorted([*toy.BONDS, (1, 3)])
    assert_allclose(system.bonds.k, np.array([220, 200, 210, 230, 20]) * 200 * KCAL)
    assert_allclose(system.bonds.length, [0.15, 0.14, 0.16, 0.13, 0.24])
    assert_allclose(system.angles.k, np.array([100, 80, 60]) * KCAL)
    assert_allclose(system.torsions.phase, [0, np.pi])
    assert_allclose([*system.impropers.k, *system.impropers.angle], [9 * KCAL, np.pi / 6])
    # The file's grid starts at -180 degrees, and its rows are the first dihedral's.
    assert system.cmaps.energies[0][0, 1] == pytest.approx(toy.GRID[2, 3] * KCAL)
    assert pair_well(system, 0, 4) == (np.sqrt(0.1 * 0.05), 3.2)
    assert well_14(system, 0) == (np.sqrt(0.01 * 0.2), 3.6)


def test_a_multiplicity_of_zero_is_harmonic_and_any_other_periodic(read):
    swapped = stream("DIHEDRALS\nA B C D 2.5 0 180\nIMPROPER\nB A C D 1.5 2 180")
    system = read(None, PRM, swapped).system
    assert system.impropers.atoms.tolist() == [[0, 1, 2, 3]]
    assert_allclose([system.impropers.k, system.impropers.wraps], [[2.5 * KCAL], [1]])
    assert system.torsions.atoms.tolist() == [[1, 2, 3, 4], [1, 0, 2, 3]]
    assert_allclose(system.torsions.k[1], 1.5 * KCAL)


@pytest.mark.parametrize(
    ("lines", "terms"),
    [
        ("A B C D 1 1 0\nA B C D 2 2 0", {1: 1, 2: 2}),
        ("A B C D 1 1 0\nA B C D 2 1 0", {1: 2}),
        ("d c b a 4 6 0", {6: 4}),
        ("X B C X 5 1 0", {3: 0.7}),
    ],
)
def test_a_later_dihedral_replaces_all_terms_of_an_earlier(read, lines, terms):
    repeated = toy.psf(NPHI=[(1, 2, 3, 4), (1, 2, 3, 4)])  # as X-PLOR lists it
    torsions = read(repeated, PRM, stream(f"PHI\n{lines}")).system.torsions
    assert torsions.periodicity.tolist() == list(terms)
    assert_allclose(torsions.k / KCAL, list(terms.values()))


@pytest.mark.parametrize(("header", "k"), [("", 9), ("ATOMS\nMASS -1 A 12.011\n", 4)])
def test_the_order_of_an_improper_s_wildcards_is_that_of_its_format(read, header, k):
    parameters = PRM.replace("BONDS", f"{header}BONDS").replace("CMAP", "X A C D 4 0 0\nCMAP")
    assert_allclose(read(None, parameters).system.impropers.k, k * KCAL)


@pytest.mark.parametrize(
    ("mode", "excluded", "scaled"),
    [(5, 9, 2), (-5, 9, 2), (4, 9, 0), (3, 7, 0), (2, 4, 0), (1, 0, 0)],
)
def test_nbxmod(read, mode, excluded, scaled):
    system = read(None, PRM.replace("nbxmod 5", f"NBXMod {mode}")).system
    assert (len(system.nonbonded.exclusions), len(system.pairs_14)) == (excluded, scaled)


def test_explicit_exclusions_count_unless_nbxmod_is_negative(read):
    psf = toy.psf(tail=" 2 !NNB\n 4 5\n 2 2 2 2 2\n")
    system = read(psf).system
    assert (1, 5) in pairs_in(system.nonbonded.exclusions)
    assert pairs_in(system.pairs_14.atoms) == [(2, 5)]
    assert len(read(psf, PRM.replace("nbxmod 5", "nbxmod -5")).system.pairs_14) == 2


def test_geom_and_e14fac(read):
    system = read(None, PRM.replace("e14fac 1.0", "e14fac 0.5 geom")).system
    assert pair_well(system, 0, 4) == (np.sqrt(0.1 * 0.05), 2 * np.sqrt(2.2))
    assert well_14(system, 0) == (np.sqrt(0.01 * 0.2), 2 * np.sqrt(1.9 * 1.7))
    assert_allclose(system.pairs_14.charge_product, [0.5 * 0.3 * -0.6, 0.5 * -0.2 * 0.4])


def test_nbfix_also_acts_on_1_4_pairs(read):
    fixes = stream("NBFIX\nD A -0.3 3.0\nB E -0.4 3.1 -0.02 2.5\nA ABSENT -1 1")
    system = read(None, fixes, PRM).system
    assert pair_well(system, 0, 3) == (0.3, 3.0)
    assert pair_well(system, 4, 1) == (0.4, 3.1)
    assert well_14(system, 0) == (0.3, 3.0)
    assert well_14(system, 1) == (0.02, 2.5)


def test_nonbonded_wildcards_and_a_mass_declared_again(read):
    again = "read rtf card append\n* types\n*\n36 1\nMASS -1 A 12.011 C\nEND\n"
    assert pair_well(read(None, PRM, again).system, 0, 0) == (0.1, 4.4)
    system = read(None, PRM, stream("NONBONDED\n% 0 -0.3 2\nE 0 -0.05 1")).system
    assert pair_well(system, 0, 1) == (0.3, 4)
    assert pair_well(system, 4, 4) == (0.05, 2)


def test_types_by_number_and_no_segment(read):
    atoms = [(name, str(n + 11), *rest) for n, (name, _, *rest) in enumerate(toy.chain_atoms())]
    psf = toy.psf(atoms).replace("SEG      7 ", "         7B")
    masses = "".join(f"MASS {n + 11} {name} 12.011\n" for n, name in enumerate("ABCDE"))
    system = read(psf, masses, PRM).system
    assert_allclose(system.bonds.length, [0.15, 0.14, 0.16, 0.13])
    topology = system.topology
    assert [*topology.residue_ids, *topology.residue_insertion_codes] == ["7", "B"]
    with pytest.raises(ValueError, match=r"toy.psf, line 7: .*type number 11"):
        read(psf)


@pytest.mark.parametrize("name", ["OM", "LP1", "D1", "H"])
def test_an_atom_s_name_changes_no_term(read, name):
    named, plain = read(toy.psf().replace("C3 ", f"{name:3}")).system, read().system
    assert_array_equal(named.bonds.atoms, plain.bonds.atoms)
    assert_array_equal(named.nonbonded.exclusions, plain.nonbonded.exclusions)


def test_two_residues_with_one_number_stay_two(read):
    topology = read(toy.psf().replace("MOL", "LIG", 2)).system.topology
    assert select(topology, "resname LIG").tolist() == [0, 1]


@pytest.mark.parametrize("distance", [0.35, -0.35], ids=["relative", "bisector"])
def test_a_lone_pair_is_at_its_distance_angle_and_dihedral(read, distance):
    x = read(toy.lone_pair_psf([3, 2, 4], [distance, 110, 70]), atoms=6).positions
    toward = x[1] if distance > 0 else (x[1] + x[3]) / 2
    frame = Trajectory(np.array([[x[5], x[2], toward, x[3]]]), None)
    assert np.linalg.norm(x[5] - x[2]) == pytest.approx(0.035)
    assert_allclose(np.degrees(compute_angles(frame, [[0, 1, 2]])), 110, atol=1e-3)
    assert_allclose(np.degrees(compute_dihedrals(frame, [[0, 1, 2, 3]])), 70, atol=1e-3)


BOND = CHAIN[4] - CHAIN[3]


@pytest.mark.parametrize(
    ("hosts", "values", "by_mass", "place"),
    [
        ([5, 4], [1.64, 0, 0], "F", CHAIN[4] + 1.64 * BOND / np.linalg.norm(BOND)),
        ([5, 4], [-0.2, 0.5, 0], "F", CHAIN[4] + (0.5 - 0.2 / np.linalg.norm(BOND)) * BOND),
        ([5], [0, 0, 0], "F", CHAIN[4]),
        ([5, 4], [0, 0, 0], "F", CHAIN[3:].mean(axis=0)),
        ([2, 3, 4], [0, 0, 0], "T", np.average(CHAIN[1:4], 0, [12.011, 32.06, 12.011])),
        ([1, 2, 3, 4, 5], [0, 0, 0], "F", CHAIN.mean(axis=0)),
    ],
)
def test_colinear_and_centre_lone_pairs(read, hosts, values, by_mass, place):
    loaded = read(toy.lone_pair_psf(hosts, values, by_mass), atoms=6)
    assert_allclose(10 * loaded.positions[5], place, atol=1e-9)


def test_a_lone_pair_has_its_host_s_exclusions_and_1_4_pairs(read):
    system = read(toy.lone_pair_psf([5, 4], [1.64, 0, 0]), atoms=6).system
    assert [a for a, b in pairs_in(system.nonbonded.exclusions) if b == 6] == [2, 3, 4, 5]
    assert pairs_in(system.pairs_14.atoms) == [(1, 4), (2, 5), (2, 6)]


def test_an_atom_with_very_many_bonds_is_refused(read):
    star = toy.psf(toy.chain_atoms() * 8, [(1, n) for n in range(2, 41)])
    with pytest.raises(ValueError, match=r"line 7: atom 1 .* has 39 bonds"):
        read(star)


WATER = [("HA", "HT", 0.4, 1.008), ("OX", "OT", -0.8, 15.999), ("HB", "HT", 0.4, 1.008)]
WATER_PRM = "BONDS\nHT OT 450 1\nHT HT 0 1.6\nANGLES\nHT OT HT 55 90\nNONBONDED\n* 0 -0.1 1\n"


@pytest.mark.parametrize("constraints", ["none", "hbonds", "allbonds"])
@pytest.mark.parametrize(
    ("bonds", "angles", "across"),
    [([(1, 3)], [], 0.16), ([], [(1, 2, 3)], 0.1 * 2**0.5), ([(3, 1)], [(1, 2, 3)], 0.16)],
)
def test_water_of_any_name_is_rigid_or_wholly_flexible(read, bonds, angles, across, constraints):
    files = toy.psf(WATER, [(1, 2), (2, 3), *bonds], NTHETA=angles), WATER_PRM
    system = read(*files, atoms=3, constraints=constraints).system
    assert_allclose(system.constraint_lengths, [0.1, 0.1, across])
    assert len(select(system.topology, "water")) == 3
    if not angles:
        with pytest.raises(ValueError, match="nothing holds the angle"):
            read(*files, atoms=3, flexible_water=True)
        return
    system = read(*files, atoms=3, constraints=constraints, flexible_water=True).system
    assert (len(system.constraint_pairs), len(system.bonds), len(system.angles)) == (0, 2, 1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("EXT CMAP", "EXT DRUDE", "toy.psf, line 1: Drude"),
        ("A B 220 1.5", "A B 220 1,5", "0.prm, line 4: expected a number"),
        ("A B 220 1.5", "A B 220", "0.prm, line 4: expected 2 atom types"),
        ("B C D 40 109", "", "toy.psf, line 17: .*no angle for the types B C D"),
        ("B C D 40 109", "B C D 40 -109", "0.prm, line 10: a negative angle"),
        ("0.7 3 0", "0.7 2.5 0", "0.prm, line 13: the multiplicity"),
        ("E 0 -0.05 1.0", "", "toy.psf, line 11: .*type E, which has no NONBONDED"),
        ("E 0 -0.05 1.0", "E 1.3 6 1.0", "0.prm, line 30: .*Slater-Kirkwood"),
        ("e14fac 1.0", "eps 80", "0.prm, line 24: a dielectric"),
        ("BONDS", "EQUIVALENCE\nAB 10 A B\nBONDS", "0.prm, line 4: groups of equivalent"),
        (" 2.25\n", "\n", "0.prm, line 24: expected a number"),
        (
            "4         5\n\n         3",
            "4         6\n\n         3",
            "toy.psf, line 14: there is no atom 6",
        ),
        ("    12.0110", "     0.0000", "toy.psf: .*atom 1 .* has no mass"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_at_its_line(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(toy.psf().replace(old, new), PRM.replace(old, new))
