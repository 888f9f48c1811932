"""grompp's rules for the tables of types. tests/test_against_gmx.py runs grompp itself."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from toy_topology import ATOMS, CHAIN, assert_refused, load, read, topology


def test_a_later_type_wins_whichever_way_round_it_is():
    types = "[ bondtypes ]\nA B 1 0.1 1\nB A 1 0.1 2\nA B 2 0.1 3\nB B 1 0.1 4 0.2 5"
    system = read(topology("[ bonds ]\n1 2\n3 4 1\n2 3\n4 5 2", types))
    assert system.bonds.k.tolist() == [2, 2, 4]
    assert system.quartic_bonds.k.tolist() == [3]


@pytest.mark.parametrize(
    ("types", "function", "expected"),
    [
        ("X B B X 9 0 1 3\nA B B X 9 0 2 3\nX X B X 9 0 3 3", 9, [2]),  # the fewest wildcards
        ("X B B A 9 0 1 3\nA X B A 9 0 2 3", 9, [1]),  # and of those the first
        ("A B B A 9 0 1 3\nA B B A 9 0 2 2\nA B B A 9 0 1 3", 1, [1, 2]),
        ("A B B A 1 0 1 3\nA B B A 1 0 2 2", 9, [2]),
        ("B B 1 0 1 3\nA A 1 0 2 3", 1, [1]),
        ("B B 4 0 1 3\nA A 4 0 2 3\nA B B A 1 0 3 3", 4, [1]),
    ],
    ids=range(6),
)
def test_the_dihedral_type_that_is_taken(types, function, expected):
    text = topology(f"[ dihedrals ]\n1 2 3 4 {function}", f"[ dihedraltypes ]\n{types}")
    assert read(text).torsions.k.tolist() == expected


def test_two_types_of_an_improper_are_its_outer_atoms():
    text = topology("[ dihedrals ]\n1 2 3 4 2", "[ dihedraltypes ]\nA A 2 0 8\nB B 2 0 100")
    assert read(text).impropers.k.tolist() == [4]


def test_impropers_take_leaps_order_where_the_force_field_asks():
    types = "[ dihedraltypes ]\nX X B A 4 180 4 2"
    text = topology("[ dihedrals ]\n5 2 3 4 4\n1 3 2 5 4\n5 3 2 4 4", types)
    assert read(text).torsions.atoms.tolist() == [[4, 1, 2, 3], [0, 2, 1, 4], [4, 2, 1, 3]]
    reordered = read("#define _FF_AMBER_LEAP_ATOM_REORDERING\n" + text).torsions.atoms
    assert reordered.tolist() == [[4, 1, 2, 3], [1, 4, 2, 0], [2, 4, 1, 3]]


def test_atom_types_have_four_layouts_and_give_masses_and_charges():
    types = "p 1.5 0.1 A 0.3 1\nq A 2.5 0.2 A 0.3 1\nr 8 3.5 0.3 A 0.3 1\ns B 7 4.5 0 A 0.3 1"
    types += "\n[ bondtypes ]\nA B 1 0.1 7"
    atoms = "1 p 1 M X 1\n2 q 1 M X 1\n3 r 1 M X 1\n4 s 1 M X 1 -1\n5 s 1 M X 1 0.4 9 A 0 12"
    system = read(topology("[ bonds ]\n2 4", types, atoms=atoms), constraints="none")
    assert system.masses.tolist() == [1.5, 2.5, 3.5, 4.5, 9]
    assert system.nonbonded.charges.tolist() == [0.1, 0.2, 0.3, -1, 0.4]
    assert system.topology.atomic_numbers[2:].tolist() == [8, 7, 7]
    assert system.bonds.k.tolist() == [7]


def from_sigma(sigma, epsilon):
    return [4 * epsilon * sigma**12, 4 * epsilon * sigma**6]


@pytest.mark.parametrize(
    ("rule", "types", "expected", "scale"),
    [
        (1, "", [0.6, 0.06**0.5], 0.5),
        (2, "", from_sigma(0.25, 0.6), 0.5),
        (3, "", from_sigma(0.06**0.5, 0.6), 0.5),
        (1, "[ nonbond_params ]\nA B 1 5 6\nB A 1 2 3", [3, 2], 0.5),
        (2, "[ nonbond_params ]\nB A 1 0.4 3\n[ pairtypes ]\nA B 1 0.4 6", from_sigma(0.4, 3), 2),
        (2, "A 6 12 0 A -0.3 0.4", [from_sigma(0.25, 0.6)[0], 0], 0.5),
    ],
    ids=range(6),
)
def test_lennard_jones_of_a_pair_and_of_a_listed_pair(rule, types, expected, scale):
    system = read(topology("[ pairs ]\n1 2", types, defaults=f"1 {rule} yes 0.5 0.8"))
    found = system.nonbonded.lennard_jones.coefficients(np.array([0]), np.array([1]))
    assert_allclose(np.ravel(found), expected)
    pairs = system.pairs_14
    assert_allclose([*pairs.c12, *pairs.c6], scale * np.array(expected))
    assert_allclose(pairs.charge_product, [0.8 * 0.3 * -0.1])


def test_a_cmap_is_chosen_by_residue_and_starts_at_minus_180_degrees():
    types = "[ cmaptypes ]\nA-* B-ALA B-ALA A-ALA B-* 1 2 2 0 0 0 0\n"
    types += "A-* B-MOL B-MOL A-MOL B-* 1 2 2\\\n1 2\\\n3 4"
    cmaps = read(topology("[ cmap ]\n1 2 3 4 5 1", types)).cmaps
    assert cmaps.atoms.tolist() == [[0, 1, 2, 3, 1, 2, 3, 4]]
    assert cmaps.energies[cmaps.map[0]].tolist() == [[4, 3], [2, 1]]
    other = ATOMS.replace("MOL", "GLY")
    assert_refused(topology("[ cmap ]\n1 2 3 4 5 1 ; here", types, atoms=other), "no parameters")


@pytest.mark.parametrize(
    ("types", "cause"),
    [
        ("[ defaults ]\n1 1 ; here", "already"),
        ("C 12 0 A 0.3 ; here", "too short"),
        ("C 12 0 A 0,3 1 ; here", "'0,3' is not a number"),
        ("B 12 0 A 0.3 -1 ; here", "negative"),
        ("[ bondtypes ]\nA b 1 0.1 1 ; here", "bonded type 'b'"),
        ("[ bondtypes ]\nA B 1 0.1 1 0.1 ; here", "takes 2 or 4 parameters"),
        ("[ nonbond_params ]\nA B 2 1 2 3 ; here", "function 2 is not supported"),
        ("[ dihedraltypes ]\nA B 9 0 1 1\nB B 9 0 1 1\nA B 9 0 1 2 ; here", "other lines"),
        ("[ cmaptypes ]\nA B B A B 1 2 2 1 2 3 ; here", "with 3 values"),
    ],
    ids=range(9),
)
def test_faulty_types_are_refused(types, cause):
    assert_refused(topology(CHAIN, types), cause)


@pytest.mark.parametrize("defaults", ["2 1", "1 4", "1 1 no 1 1 9"])
def test_other_nonbonded_forms_are_refused(defaults):
    assert_refused(topology(defaults=f"{defaults} ; here"), "")


def test_the_header_names_a_type_that_is_given_again_with_other_values():
    assert load(topology(types="A 6 12.011 0 A 0.3 0.4")).origin.notes == ()
    again = "A 6 12.011 0 A 0.35 0.4\n[ bondtypes ]\nA B 1 0.1 5\nB A 1 0.1 6"
    assert load(topology(types=again)).origin.notes == (
        "a.top, line 7: the atom type A is given again, and these values hold; likewise for 1 more",
    )


def test_martini_does_not_get_the_scheme_of_atoms():
    text = topology(types="\n".join(f"{bead} 72 0 A 0 0" for bead in ("P1", "P5", "C1", "C5")))
    for options in {}, {"cutoff": 1.1}, {"epsilon_r": 15}:
        with pytest.raises(ValueError, match="wrong for Martini; give the mdp file"):
            read(text, **options)
    assert read(text, cutoff=1.1, epsilon_r=15).nonbonded.cutoff == 1.1
    Path("a.mdp").write_text("epsilon-r = 15\n")
    assert read(text, mdp="a.mdp").nonbonded.epsilon_r == 15
    assert read(text.replace(" 72 ", " 30.97 ")).nonbonded.cutoff == 0.9
