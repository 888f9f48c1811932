"""Exclusions, pairs, constraints, restraints and copies of molecule types."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mlx_md
from cases import FOLDER as CASES
from mlx_md.files.gromacs import top
from mlx_md.selection import select
from toy_topology import ATOMS, CHAIN, assert_refused, helix, load, read, topology

WATER = "1 O 1 W OW 1\n2 H 1 W HW1 1\n3 H 1 W HW2 1"
FLEXIBLE = "[ bonds ]\n1 2 1 0.1 4e5\n1 3 1 0.1 4e5\n[ angles ]\n2 1 3 1 90 400"


def numbers(pairs):
    """Each pair as two digits, counting from 1."""
    return sorted(10 * min(a, b) + max(a, b) + 11 for a, b in pairs.tolist())


@pytest.mark.parametrize(
    ("nrexcl", "terms", "expected"),
    [
        (0, CHAIN, []),
        (1, CHAIN + "[ pairs ]\n1 4", [12, 23, 34, 45]),
        (3, CHAIN, [12, 13, 14, 23, 24, 25, 34, 35, 45]),
        (10**9, "[ bonds ]\n1 2 5\n[ constraints ]\n2 3 1 0.1\n3 4 2 0.1", [12, 13, 23]),
        (
            3,
            "[ bonds ]\n1 2 6 0.1 1\n[ settles ]\n3 1 0.1 0.1\n[ exclusions ]\n5 1 5 2\n1 5",
            [15, 25],
        ),
    ],
    ids=range(5),
)
def test_exclusions_follow_chemical_bonds_alone(nrexcl, terms, expected):
    text = topology(terms, "[ nonbond_params ]\nA B 1 0.3 1", nrexcl=nrexcl)
    assert numbers(read(text).nonbonded.exclusions) == expected


def test_only_listed_pairs_have_an_energy():
    assert not len(read(topology(CHAIN)).pairs_14)
    terms = "[ pairs ]\n1 5 1 1 2\n1 4 2 0.5 3 4 1 3\n[ pairs_nb ]\n2 5 1 2 -2 1 4"
    pairs = read(topology(CHAIN + terms)).pairs_14
    assert pairs.atoms.tolist() == [[0, 4], [0, 3], [1, 4]]
    assert_allclose([pairs.charge_product, pairs.c6], [[0, 6, -4], [8, 12, 16]])


def test_hydrogens_are_known_without_atomic_numbers_and_by_name_in_an_mdp_file(tmp_path):
    types = "c 0 12.011 0 A 0.3 1\nh 0 1.008 0 A 0.1 1\nHg 80 200.6 0 A 0.3 1"
    atoms = "1 h 1 M H1 1\n2 c 1 M C1 1\n3 Hg 1 M HG 1\n4 c 1 M C2 1\n5 h 1 M 1H2 1"
    text = topology(CHAIN, types, atoms=atoms)
    assert numbers(read(text).constraint_pairs) == [12, 45]
    (tmp_path / "a.mdp").write_text("constraints = h-bonds\ncoulombtype = PME")
    assert numbers(read(text, mdp="a.mdp").constraint_pairs) == [12, 23, 34]


def test_water_is_as_rigid_as_the_topology_says(tmp_path):
    text = topology(
        f"#ifdef FLEXIBLE\n{FLEXIBLE}\n#else\n[ settles ]\n1 1 0.1 0.16\n#endif",
        "O 16 0 A 0.3 1",
        atoms=WATER,
    )
    rigid = read(text, 3, constraints="none")
    assert rigid.constraint_lengths.tolist() == [0.1, 0.1, 0.16]
    assert len(select(rigid.topology, "water")) == 3
    flexible = read(text, 3, defines="FLEXIBLE")
    assert (len(flexible.constraint_pairs), len(flexible.bonds), len(flexible.angles)) == (0, 2, 1)
    (tmp_path / "a.mdp").write_text(
        "constraints = h-angles\ncoulombtype = PME\ndefine = -DFLEXIBLE"
    )
    held = read(text, 3, mdp="a.mdp")
    assert_allclose(sorted(held.constraint_lengths), [0.1, 0.1, 0.02**0.5])
    assert not len(held.angles)


def test_each_copy_has_its_terms_and_restraints():
    terms = """[ position_restraints ]\n2 1 0 0 500\n3 1 0 0 0\n4 2 8 0.2 30
        [ dihedral_restraints ]\n1 2 3 4 1 90 45 7
        [ distance_restraints ]\n1 4 1 0 1 0.1 0.2 0.3 2\n1 5 1 0 1 0.1 0.2 0.3 2
        [ moleculetype ]\nION 0\n[ atoms ]\n1 A 7 ION I 1"""
    system = read(topology(CHAIN + terms, end="mol 1\nION 2\nMOL 0\nMOL 1"), 12)
    assert system.molecules.tolist() == [0] * 5 + [1, 2] + [3] * 5
    assert system.bonds.atoms[:, 0].tolist() == [0, 1, 2, 3, 7, 8, 9, 10]
    assert system.topology.residue_ids.tolist() == ["1", "2", "3", "4"]
    harmonic, flat, dihedrals, distances = system.restraints
    assert (harmonic.atoms.tolist(), harmonic.force_constant.tolist()) == (
        [1, 8],
        [[0, 0, 500]] * 2,
    )
    assert (flat.force_constant.tolist(), flat.radius.tolist()) == ([[30, 30, 0]] * 2, [0.2] * 2)
    assert_allclose([dihedrals.angle, dihedrals.half_width], [[np.pi / 2] * 2, [np.pi / 4] * 2])
    assert distances.labels.tolist() == [0, 0, 1, 1]
    assert distances.force_constant.tolist() == [2000] * 4


def test_every_term_is_taken_in_its_nearest_image():
    terms = "[ bonds ]\n1 2 5\n2 3 1 0.9 10\n[ angles ]\n3 4 5 2 100 10"
    end = "MOL 2\n[ intermolecular_interactions ]\n[ bonds ]\n5 6 6 0.5 100"
    images = 3 * np.random.default_rng(0).integers(-2, 3, (10, 3))
    loaded = load(topology(terms, end=end), positions=helix(10) + images)
    assert_allclose(loaded.positions - loaded.positions[0], helix(10) - helix(10)[0], atol=1e-9)
    assert loaded.system.bonds.atoms.tolist() == [[1, 2], [6, 7], [4, 5]]


def test_a_distance_restraint_between_molecules_may_have_pairs_from_several():
    pairs = "[ distance_restraints ]\n1 6 1 0 1 0 1 2 1\n7 2 1 0 1 0 1 2 1"
    system = read(topology(CHAIN, end=f"MOL 2\n[ intermolecular_interactions ]\n{pairs}"), 10)
    assert system.restraints[0].labels.tolist() == [0, 0]


def test_what_we_cannot_run_is_refused_only_if_it_is_used():
    other = "[ moleculetype ]\nSW 1\n[ atoms ]\n1 A 1 W O 1\n2 A 1 W S 1\n"
    other += "[ polarization ]\n1 2 1 1 ; here"
    assert read(topology(other + "\n[ bonds ]\n1 2 8 0 1")).atoms == 5
    assert_refused(topology(other, end="SW 1"), "[ polarization ] is not supported", 2)


def test_a_wrong_count_is_refused_before_molecules_are_built(monkeypatch):
    monkeypatch.setattr(top, "Copies", None)
    with pytest.raises(ValueError, match=r"^a\.gro: it has 5 atoms, but a\.top has 500000"):
        read(topology(CHAIN, end="MOL 100000"))


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ("7 A 1 MOL C 1 ; here", "this must be 6"),
        ("[ bonds ]\n1 6 1 0.1 1 ; here", "names atom 6, and there are 5"),
        ("[ bonds ]\n1 2 ; here", "no [ bonds ] function 1 for the types A B"),
        ("[ bonds ]\n1 2 1 0,15 1 ; here", "'0,15' is not a number"),
        ("[ bonds ]\n1 2 1 0.15 nan ; here", "'nan' is not a number"),
        ("[ bonds ]\n1 2 1 0.15 ; here", "takes 2 or 4 parameters"),
        ("[ bonds ]\n1 2 8 0 1 ; here", "tabulated"),
        ("[ bonds ]\nC1 C2 ; here", "does not start with an atom's number"),
        ("[ angles ]\n1 2 3 7 ; here", "no function 7"),
        ("[ dihedrals ]\n1 2 3 4 9 0 1 1.5 ; here", "whole number"),
        ("[ constraints ]\n1 2 1 0 ; here", "positive length"),
        ("[ constraints ]\n1 2 1 0.1\n2 1 1 0.2 ; here", "to 0.2 and to 0.1 nm"),
        ("[ position_restraints ]\n1 1 FC FC FC ; here", "no parameters"),
        ("[ angle_restraints ]\n1 2 3 4 1 90 1 1 ; here", "not supported"),
    ],
    ids=range(14),
)
def test_faulty_terms_are_refused(terms, cause):
    assert_refused(topology(terms), cause)


@pytest.mark.parametrize("charge", ["\N{MINUS SIGN}0.4", "Q", "0 0"])
def test_a_faulty_atom_does_not_fall_back_on_its_type(charge):
    assert_refused(topology(atoms=ATOMS.replace("-0.4", f"{charge} ; here")), "")


def test_hydrogens_that_are_sites_keep_their_force_fields_names():
    names = ["CB", "HB1", "HB2", "CB", "HB1", "HB2", "HB3"]
    atoms = [
        f"{n} A {1 + (n > 3)} {'ALA' if n > 3 else 'SER'} {name} 1 0 {12 * (name == 'CB')}"
        for n, name in enumerate(names, 1)
    ]
    sites = "[ virtual_sites1 ]\n2 1\n3 1\n5 4\n6 4\n7 4"
    system = read(topology(sites, atoms="\n".join(atoms)), 7, names=names)
    assert system.topology.atom_names[1] == "HB3"


def test_coordinates_may_have_other_names_but_not_other_elements():
    types = "Na 11 22.99 0 A 0.3 1\nCl 17 35.45 0 A 0.3 1\nP 72 0 A 0.4 1"
    atoms = "1 Na 1 I NA 1\n2 Cl 2 I CL 1\n3 A 3 M CA 1\n4 P 4 W W 1\n5 P 5 L GL1 1"
    text = topology(types=types, atoms=atoms)
    assert read(text, names=["SOD", "CLA", "C1", "WF", "X"]).atoms == 5
    for names, cause in (
        (["CL", "NA", "CA", "W", "GL1"], "1 is CL here, and NA there"),
        (["NA", "CL", "O", "W", "GL1"], "3 is O here, and CA there"),
        (["NA", "CL", "CA", "GL1", "W"], "4 is GL1 here, and W there"),
    ):
        with pytest.raises(ValueError, match=cause):
            read(text, names=names)


# From GROMACS 2026.3, with h-bonds constrained and a plain cutoff of 1 nm.
@pytest.mark.skipif(not CASES.is_dir(), reason="the reference cases are not beside the repository")
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "dppc_bilayer",
            {
                "torsions": 17268.1,
                "impropers": 253.486,
                "pairs_14": 6779.96 - 32913.6,
                "lennard_jones": 42153.1,
                "dispersion_correction": -1418.30,
            },
        ),
        (
            "ionic_liquid",
            {
                "bonds": 2850.51,
                "angles": 6339.73,
                "torsions": 2418.38,
                "pairs_14": 3634.33 + 8422.76,
                "lennard_jones": -9813.20,
            },
        ),
    ],
)
def test_reference_case(name, expected):
    case = json.loads((CASES / name / "case.json").read_text())
    files = (CASES / name / case[key] for key in ("topology", "coordinates"))
    loaded = mlx_md.read_input(*files, cutoff=1.0, lj_modifier="none", tail_correction=True)
    terms = mlx_md.Simulation(loaded.system, mlx_md.Verlet(1e-3), loaded.positions).energy_terms()
    assert {term: terms[term] for term in expected} == pytest.approx(expected, rel=2e-5)
    if name == "dppc_bilayer":
        names = loaded.system.topology
        assert set(names.atomic_numbers[select(names, "ion")]) == {17, 19}
