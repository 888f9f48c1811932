"""Topologies, and selections in them against MDTraj's."""

import dataclasses
import itertools

import mdtraj
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from openmm import app

from cases import DATA
from mlx_md.files.names import named_topology
from mlx_md.model.distances import nearest_distances
from mlx_md.model.topology import ELEMENTS, Topology
from mlx_md.selection import select


@pytest.fixture(scope="module")
def original():
    return app.PDBFile(str(DATA / "test.pdb")).topology


@pytest.fixture(scope="module")
def villin(original):
    return Topology.from_openmm(original)


@pytest.fixture(scope="module")
def theirs():
    return mdtraj.load_topology(str(DATA / "test.pdb"))


def test_topology_round_trip_and_subset(original, villin, theirs):
    again = Topology.from_openmm(villin.to_openmm())
    for field in dataclasses.fields(Topology):
        assert_array_equal(getattr(again, field.name), getattr(villin, field.name))
    assert villin.atomic_numbers.tolist() == [a.element.atomic_number for a in original.atoms()]

    kept = np.arange(100, 900, 1)[np.arange(800) % 7 > 0]
    ours, expected = villin.subset(kept), theirs.subset(kept)
    assert ours.atom_names.tolist() == [atom.name for atom in expected.atoms]
    assert ours.atom_residues.tolist() == [atom.residue.index for atom in expected.atoms]
    assert ours.residue_names.tolist() == [residue.name for residue in expected.residues]
    assert {frozenset(b) for b in ours.bonds} == {
        frozenset((a.index, b.index)) for a, b in expected.bonds
    }
    for indices in ([], [2, 1], [1, 1], [-1], [villin.atoms], [0.5]):
        with pytest.raises(ValueError, match="indices"):
            villin.subset(indices)


def test_generic_topology_and_elements():
    generic = Topology.generic([0, 0, 1, 0])
    assert generic.atom_names.tolist() == ["X1", "X2", "X1", "X1"]
    assert generic.to_openmm().getNumResidues() == 3
    assert all(ELEMENTS[z] == app.Element.getByAtomicNumber(z).symbol for z in range(1, 112))


@pytest.mark.parametrize(
    ("text", "equivalent"),
    [
        ("protein and not hydrogen", "protein and not element H"),
        ("backbone", "backbone"),
        ("sidechain and heavy", "sidechain and not element H and not name OXT"),
        ("not water", "not water"),
        ("ions", "resname Cl"),
        ("resname LYS ARG and name CA", "resname LYS ARG and name CA"),
        (
            "protein and resid 3 to 7 10-12, 20:21 30",
            "resSeq 3 4 5 6 7 10 11 12 20 21 30 and protein",
        ),
        ("index 0 5 to 9", "index 0 5 6 7 8 9"),
        ("name 'C*' and not(name C or element cl)", "protein and element C and not name C"),
        ("water or protein AND name N", "water or (protein and name N)"),
        ("not water and hydrogen", "(not water) and element H"),
    ],
)
def test_against_mdtraj(villin, theirs, text, equivalent):
    assert_array_equal(select(villin, text), theirs.select(equivalent).astype("i4"), strict=True)


def test_lipids_and_primed_names():
    membrane = Topology.from_openmm(app.PDBFile(str(DATA / "DPPC.pdb")).topology)
    name = membrane.residue_names[0]
    assert len(select(membrane, f"resname {name} and name P")) == 128
    names = np.array(["C1'", "C2'", "C3'", "C4'", "O4'", "H5''", "CA"])
    sugar = dataclasses.replace(Topology.generic([0] * 6 + [1]), atom_names=names)
    assert select(sugar, "nucleic and (name C1' H5'' O4')").tolist() == [0, 4, 5]
    with pytest.raises(ValueError, match="no atom"):
        select(sugar, "backbone")  # calcium is no alpha carbon


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("protien", "unknown word 'protien'; did you mean 'protein'"),
        ("not resname LSY", "no residue name 'LSY'"),
        ("not resname TIP3", "use 'water'"),
        ("name ca", "did you mean 'CA'"),
        ("name CA protein", "no atom name 'protein'"),
        ("protein backbone", "expected 'and' or 'or'"),
        ("protein and water", "matches no atom"),
        ("resid 99999", "no resid 99999"),
        ("resid 9 to 3", "no resid 9 to 3"),
        ("resid 3 to", "numbers and ranges"),
        ("name", "needs a value"),
        ("", "ends"),
        ("(protein", "not closed"),
        ("(" * 500, "nested"),
        ("print('a')", "unknown word"),
        ("within 5 of protein", "distances are in nm; write '5 A'"),
        ("within -1 of protein", "expected a distance"),
        ("within 0.5 protein", "expected a distance and 'of'"),
        ("within 0.5 of protein", "needs positions"),
        ("same molecule as protein", "expected 'same residue as'"),
        ("same residue as " * 500, "nested"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_are_named(villin, text, cause):
    with pytest.raises(ValueError, match=cause):
        select(villin, text)


@pytest.mark.parametrize(
    ("text", "theirs"),
    [
        (
            "within 0.35 of resid 3 and protein",
            "(resid 3 and protein) or around 3.5 (resid 3 and protein)",
        ),
        ("water within 4 A of name CA", "resname HOH and around 4 name CA"),
        (
            "same residue as water and within 0.3nm of index 8000",
            "same residue as (resname HOH and around 3 index 8000)",
        ),
        ("name CA and not same residue as name SD", "name CA and not (same residue as name SD)"),
    ],
)
@pytest.mark.filterwarnings("ignore:Element information is missing")
def test_distances_and_whole_residues_as_in_mdanalysis(villin, text, theirs):
    analysis = pytest.importorskip("MDAnalysis", reason="needs MDAnalysis")
    universe = analysis.Universe(DATA / "test.pdb")
    positions, box = universe.atoms.positions / 10, universe.dimensions[:3] / 10
    assert_array_equal(select(villin, text, positions, box), universe.select_atoms(theirs).indices)


@pytest.mark.parametrize("seed", range(12))
def test_nearest_images_in_any_cell_are_those_of_a_search_of_all(seed):
    random = np.random.default_rng(seed)
    box = np.diag(random.uniform(1, 3, 3)) + random.uniform(-0.4, 0.4, (3, 3))
    points, others, reach = random.random((40, 3)), random.random((3, 3)), random.uniform(0.2, 3)
    shifts = np.array(list(itertools.product(range(-4, 5), repeat=3)))
    spans = (points[:, None, None] - others[:, None] + shifts) @ box
    expected = np.linalg.norm(spans, axis=3).min(axis=(1, 2))
    far_away = (points + random.integers(-50, 50, (40, 3))) @ box
    found = nearest_distances(far_away, others @ box, box, reach)
    np.testing.assert_allclose(found, np.where(expected > reach, np.inf, expected), atol=1e-9)


def test_an_insertion_code_narrows_a_residue_number():
    codes = ["", "A", "B", ""]
    names = named_topology(
        ["CA"] * 4, ["GLY"] * 4, [52, 52, 52, 53], [6] * 4, [], insertion_codes=codes
    )
    assert select(names, "resid 52").tolist() == [0, 1, 2]
    assert select(names, "resid 52B,53 to 60").tolist() == [2, 3]
    with pytest.raises(ValueError, match="no inserted residue '52C'"):
        select(names, "resid 52C")
