"""Completing and solvating a structure."""

import functools
import itertools
import json
import random
import re
import socket
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from openmm import app

import mlx_md
from cases import DATA
from command_line import header_of, log_of, refusal, succeed
from deposited import BACKBONE, atoms, lines, position, renamed, save, sequence
from mlx_md.files.building.caps import as_patches
from mlx_md.files.building.model import Model
from mlx_md.system.makeup import net_charge

pdbfixer = pytest.importorskip("pdbfixer", reason="needs PDBFixer")

AMBER = ["amber14/protein.ff14SB.xml", "amber14/tip3p.xml"]
OPTIONS = f"--forcefield {' '.join(AMBER)}"
LOADED_ONCE = functools.cache(app.ForceField)
END_ATOMS = [["CA", 8], ["C", 8], ["O", 8], ["N", 12]]
SULFATE = [["S", "SO4", 90, [0, 0, 0]], ["O1", "SO4", 90, [1.5, 0, 0]]]


@pytest.fixture(autouse=True)
def _in_a_folder_with_no_network(tmp_path, monkeypatch):
    """PDBFixer swallows any error of a download, so the attempts are counted."""
    attempts = []
    monkeypatch.setattr(pdbfixer.pdbfixer, "urlopen", attempts.append)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *given, **_: attempts.append(given))
    monkeypatch.setattr(app, "ForceField", LOADED_ONCE)
    monkeypatch.setenv("OPENMM_CPU_THREADS", "1")
    monkeypatch.chdir(tmp_path)
    yield
    assert attempts == []


def repaired(text, forcefield=AMBER, **options):
    preparation = mlx_md.Preparation(solvate=False, **options)
    start = mlx_md.read_input(save(text), forcefield=forcefield, preparation=preparation)
    said = "\n".join(f"{heading}: {text}" for heading, text in start.origin.changes)
    return Model(start.system.topology, start.positions), net_charge(start.system), said


def beside(rows, number):
    """The place of a water on this residue's carbonyl."""
    oxygen = position(rows, number, "O")
    return oxygen + 2.3 * (oxygen - position(rows, number, "C"))


def test_a_stripped_peptide_gets_to_constant_pressure_in_two_commands():
    rows = atoms(30, 34, bare=[31, 34])
    waters = [["O", "HOH", 50, beside(rows, 33)], ["O", "HOH", 51, [90, 90, 90]]]
    save(lines(rows + waters))
    line = f"prepare entry.pdb {OPTIONS} --solvate --padding-nm 0.5 --salt-molar 0.3 --cation K"
    said = succeed(f"{line} --hydrogen-mass 1.5 --out a.mlxmd --pdb a.pdb")
    assert header_of(said)["heavy atoms"] == "10 added: GLU A:31, LEU A:34"
    assert header_of(said)["kept"] == "1 HOH"
    assert header_of(said)["removed"].startswith("1 HOH")

    start = mlx_md.read_input("a.mlxmd")
    system, protein = start.system, start.positions[start.select("protein")]
    waters, potassium = (len(start.select(text)) for text in ("water and heavy", "element K"))
    assert net_charge(system) == 0
    assert potassium == pytest.approx(0.3 / 55.4 * waters, abs=1)
    assert np.linalg.det(system.box) == pytest.approx(system.box[0, 0] ** 3 / 2**0.5)
    shifts = np.array(list(itertools.product((-1, 0, 1), repeat=3))[:13]) @ system.box
    assert np.linalg.norm(protein[:, None, None] - protein[:, None] + shifts, axis=3).min() > 1.0
    assert app.PDBFile("a.pdb").topology.getNumAtoms() == system.atoms

    run = "run a.mlxmd --minimize --minimize-iterations 60 --pressure 1 --steps 50 --out run"
    assert "5 protein residues" in header_of(succeed(run))["composition"]
    assert 0.85 < log_of("run")["density_g_ml"][-1] < 1.1
    record = json.loads(Path("run/provenance.json").read_text())["commands"][0]
    assert [each["path"] for each in record["inputs"]] == ["entry.pdb", *AMBER]
    assert (record["hydrogen_mass_amu"], record["force_field"]) == (1.5, ", ".join(AMBER))
    assert "pdbfixer" in record["versions"]
    assert any(change.startswith("heavy atoms") for change in record["changes"])


def test_the_water_has_the_force_fields_sites_and_the_box_suits_the_cutoff():
    rows, state = atoms(33, 34), random.getstate()
    start = mlx_md.read_input(
        save(lines([*rows, ["O", "HOH", 50, beside(rows, 33)]])),
        forcefield=[AMBER[0], "amber14/opc.xml"],
        cutoff=1.0,
        preparation=mlx_md.Preparation(padding=0.3, box_shape="cube", salt_molar=0),
    )
    assert len(start.select("water")) == 4 * len(start.system.site_atoms) > 1000
    assert_allclose(start.system.box, 2.24 * np.eye(3))
    assert random.getstate() == state


def test_new_side_chains_are_of_the_right_hand_and_clear_of_the_rest():
    """Residues 12 to 21 have a threonine and a proline, and PDBFixer mirrors several of them."""
    rows = atoms(12, 21, bare=range(99))
    model = repaired(lines(rows))[0]
    whole = atoms(12, 21)
    assert (model.topology.atomic_numbers > 1).sum() == len(whole) + 1  # and OXT
    for number, own in enumerate(model.atoms, 12):
        for four in ("CA", "N", "C", "CB"), ("CB", "CA", "OG1", "CG2"):
            if set(four) <= own.keys():
                built = 10 * model.positions[[own[name] for name in four]]
                real = np.array([position(whole, number, name) for name in four])
                ratio = np.linalg.det(built[1:] - built[0]) / np.linalg.det(real[1:] - real[0])
                assert 0.7 < ratio < 1.4, (number, four)
        assert_allclose(10 * model.positions[own["CA"]], position(rows, number, "CA"), atol=1e-3)
    heavy = model.keeping(model.topology.atomic_numbers > 1)
    apart = abs(heavy.topology.atom_residues[:, None] - heavy.topology.atom_residues) > 1
    assert np.linalg.norm(heavy.positions[:, None] - heavy.positions, axis=2)[apart].min() > 0.24


@pytest.mark.parametrize(
    ("names", "ph", "charge", "words"),
    [
        ({}, None, 2, "HI[DE] at A:27"),
        ({}, 4, 4, "HIP at A:27\nprotonation: GLH at A:31"),
        ({}, 11, -1, "LYN at A:29, A:30, A:32"),
        ({27: "HSP", 29: "LYN", 31: "GLH"}, 7, 3, "HIP at A:27\n.*LYN at A:29\n.*GLH at A:31"),
    ],
)
def test_protonation_follows_names_and_then_the_ph(names, ph, charge, words):
    rows = atoms(26, 33)
    for number, name in names.items():
        rows = renamed(rows, number, name)
    _, found, said = repaired(lines(rows), ph=ph)
    assert found == charge
    assert re.search(words, said)


def test_a_files_hydrogens_count_unless_a_ph_is_given():
    text = lines([row for row in atoms(28, 31, hydrogens=True) if row[::2] != ["HZ3", 29]])
    assert [repaired(text, ph=ph)[1] for ph in (None, 7)] == [0, 1]


def test_a_metal_takes_a_hydrogens_place():
    rows = atoms(26, 28)
    ring = np.mean([position(rows, 27, n) for n in ("CG", "ND1", "CD2", "CE1", "NE2")], axis=0)
    for nitrogen, state in ("ND1", "HIE"), ("NE2", "HID"):
        zinc = ["ZN", "ZN", 60, ring + 2.75 * (position(rows, 27, nitrogen) - ring)]
        _, charge, said = repaired(lines([*rows, zinc]))
        assert (charge, f"{state} at A:27" in said) == (2, True)


@pytest.mark.parametrize(("name", "charge"), [("FE", 3), ("FE2", 2)])
def test_an_ions_name_gives_its_charge(name, charge):
    assert repaired(lines([*atoms(10, 11), ["FE", name, 60, [0, 0, 0]]]))[1] == charge


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([*atoms(10, 11), ["UNK", "UNX", 60, [0, 0, 0]]], "UNX A:60 are of no known element"),
        ([row for row in atoms(8, 11) if row[0] == "CA"], "too few atoms of ALA A:8, VAL A:9"),
        ([*atoms(10, 11), ["CX", "GLY", 11, [0, 0, 0]]], "no parameters for GLY A:11"),
    ],
)
def test_atoms_that_cannot_be_placed_are_named(rows, cause):
    with pytest.raises(ValueError, match=cause):
        repaired(lines(rows))


def test_caps_insertion_codes_and_jumps_in_the_numbering_make_no_gap():
    rows = [row for row in atoms(8, 12) if 8 < row[2] < 12 or row[::2] in END_ATOMS]
    text = lines(renamed(renamed(rows, 8, "ACE", CA="CH3"), 12, "NH2"))
    model, charge, _ = repaired(text.replace("A   9 ", "A   8A").replace("A  12 ", "A  20 "))
    assert (charge, model.labels([0, 1, 4])) == (0, "ACE A:8, VAL A:8A, NH2 A:20")


def test_caps_get_the_atoms_of_charmms_patches():
    """Applying CHARMM36 takes many seconds, so its file is only searched."""
    model = repaired(lines(atoms(8, 9) + atoms(13, 14)), gaps="cap")[0]
    assert as_patches(model, [], print) is model
    joined, text = as_patches(model, ["ACE"], print), (DATA / "charmm36.xml").read_text()
    assert joined.labels(range(len(joined.atoms))) == "ALA A:8, VAL A:9, THR A:13, ARG A:14"
    for residue, before, patch in (1, 1, "CT3"), (2, 4, "ACE"):
        atoms_added = re.search(f'<Patch name="{patch}">.*?</Patch>', text, re.S)[0]
        names = set(re.findall('<AddAtom [^>]*name="(.*?)"', atoms_added))
        assert set(joined.atoms[residue]) == set(model.atoms[before]) | names


def test_a_peptide_whose_ends_meet_is_cyclic():
    """A flat ring of six glycines, which is all that its bonds need."""
    angles = np.arange(18) * np.pi / 9
    ring = 4.1 * np.column_stack([np.cos(angles), np.sin(angles), 0.05 * (-1) ** np.arange(18)])
    rows = [[("N", "CA", "C")[n % 3], "GLY", n // 3 + 1, xyz] for n, xyz in enumerate(ring)]
    model, charge, _ = repaired(lines(rows))
    assert (model.topology.atoms, len(model.links), charge) == (42, 6, 0)


def test_a_disulfide_joins_two_chains():
    rows = renamed(atoms(14, 16), 15, "CYS", OG="SG")
    sulfur, carbon = position(rows, 15, "SG"), position(rows, 15, "CA")
    out = (sulfur - carbon) / np.linalg.norm(sulfur - carbon)
    axis = np.cross(out, [0, 0, 1]) / np.linalg.norm(np.cross(out, [0, 0, 1]))
    middle = sulfur + 1.02 * out  # of a half turn, which gives the other chain
    other = [[*row[:3], middle - (r := row[3] - middle) + 2 * axis * (r @ axis)] for row in rows]
    model, _, said = repaired(lines(rows) + lines(other, "B"))
    assert "CYS A:15 to CYS B:15" in said
    assert "HG" not in model.atoms[1]


@pytest.mark.parametrize("ter", ["", "TER\n"])
def test_a_gap_is_refused_or_dealt_with_as_asked(ter):
    stray = [] if ter else [["OXT", "PHE", 10, position(atoms(11, 11), 11, "N")]]
    text = sequence(atoms(7, 17)) + lines(atoms(8, 10) + stray) + ter + lines(atoms(13, 15))
    with pytest.raises(ValueError, match=r"missing between PHE A:10 and THR A:13.*--gaps"):
        repaired(text)
    for way, between in {"cap": "NME ACE", "break": ""}.items():
        model, _, said = repaired(text, gaps=way)
        assert model.topology.residue_names[3:-3].tolist() == between.split()
        assert len(model.topology.chain_ids) == 2
        assert "1 before ALA A:8, 2 after SER A:15" in said
        bonds = model.topology.bonds
        assert np.linalg.norm(np.diff(model.positions[bonds], axis=1), axis=2).max() < 0.2


@pytest.mark.parametrize("missing", [[5], [15], [18, 19, 20]])
def test_caps_are_trans(missing):
    """PDBFixer makes one or both cis at each of these gaps."""
    rows = [row for row in atoms(missing[0] - 3, missing[-1] + 3) if row[2] not in missing]
    model = repaired(lines(rows), gaps="cap")[0]
    last, amide, acetyl, first = model.atoms[2:6]
    # Across a peptide bond, these carbons are 0.38 nm apart if it is trans, and 0.29 if cis.
    assert model.distance(last["CA"], amide["C"]) > 0.36
    assert model.distance(acetyl["CH3"], first["CA"]) > 0.36


def test_chains_end_where_their_atoms_say_whatever_the_ter_records():
    rows = atoms(33, 35)  # the last has OXT
    apart = [[name, residue, n + 3, xyz + 15] for name, residue, n, xyz in rows]
    text = lines(rows[:4]) + "TER\n" + lines(rows[4:] + apart)
    assert repaired(text)[0].topology.residue_chains.tolist() == [0, 0, 0, 1, 1, 1]


def test_a_ligand_and_a_modified_residue_are_named_with_the_ways_on():
    text = lines(renamed(atoms(11, 13), 12, "MSE", SD="SE") + SULFATE)
    cause = 'MSE A:12, SO4 A:90.*--replace-nonstandard turns MSE into MET.*--remove "resname SO4"'
    with pytest.raises(ValueError, match=cause):
        repaired(text)
    model, _, said = repaired(text, remove="resname SO4", replace_nonstandard=True)
    assert model.topology.residue_names.tolist() == ["GLY", "MET", "THR"]
    assert "removed: 1 SO4" in said
    assert "MSE A:12 by MET" in said


def hydrogens_last(rows):
    return sorted(rows, key=lambda row: row[0][0] == "H")


def as_rdkit_adds_hydrogens(rows):
    return [["H", "UNL", 1, row[3]] if row[0][0] == "H" else row for row in hydrogens_last(rows)]


def in_any_order(rows):
    """The first two atoms of each residue still come first, in the order of the chain."""
    rest = [row for row in rows if row[0] not in ("N", "CA")]
    return [row for row in rows if row[0] in ("N", "CA")] + random.Random(1).sample(rest, len(rest))


def side_chains_last(rows):
    return sorted(rows, key=lambda row: row[0] not in BACKBONE)


@pytest.mark.parametrize(
    "reordered", [hydrogens_last, as_rdkit_adds_hydrogens, side_chains_last, in_any_order]
)
def test_atoms_that_stand_apart_join_their_residues(reordered):
    """The lysine is neutral, which only its hydrogens tell."""
    rows = [row for row in atoms(28, 31, hydrogens=True) if row[::2] != ["HZ3", 29]]
    model, charge, said = repaired(lines(reordered(rows)))
    assert (model.labels(range(len(model.atoms))), charge) == (
        "LEU A:28, LYS A:29, LYS A:30, GLU A:31",
        0,
    )
    assert said.endswith("LYN at A:29")
    assert "1 added: GLU A:31" in said  # its OXT
    for name, _, number, xyz in atoms(28, 31):
        assert_allclose(10 * model.positions[model.atoms[number - 28][name]], xyz, atol=1e-3)


def test_hydrogens_apart_are_named_as_the_cause_where_nothing_is_completed():
    with pytest.raises(ValueError, match="Hydrogens stand apart"):
        mlx_md.read_input(save(lines(hydrogens_last(atoms(1, 35, True)))), forcefield=AMBER)


def test_conformations_without_a_mark_are_not_simulated_twice():
    rows = atoms(8, 10)
    twice = [[*row[:3], row[3] + 0.3] for row in rows if row[::2] == ["CG1", 9]]
    near = beside(rows, 10)
    waters = [["O", "HOH", 50, near], ["O", "HOH", 51, near + 0.4], ["O", "DOD", 52, near + 2]]
    model, _, said = repaired(lines(sorted(rows + twice, key=lambda row: row[2]) + waters))
    assert model.labels(range(len(model.atoms))).endswith("PHE A:10, HOH A:50, HOH A:52")
    assert_allclose(
        10 * model.positions[model.atoms[1]["CG1"]], position(rows, 9, "CG1"), atol=1e-3
    )
    assert "listed twice in VAL A:9\nremoved: 1 HOH" in said

    text = lines(rows) + lines([[*row[:3], row[3] + 0.3] for row in rows], "B")
    with pytest.raises(ValueError, match=r"on top of others.*ALA B:8 on ALA A:8"):
        repaired(text)


def nucleotide(template, name):
    found = app.PDBFile(str(Path(pdbfixer.__file__).parent / f"templates/{template}.pdb"))
    places = 10 * found.getPositions(asNumpy=True)._value
    return [[atom.name, name, 1, places[atom.index]] for atom in found.topology.atoms()]


@pytest.mark.parametrize(
    ("template", "name"), [("DA", "ADE"), ("DG", "G"), ("DT", "T"), ("A", "ADE"), ("C", "RC5")]
)
def test_a_sugar_tells_dna_from_rna_and_the_way_past_a_5_prime_phosphate_works(template, name):
    text, forcefield = lines(nucleotide(template, name)), ["amber99sb.xml"]
    with pytest.raises(ValueError, match="phosphate at a 5' end") as refused:
        repaired(text, forcefield)
    selection = re.search('--remove "(.*?)"', str(refused.value))[1]
    model = repaired(text, forcefield, remove=selection)[0]
    assert model.topology.residue_names.tolist() == [template]
    assert ("O2'" in model.atoms[0]) == (template[0] != "D")


def test_ligands_that_look_like_nucleotides_make_no_gap_and_are_all_named():
    ligands = [
        [own, name, number, xyz + 20 * number]
        for number, name in enumerate(("AMP", "GMP"), 1)
        for own, _, _, xyz in [*nucleotide(name[0], name), ["H8", name, 1, np.full(3, 9)]]
    ]
    with pytest.raises(ValueError, match=r'pdb: [^.]* AMP A:1, GMP A:2.*"resname AMP GMP"'):
        repaired(lines(atoms(8, 9) + ligands))


ETHYNE = """<ForceField>
<AtomTypes><Type name="c" class="c" element="C" mass="12"/>
<Type name="h" class="h" element="H" mass="1"/></AtomTypes>
<Residues><Residue name="ETY">
<Atom name="H1" type="h" charge="0.2"/><Atom name="C1" type="c" charge="-0.2"/>
<Atom name="C2" type="c" charge="-0.2"/><Atom name="H2" type="h" charge="0.2"/>
<Bond from="0" to="1"/><Bond from="1" to="2"/><Bond from="2" to="3"/></Residue></Residues>
<HarmonicBondForce><Bond type1="c" type2="c" length="0.12" k="9e5"/>
<Bond type1="c" type2="h" length="0.11" k="3e5"/></HarmonicBondForce>
<NonbondedForce coulomb14scale="0.8333333333333334" lj14scale="0.5">
<UseAttributeFromResidue name="charge"/><Atom type="c" sigma="0.3" epsilon="0.1"/>
<Atom type="h" sigma="0.2" epsilon="0.1"/></NonbondedForce></ForceField>"""


def test_a_ligand_is_kept_as_it_is_once_it_has_parameters():
    """It has the names that converters give: UNK, and each atom its element."""
    Path("ethyne.xml").write_text(ETHYNE)
    text = lines(atoms(11, 13, bare=[12]))
    for serial, name in enumerate("HCCH", 2):
        text += lines([[name, "UNK", 90, [1.15 * serial, 0, 0]]]).replace("  1 ", f"  {serial} ", 1)
    text += "CONECT    3    2    4\nCONECT    4    5\n"
    with pytest.raises(ValueError, match=r'for UNK A:90.*--remove "resname UNK"'):
        repaired(text)
    model, _, said = repaired(text, [*AMBER, "ethyne.xml"])
    assert (model.topology.residue_names[-1], "chains: GLY A:11 to THR A:13\n" in said) == (
        "UNK",
        True,
    )
    assert_allclose(model.positions[-4:, 0], 0.115 * np.arange(2, 6))


def test_mmcif_gives_the_same_as_pdb_and_both_say_what_is_passed_over():
    rows = atoms(8, 10) + atoms(12, 14)
    moved = [[*row[:3], row[3] + 0.4] for row in rows if row[::2] == ["CB", 8]]
    model = lines(rows[:3], location="A") + lines(rows[3:]).replace(" CB  ALA", " CB AALA")
    model += lines([["O", "HOH", 50, [0, 0, 0]]])  # which the archive gives a label of its own
    model = model.replace(
        "ATOM      1  N   VAL", lines(moved, location="B") + "ATOM      1  N   VAL"
    )
    pdb = sequence(atoms(8, 15)) + f"MODEL 1\n{model}ENDMDL\nMODEL 2\n{model}ENDMDL\n"

    headings = "label_atom_id label_alt_id label_comp_id auth_seq_id label_asym_id auth_asym_id"
    headings += " label_entity_id type_symbol Cartn_x Cartn_y Cartn_z pdbx_PDB_model_num"
    cif = "data_x\nloop_\n" + "".join(
        f"_entity_poly_seq.{h}\n" for h in ("entity_id", "num", "mon_id")
    )
    cif += "".join(f"1 {n} {name}\n" for n, name in enumerate(sequence(atoms(8, 15)).split()[4:]))
    cif += "loop_\n" + "".join(f"_atom_site.{heading}\n" for heading in headings.split())
    for number, line in itertools.product((1, 2), model.splitlines()):
        chain = "C A 2" if line[17:20] == "HOH" else "B A 1"
        fields = line[12:16], line[16].strip() or ".", line[17:20], line[22:26], chain, line[77]
        cif += f"{' '.join(fields)} {line[30:54]} {number}\n"
    Path("entry.cif").write_text(cif)

    expected, _, said = repaired(pdb, gaps="cap")
    assert "1 after ARG A:14" in said
    assert (
        "model: the first of 2\nlocations: the first, in each residue that has several (1)" in said
    )
    preparation = mlx_md.Preparation(solvate=False, gaps="cap")
    start = mlx_md.read_input("entry.cif", forcefield=AMBER, preparation=preparation)
    assert "\n".join(map(": ".join, start.origin.changes)) == said
    assert start.system.topology.atom_names.tolist() == expected.topology.atom_names.tolist()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"prepare entry.pdb {OPTIONS}", "no hydrogens: 'mlx-md prepare --solvate'"),
        (f"prepare entry.pdb {OPTIONS} --ph 5", "--ph needs --solvate or --repair"),
        (f"prepare entry.pdb {OPTIONS} --repair --padding-nm 1", "--padding-nm needs --solvate"),
        (f"prepare entry.pdb {OPTIONS} --repair", "too little solvent"),
        (f"prepare entry.pdb {OPTIONS} --solvate --padding-nm 10", "from 0.3 to 6 nm"),
        (f"prepare entry.pdb {OPTIONS} --solvate --ph nan", "from 0 to 14"),
        (f"prepare entry.pdb {OPTIONS} --solvate --implicit OBC2", "no use for an implicit"),
        (f"prepare entry.pdb {OPTIONS} --solvate --box-nm 2 2 2 --padding-nm 1", "not both"),
        (f"prepare entry.pdb {OPTIONS} --solvate --box-nm 1 1 1 --cutoff-nm 0.4", "own images"),
        (f"prepare entry.pdb {OPTIONS} --solvate --remove all", "nothing to complete"),
        (f"prepare entry.pdb entry.pdb {OPTIONS} --solvate", "given alone"),
        (f"prepare entry.pdb --forcefield {AMBER[0]} --solvate", "add a water model"),
        (f"prepare {DATA / 'tip3p.pdb'} {OPTIONS} --solvate", "but water and ions"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_mistake_is_refused(line, cause):
    save(lines(atoms(32, 35)))
    assert cause in refusal(f"{line} --out a.mlxmd")
    assert not Path("a.mlxmd").exists()


def test_a_protein_in_an_empty_box_runs_only_if_asked():
    save(lines(atoms(33, 35)))
    succeed(f"prepare entry.pdb {OPTIONS} --repair --allow-vacuum --out a.mlxmd --pdb whole.pdb")
    run = f"run whole.pdb {OPTIONS} --steps 0"
    assert "--allow-vacuum" in refusal(f"{run} --out a")
    assert not Path("a").exists()
    succeed(f"{run} --out a --allow-vacuum")
    succeed(f"run whole.pdb a {OPTIONS} --steps 0 --out b")  # which an earlier command has accepted
    succeed("run a.mlxmd --steps 0 --out c")
