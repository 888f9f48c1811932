"""A prmtop, against sander's rules. The repository's tests/ compare with sander itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import toy_molecules as toy
from input_samples import amber_restart, save
from mlx_md.files import read_input
from toy_molecules import CHAIN, pairs_in

KCAL = 4.184


@pytest.fixture
def read(tmp_path):
    def read(text, positions=CHAIN, **options):
        restart = save(tmp_path, "a.rst7", amber_restart(np.divide(positions, 10)))
        return read_input(save(tmp_path, "toy.parm7", text), restart, **options)

    return read


def test_each_1_4_pair_counts_once_with_its_own_factors(read):
    pairs = read(toy.prmtop()).system.pairs_14
    assert pairs_in(pairs.atoms) == [(1, 4), (2, 5)]
    assert_allclose(pairs.charge_product, [0.3 * -0.6, -0.2 * 0.4 / 1.25])
    assert_allclose(pairs.c6, np.array([500, 500 / 4]) * KCAL * 1e-6)
    old = read(toy.prmtop(SCEE_SCALE_FACTOR=None, SCNB_SCALE_FACTOR=None)).system.pairs_14
    assert_allclose([old.charge_product[0], old.c6[0]], [-0.18 / 1.2, 250 * KCAL * 1e-6])


def test_a_negative_periodicity_brings_in_the_next_term(read):
    text = toy.prmtop(DIHEDRAL_PERIODICITY=[-3.0, 2.0], DIHEDRALS_WITHOUT_HYDROGEN=[0, 3, 6, 9, 1])
    system = read(text).system
    assert system.torsions.periodicity.tolist() == [3, 2]
    assert system.torsions.phase.tolist() == [0, np.pi]
    # As in sander, atoms that no term joins are not excluded.
    assert pairs_in(system.pairs_14.atoms) == [(1, 4)]
    assert (2, 5) not in pairs_in(system.nonbonded.exclusions)


def test_12_6_4(read):
    table = read(toy.prmtop(LENNARD_JONES_CCOEF=[0.0, 130.0, 0.0])).system.nonbonded.lennard_jones
    assert_allclose(table.c4[table.types[0], table.types[[0, 4]]], [0, 130 * KCAL * 1e-4])


@pytest.mark.parametrize("phase", [np.pi / 6, 30.0], ids=["radians", "degrees"])
def test_chamber(read, phase):
    system = read(toy.prmtop(**toy.CHAMBER | {"CHARMM_IMPROPER_PHASE": [phase]})).system
    assert_allclose(system.nonbonded.charges, toy.CHARGES, rtol=1e-8)
    assert_allclose([system.bonds.k[-1], system.bonds.length[-1]], [4000 * KCAL, 0.24])
    assert_allclose([*system.impropers.k, *system.impropers.angle], [9 * KCAL, np.pi / 6])
    assert system.cmaps.atoms.tolist() == [[0, 1, 2, 3, 1, 2, 3, 4]]
    assert system.cmaps.energies[0][0, 1] == pytest.approx(toy.GRID[2, 3] * KCAL)
    assert_allclose(system.pairs_14.c6, 20 * KCAL * 1e-6)
    assert_allclose(system.pairs_14.charge_product, [-0.18, -0.08])


def water(points, bond_across=True, kind="EP"):
    """Of an unusual name, with this many extra points 0.7 angstroms from its oxygen."""
    return toy.prmtop(
        ATOM_NAME=["O", "H1", "H2", "EP1", "EP2"][: 3 + points],
        CHARGE=[-1.0, 0.5, 0.5] + [0.0] * points,
        MASS=[16.0, 1.008, 1.008] + [0.0] * points,
        ATOM_TYPE_INDEX=[1] + [2] * (2 + points),
        AMBER_ATOM_TYPE=["OW", "HW", "HW"] + [kind] * points,
        BOND_FORCE_CONSTANT=[553.0] * 3,
        BOND_EQUIL_VALUE=[0.9572, 1.5136, 0.7],
        BONDS_INC_HYDROGEN=[0, 3, 1, 0, 6, 1] + [3, 6, 2] * bond_across,
        BONDS_WITHOUT_HYDROGEN=[0, 9, 3, 0, 12, 3][: 3 * points],
        ANGLES_INC_HYDROGEN=[3, 0, 6, 1] * (not bond_across),
        ANGLES_WITHOUT_HYDROGEN=[],
        DIHEDRALS_WITHOUT_HYDROGEN=[],
    )


# Its arms differ in length, and the bisector of their angle is x.
STRETCHED = np.array([[0, 0, 0], [0.6, 0.8, 0], [0.72, -0.96, 0], [0, 0, 0], [0, 0, 0]])


@pytest.mark.parametrize("kind", ["EP", "MW"])
def test_extra_points_of_water(read, kind):
    four = read(water(1, kind=kind), STRETCHED[:4])
    assert_allclose(four.positions[3], [0.07, 0, 0], atol=1e-12)
    five = read(water(2, kind=kind), STRETCHED)
    behind, above = -0.07 / 3**0.5, 0.07 * (2 / 3) ** 0.5
    assert_allclose(five.positions[3:], [[behind, 0, above], [behind, 0, -above]], atol=1e-6)
    assert len(five.system.nonbonded.exclusions) == 10
    assert len(five.system.constraint_pairs) == 3


@pytest.mark.parametrize("constraints", ["none", "hbonds"])
@pytest.mark.parametrize("bond_across", [True, False])
def test_water_is_rigid_or_wholly_flexible(read, bond_across, constraints):
    files = water(0, bond_across), STRETCHED[:3]
    rigid = read(*files, constraints=constraints).system
    across = 0.15136 if bond_across else 2 * 0.09572 * np.sin(1.9 / 2)
    assert_allclose(rigid.constraint_lengths, [0.09572, 0.09572, across])
    assert len(rigid.bonds) + len(rigid.angles) == 0
    flexible = read(*files, constraints=constraints, flexible_water=True).system
    assert (len(flexible.constraint_pairs), len(flexible.bonds) + len(flexible.angles)) == (0, 3)


TEN_TWELVE = {"NONBONDED_PARM_INDEX": [1, -1, -1, 3], "HBOND_ACOEF": [0.0], "HBOND_BCOEF": [0.0]}


def test_a_10_12_term_of_zero_is_no_interaction(read):
    table = read(toy.prmtop(**TEN_TWELVE)).system.nonbonded.lennard_jones
    assert table.c12[table.types[0], table.types[4]] == 0


@pytest.mark.parametrize(
    ("changes", "section", "below", "cause"),
    [
        (TEN_TWELVE | {"HBOND_BCOEF": [4.0]}, "HBOND_BCOEF", 2, "10-12"),
        ({"IPOL": [1]}, "IPOL", 0, "polarizable"),
        ({"AMOEBA_FORCEFIELD": [1]}, "AMOEBA_FORCEFIELD", 0, "AMOEBA"),
        ({"LENNARD_JONES_DCOEF": [0, 3, 1]}, "LENNARD_JONES_DCOEF", 0, "single pairs"),
        ({"SCEE_SCALE_FACTOR": [1.0, 0.0]}, "SCEE_SCALE_FACTOR", 2, "is zero"),
        ({"DIHEDRAL_PERIODICITY": [2.5, 2.0]}, "DIHEDRAL_PERIODICITY", 2, "whole number"),
        ({"CHARGE": [0.0] * 4}, "CHARGE", 0, "4 values, and should have 5"),
        ({"CHARGE": [0.0] * 4 + [np.nan]}, "CHARGE", 2, "not finite"),
        ({"BONDS_WITHOUT_HYDROGEN": [0, 3, 1] * 3 + [0, 15, 1]}, "BONDS_WITHOUT", 3, "lacks"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_at_its_line(read, changes, section, below, cause):
    text = toy.prmtop(**changes)
    line = text.partition(f"%FLAG {section}")[0].count("\n") + 1 + below
    with pytest.raises(ValueError, match=f"toy.parm7, line {line}: .*{cause}"):
        read(text)


def test_an_extra_point_without_a_frame_is_refused(read):
    with pytest.raises(ValueError, match="no frame for the extra point 5"):
        read(toy.prmtop(AMBER_ATOM_TYPE=["CT"] * 4 + ["EP"]))


def test_two_atoms_with_a_box_or_with_velocities(tmp_path):
    from mlx_md.files.amber import read_text_restart

    two = CHAIN[:2] / 10
    still = read_text_restart(save(tmp_path, "a", amber_restart(two)))
    moving = read_text_restart(save(tmp_path, "b", amber_restart(two, two, None)))
    assert (still.velocities, moving.box) == (None, None)
    assert_allclose(still.box, 2.1 * np.eye(3))
    assert_allclose(moving.velocities, two, atol=1e-6)
