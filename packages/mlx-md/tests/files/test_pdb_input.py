"""PDB and mmCIF files as their many writers make them."""

import gzip
import io
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import openmm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from openmm import app

import input_samples as samples
from input_samples import ATOMS, POSITIONS, WATERS, save
from mlx_md.files import read_input
from mlx_md.files.chemistry import guess_elements
from mlx_md.files.names import named_topology
from mlx_md.files.pdb_input import read_mmcif, read_pdb
from mlx_md.files.pdb_input.numbering import residue_numbers
from mlx_md.files.structures import with_standard_bonds
from mlx_md.model.topology import Topology
from mlx_md.selection import select
from toy_molecules import pairs_in

DATA = Path(app.__file__).parent / "data"


def bonded(structure, box):
    return with_standard_bonds(structure.topology(), structure.coordinates.positions, box)


def hybrid_36(number):
    return f"{number:4d}" if number < 10_000 else np.base_repr(number - 10_000 + 10 * 36**3, 36)


def as_openmm(number):
    return f"{number:4d}" if number < 10_000 else f"{(number - 10_000 + 0xA000) % 16**4:4X}"


def as_vmd(number):
    return f"{number:4d}" if number < 10_000 else f"{number:4x}" if number < 16**4 else "****"


def record(serial, name, residue, number, position, symbol="", location=" "):
    x, y, z = position
    return (
        f"HETATM{serial:>5} {name:<4}{location}{residue:<4} {number:>4}    "
        f"{x:8.3f}{y:8.3f}{z:8.3f}  1.00  0.00          {symbol:>2}\n"
    )


@pytest.mark.parametrize("field", [hybrid_36, as_openmm, as_vmd])
def test_residue_numbers_count_on_past_9999(field):
    numbers = [*range(9_990, 70_000), *range(1, 20)]
    assert residue_numbers([field(n).strip() for n in numbers], False) == list(map(str, numbers))


@given(st.lists(st.integers(1, 1_200_000), min_size=1, max_size=6))
def test_hybrid_36_with_gaps(numbers):
    fields = [hybrid_36(n).strip() for n in [*numbers, 10_035]]
    assert residue_numbers(fields, False)[:-1] == list(map(str, numbers))


@pytest.mark.parametrize(
    "field",
    [
        lambda n: f" {hybrid_36(n)} ",
        lambda n: f" {as_openmm(n)} ",
        lambda n: f" {as_vmd(n)} ",
        lambda n: f" {n:<5}",
        lambda n: f"{n:5d} ",
        lambda n: f" {n} " if n < 10_000 else " **** ",
    ],
    ids=["hybrid-36", "OpenMM", "VMD", "into the code", "into the chain", "asterisks"],
)
def test_resid_selects_the_same_atoms_in_every_numbering(tmp_path, field):
    text = re.sub(r"HOH A(.{4}) ", lambda m: "HOH " + field(int(m[1]) + 9_997), samples.pdb())
    topology = read_pdb(save(tmp_path, "a.pdb", text)).topology()
    assert topology.residue_ids.tolist() == [str(n) for n in range(9_998, 9_998 + WATERS)]
    assert select(topology, "resid 10020").tolist() == [66, 67, 68]


@pytest.mark.parametrize("constraints", ["none", "hbonds"])
def test_water_of_any_name_is_rigid_or_wholly_flexible(tmp_path, constraints):
    path = save(tmp_path, "a.pdb", samples.pdb(water="XYZ"))
    options = {"forcefield": "tip3p.xml", "constraints": constraints}
    rigid = read_input(path, **options).system
    assert (
        len(rigid.constraint_pairs) == len(select(rigid.topology, "water and resname XYZ")) == ATOMS
    )
    flexible = read_input(path, flexible_water=True, **options).system
    assert len(flexible.constraint_pairs) == 0
    assert ((flexible.bonds.k > 0).sum(), len(flexible.angles)) == (2 * WATERS, WATERS)


@pytest.fixture(scope="module")
def villin():
    lines = (DATA / "test.pdb").read_text().splitlines(keepends=True)
    last = next(n for n, line in enumerate(lines) if line[17:20] == "HOH") + 9
    return "".join(line for line in lines[:last] if line[17:20].strip() != "Cl")


def test_flexible_water_leaves_the_protein_its_constraints(tmp_path, villin):
    path, forcefield = save(tmp_path, "a.pdb", villin), ["amber99sb.xml", "tip3p.xml"]
    rigid, flexible = (
        read_input(path, forcefield=forcefield, flexible_water=choice).system
        for choice in (False, True)
    )
    assert pairs_in(flexible.constraint_pairs) == pairs_in(rigid.constraint_pairs)[:-9]
    assert (flexible.bonds.k > 0).sum() == len(rigid.bonds) + 6


def test_a_protein_has_the_names_and_bonds_that_openmm_gives_it(tmp_path, villin):
    file, cif = app.PDBFile(io.StringIO(villin)), io.StringIO()
    app.PDBxFile.writeFile(file.topology, file.positions, cif)
    expected = Topology.from_openmm(file.topology)
    for read, text in (read_pdb, villin), (read_mmcif, cif.getvalue()):
        topology = bonded(read(save(tmp_path, "a", text)), 5 * np.eye(3))
        for name in "atom_names", "atomic_numbers", "atom_residues":
            assert_array_equal(getattr(topology, name), getattr(expected, name))
        assert pairs_in(topology.bonds) == pairs_in(expected.bonds)


def test_other_programs_names_become_those_that_openmm_s_templates_need():
    entries = {
        entry.get("name"): entry for entry in ElementTree.parse(DATA / "pdbNames.xml").getroot()
    }
    rows = []
    for name, entry in entries.items():
        if name not in ("All", "Protein", "Nucleic"):
            atoms = [*entries.get(entry.get("type"), ()), *entry]
            names = {alias: atom.get("name") for atom in atoms for alias in atom.attrib.values()}
            residues = [value for key, value in entry.attrib.items() if key != "type"]
            rows += [(alias, r, names[alias], name) for alias in names for r in residues]
    atoms, residues, *expected = map(list, zip(*rows, strict=True))
    count = np.arange(len(rows))
    topology = named_topology(atoms, residues, count, 0 * count, [])
    assert_array_equal([topology.atom_names, topology.residue_names], expected)


@pytest.mark.parametrize("shift", [0, 30, -60])
def test_a_disulfide_is_found_across_the_box(tmp_path, shift):
    sulfurs = [(0.5, 1, 1), (shift - 1.5, 1, 1), (0.5, 3.9, 1), (9, 9, 9), (9, 9, 11)]
    text = "".join(record(n, "SG", "CYS", n, x) for n, x in enumerate(sulfurs, 1))
    text += record(6, "HG", "CYS", 5, (9, 9, 12))
    topology = bonded(read_pdb(save(tmp_path, "a.pdb", text)), 3 * np.eye(3))
    assert pairs_in(topology.bonds) == [(1, 2), (5, 6)]


def test_repeated_names_split_a_residue_only_where_no_bond_crosses(tmp_path):
    atoms = [("C", "LIG"), ("H", "LIG")] * 2 + [("NA", "NA")] * 2 + [("SOD", "SOD"), ("CA", "CA")]
    text = "".join(record(n, *atom, 1, (n, 0, 0)) for n, atom in enumerate(atoms, 1))
    topology = read_pdb(save(tmp_path, "a.pdb", f"{text}CONECT    1    2    3\n")).topology()
    assert topology.atom_residues.tolist() == [0, 0, 0, 0, 1, 2, 3, 4]
    assert topology.atomic_numbers.tolist() == [6, 1, 6, 1, 11, 11, 11, 20]


def test_a_system_takes_its_names_from_a_pdb_whose_names_repeat(tmp_path):
    system = save(tmp_path, "s.xml", openmm.XmlSerializer.serialize(samples.openmm_system()))
    frame = save(tmp_path, "a.pdb", re.sub("H[12] ", "H  ", samples.pdb(water="LIG")))
    assert len(select(read_input(system, frame).system.topology, "name H")) == 2 * WATERS


def test_conect_with_wrapped_and_hybrid_serial_numbers(tmp_path):
    places = {0: 1, 9: 2, 20: 1, 21: 2, 22: "A000Z"}
    text = "".join(record(s, f"C{x}", "LIG", 1, (x, 0, 0)) for x, s in places.items())
    text += "CONECT    2    1A000Z\n"
    assert pairs_in(read_pdb(save(tmp_path, "a.pdb", text)).bonds) == [(3, 4), (4, 5)]


def test_an_alternate_residue_is_left_out(tmp_path):
    atoms = [("N", "SER", "A"), ("N", "THR", "B"), ("OG", "SER", "A"), ("CG2", "THR", "B")]
    text = "".join(record(1, name, kind, 1, (0, 0, 0), "", at) for name, kind, at in atoms)
    assert read_pdb(save(tmp_path, "a.pdb", text)).coordinates.atom_names.tolist() == ["N", "OG"]


MMCIF = """data_toy
_struct.title
;_atom_site.id in a text
;
_cell.length_a 30.0(2) _cell.length_b 31
_cell.length_c
32
_cell.angle_alpha 90
_cell.angle_beta 90
_cell.angle_gamma 90 # a comment
loop_
_atom_site.type_symbol
_atom_site.label_atom_id
_atom_site.label_alt_id
_atom_site.label_comp_id
_atom_site.label_asym_id
_atom_site.label_seq_id
_atom_site.auth_seq_id
_atom_site.Cartn_x
_atom_site.Cartn_y
_atom_site.Cartn_z
_atom_site.pdbx_PDB_model_num
C "C1'" . NAG B . 1 0 0 0 1
O O4' A NAG B . 1 1 0 0 1
O O4' B NAG B . 1 9 0 0 1
C "C1'" . NAG B . 2
  2 0 0 1
C "C1'" . NAG B . 1 5 0 0 2
loop_
_chem_comp_bond.comp_id _chem_comp_bond.atom_id_1 _chem_comp_bond.atom_id_2
NAG "C1'" "O4'"
_struct_conn.conn_type_id covale
_struct_conn.ptnr1_label_asym_id B _struct_conn.ptnr2_label_asym_id B
_struct_conn.ptnr1_auth_seq_id 1 _struct_conn.ptnr2_auth_seq_id 2
_struct_conn.ptnr1_label_atom_id "O4'" _struct_conn.ptnr2_label_atom_id "C1'"
"""


def test_mmcif_syntax(tmp_path):
    structure = read_mmcif(save(tmp_path, "a.cif", MMCIF))
    assert_allclose(structure.coordinates.positions[:, 0], [0, 0.1, 0.2])
    assert_allclose(structure.coordinates.box, np.diag([3, 3.1, 3.2]))
    assert structure.coordinates.atom_names.tolist() == ["C1'", "O4'", "C1'"]
    assert pairs_in(structure.topology().bonds) == [(1, 2), (2, 3)]


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (MMCIF, "1 1 0 0 1", "1 1,5 0 0 1", "line 24: expected a number"),
        (MMCIF, "1 1 0 0 1", "1 1 0 1", "line 24: .*has not 11 values"),
        (samples.pdb(), " 90.00 P", " right P", "line 1: expected the three lengths"),
        (samples.pdb(), "HOH A   3    ", "HOH A   3   x ", "line 8: the line of atom 7"),
        (samples.pdb(), "H2  HOH A   3", "H2  HOH A  99", "line 8: No template"),
    ],
    ids=range(5),
)
def test_a_fault_names_its_line(tmp_path, text, old, new, message):
    with pytest.raises(ValueError, match=f"bad.*, {message}"):
        read_input(save(tmp_path, "bad", text.replace(old, new)), forcefield="tip3p.xml")


def test_molecules_cut_by_an_unreduced_box_are_made_whole(tmp_path):
    box = np.array([[1, 0, 0], [9, 1, 0], [-7, 8, 1]]) * samples.EDGE
    cut = (POSITIONS @ np.linalg.inv(box) % 1) @ box
    cell = box.flat[[0, 4, 8, 1, 2, 3, 5, 6, 7]]
    frame = save(tmp_path, "a.gro", samples.gro(cut, box=cell))
    loaded = read_input(save(tmp_path, "a.prmtop", samples.prmtop()), frame)
    assert_allclose(loaded.system.box, samples.EDGE * np.eye(3), atol=1e-9)
    shapes = [x.reshape(-1, 3, 3) - x[::3, None] for x in (loaded.positions, POSITIONS)]
    assert_allclose(*shapes, atol=1e-9)


def test_a_force_field_may_be_gzip(tmp_path):
    packed = save(tmp_path, "w.xml.gz", gzip.compress((DATA / "tip3p.xml").read_bytes()))
    assert read_input(save(tmp_path, "a", samples.pdb()), forcefield=packed).system.atoms == ATOMS


def test_elements_from_repartitioned_and_united_masses():
    names = ["CB", "HB1", "HB2", "HB3", "CA", "N", "SOD", "HE", "W", "LP"]
    masses = np.array([2.939, 4.032, 4.032, 4.032, 14.027, 14.007, 22.99, 4.003, 72, 0])
    bonds = np.array([[0, 1], [0, 2], [0, 3], [0, 4], [4, 5], [5, 9]])
    assert guess_elements(masses, names, bonds).tolist() == [6, 1, 1, 1, 6, 7, 11, 2, 0, 0]
