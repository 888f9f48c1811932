"""The prepared system and the archive under it."""

import dataclasses
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import input_samples as samples
from input_samples import POSITIONS, VELOCITIES, save
from mlx_md.engine.checks.sample_molecule import sample_system
from mlx_md.files import Input, prepared, read_input, write_prepared
from mlx_md.files.archive import read_archive, write_archive
from mlx_md.files.writing import whole_file
from mlx_md.system import TabulatedLennardJones

# Users keep these files. If this test fails, the format has changed: see files/prepared.py.
VERSION_1 = {
    "System": (
        "masses box nonbonded constraint_pairs constraint_lengths molecules "
        "remove_center_of_mass_motion topology bonds angles torsions rb_torsions impropers cmaps "
        "pairs_14 offset_sites frame_sites"
    ),
    "Topology": (
        "atom_names atomic_numbers atom_residues residue_names residue_ids "
        "residue_insertion_codes residue_chains chain_ids bonds"
    ),
    "Nonbonded": (
        "charges lennard_jones exclusions cutoff switch ewald_tolerance alpha grid dispersion"
    ),
    "MixedLennardJones": "sigma epsilon",
    "TabulatedLennardJones": "types c12 c6",
    "Bonds": "atoms length k",
    "Angles": "atoms angle k",
    "PeriodicTorsions": "atoms periodicity phase k",
    "RyckaertBellemansTorsions": "atoms coefficients",
    "Impropers": "atoms angle k wraps",
    "Cmaps": "atoms map energies",
    "Pairs": "atoms charge_product c12 c6",
    "OffsetSites": "atoms weights",
    "FrameSites": "atoms weights position",
}


def test_the_fields_of_version_1_remain_and_later_ones_have_defaults():
    for name, old in VERSION_1.items():
        fields = {field.name: field for field in dataclasses.fields(prepared.CLASSES[name])}
        assert set(old.split()) <= set(fields)
        for later in (fields[key] for key in fields if key not in old.split()):
            assert later.default is not later.default_factory  # not both missing


def assert_same(a, b):
    assert type(a) is type(b) or isinstance(a, np.generic)
    if dataclasses.is_dataclass(a):
        for field in dataclasses.fields(a):
            assert_same(getattr(a, field.name), getattr(b, field.name))
    elif isinstance(a, tuple):
        for x, y in zip(a, b, strict=True):
            assert_same(x, y)
    else:
        assert_array_equal(a, b, strict=True)


@pytest.fixture
def water(tmp_path):
    frame = save(tmp_path, "water.gro", samples.gro(POSITIONS, VELOCITIES))
    return read_input(save(tmp_path, "water.top", samples.TOP), frame, switch=0.8)


@pytest.fixture
def path(tmp_path, water):
    write_prepared(tmp_path / "water system", water)
    return tmp_path / "water system"


def test_round_trip(path, water):
    assert_same(dataclasses.replace(water, openmm_system=None), read_input(path))


def test_round_trip_of_every_kind_of_term(tmp_path):
    system = sample_system()[0]
    table = TabulatedLennardJones(np.arange(system.atoms) % 2, np.eye(2), np.ones((2, 2)))
    nonbonded = dataclasses.replace(
        system.nonbonded, lennard_jones=table, alpha=3.1, grid=(8, 9, 10)
    )
    original = Input(dataclasses.replace(system, nonbonded=nonbonded), np.ones((system.atoms, 3)))
    write_prepared(tmp_path / "all", original)
    assert_same(original, prepared.read_prepared(tmp_path / "all"))


def test_a_force_of_the_users_own_class_is_refused(water, tmp_path):
    trap = dataclasses.make_dataclass("Trap", [], frozen=True)()
    system = dataclasses.replace(water.system, forces=[trap])
    assert system.forces == (trap,)
    with pytest.raises(ValueError, match=r"system\.forces\.0, a Trap"):
        write_prepared(tmp_path / "trapped", Input(system, water.positions))
    assert not (tmp_path / "trapped").exists()


def test_numpy_alone_reads_it(path):
    with np.load(path, allow_pickle=False) as file:
        header = json.loads(file["header.json"])
        assert (header["format"], header["version"]) == ("mlx-md prepared system", 2)
        assert_array_equal(file[header["content"]["velocities"]["array"]], VELOCITIES)


def test_options(path, tmp_path):
    frame = save(tmp_path, "later.gro", samples.gro(POSITIONS + 1, box=(3, 3, 3)))
    loaded = read_input(path, frame, cutoff=0.9, ewald_tolerance=1e-4)
    assert loaded.velocities is None
    assert loaded.positions == pytest.approx(POSITIONS + 1)
    assert_array_equal(loaded.system.box, 3 * np.eye(3))
    assert loaded.system.nonbonded.ewald_tolerance == 1e-4
    for options in ({"cutoff": 1.0}, {"switch": 0.7}, {"constraints": "none"}):
        with pytest.raises(ValueError, match=f"water system.*{next(iter(options))}"):
            read_input(path, **options)


def test_damage_is_refused_or_harmless(path, tmp_path):
    whole, original = path.read_bytes(), read_input(path)
    for place in range(4, len(whole), 211):
        flipped = bytearray(whole)
        flipped[place] ^= 0x10
        with pytest.raises(ValueError, match=r"bad.*damaged"):
            read_input(save(tmp_path, "bad", whole[:place]))
        try:
            loaded = read_input(save(tmp_path, "bad", bytes(flipped)))
        except ValueError as error:
            assert "damaged" in str(error)  # noqa: PT017
        else:  # ZIP has fields that nothing reads, such as dates
            assert_same(original, loaded)


def test_an_edited_member_is_refused(path, tmp_path):
    buffer = io.BytesIO()
    np.save(buffer, POSITIONS + 1)
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "edited", "w") as new:
        for name in old.namelist():
            new.writestr(name, buffer.getvalue() if name == "positions.npy" else old.read(name))
    with pytest.raises(ValueError, match=r"edited.*positions.npy does not match its checksum"):
        read_input(tmp_path / "edited")


@pytest.mark.parametrize(
    ("kind", "version", "cause"),
    [
        ("prepared system", 3, "version 3.*upgrade"),
        ("picture", 1, "not an mlx-md prepared system.*picture"),
        ("checkpoint", 1, "cannot be read as a checkpoint"),
        ("prepared system", 1, "unknown class 'Path'"),
    ],
)
def test_other_archives_are_refused(tmp_path, kind, version, cause):
    write_archive(tmp_path / "odd", kind, version, {"system": {"class": "Path", "fields": {}}}, {})
    with pytest.raises(ValueError, match=f"odd.*{cause}"):
        read_input(tmp_path / "odd")


def test_writing_is_atomic_and_spares_what_exists(path, water, tmp_path):
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ValueError, match="water system: exists"):
        write_prepared(path, water)
    with pytest.raises(ValueError, match="cannot be written"):
        write_prepared(tmp_path / "absent" / "system", water)
    for target, replace in ((tmp_path / "new", False), (path, True)):
        with pytest.raises(ValueError, match="pickle"):
            write_archive(target, "test", 1, {}, {"a": np.array([None])}, replace=replace)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before

    with pytest.raises(ValueError, match="exists"), whole_file(tmp_path / "raced"):
        save(tmp_path, "raced", "first")
    assert (tmp_path / "raced").read_text() == "first"
    write_archive(path, "test", 1, {"step": 2**40}, {"a": np.arange(3)}, replace=True)
    assert read_archive(path, "test", 1).content == {"step": 2**40}


def test_a_run_from_a_prepared_system_never_imports_openmm(path, tmp_path):
    script = """
import sys
from mlx_md import files, selection
loaded = files.read_input(sys.argv[1])
system, positions = loaded.system, loaded.positions
kept = selection.select(system.topology, "water and not hydrogen")
files.write_pdb("topology.pdb", system.topology.subset(kept), positions[kept], system.box)
for name in ("a.xtc", "a.dcd"):
    with files.TrajectoryWriter(name, system.atoms, interval=1, selection=kept) as writer:
        writer.write(0, 0.0, positions, system.box)
files.LogWriter("log.csv").close()
files.write_state(".", positions, loaded.velocities, system.box)
files.read_input(sys.argv[1], ".")
assert not {"openmm", "matplotlib"} & set(sys.modules)
sys.modules["openmm"] = None
files.read_input("water.top", "water.gro")
try:
    files.read_input("topology.pdb", forcefield="tip3p.xml")
except ValueError as error:
    print(error)
"""
    command = [sys.executable, "-c", script, str(path)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "topology.pdb: reading it needs OpenMM" in result.stdout
