"""Output, read back by other programs: MDTraj and OpenMM."""

import dataclasses
import struct
import subprocess
import sys

import mdtraj
import numpy as np
import openmm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal
from openmm import app

import input_samples as samples
from input_samples import ATOMS, POSITIONS, VELOCITIES
from mlx_md import files
from mlx_md.files.log import LOG_COLUMNS
from mlx_md.model.topology import Topology

BOX = np.array([[3.0, 0, 0], [1.0, 2.8, 0], [-1.0, 1.3, 2.4]])


def waters(count):
    first = 3 * np.arange(count)[:, None, None]
    plain = Topology.generic(np.arange(count).repeat(3), first + np.array([[0, 1], [0, 2]]))
    return dataclasses.replace(
        plain,
        atom_names=np.tile(["O", "H1", "H2"], count),
        atomic_numbers=np.tile([8, 1, 1], count),
        residue_names=np.full(count, "HOH"),
    )


def test_pdb_past_its_columns(tmp_path):
    topology = waters(33_334)
    positions = np.random.default_rng(0).uniform(-99, 99, (topology.atoms, 3))
    positions[:2] = [[-100, -99.99996, 999.99996], [-9999.9, 9999.9, -99.9999]]
    files.write_pdb(tmp_path / "big.pdb", topology, positions, BOX)
    lines = (tmp_path / "big.pdb").read_text().splitlines()
    assert {len(line) for line in lines if line.startswith("ATOM")} == {80}
    read = mdtraj.load_pdb(tmp_path / "big.pdb", no_boxchk=True)
    assert (read.n_atoms, read.n_residues, read.topology.n_bonds) == (100_002, 33_334, 66_668)
    assert_allclose(read.xyz[0, 2:], positions[2:], atol=7e-5)
    assert_allclose(read.xyz[0, :2], positions[:2], atol=1e-3)
    assert_allclose(read.unitcell_vectors[0], BOX, atol=1e-3)
    positions[0, 0] = -10_001
    with pytest.raises(ValueError, match=r"far.pdb.*too large"):
        files.write_pdb(tmp_path / "far.pdb", topology, positions, BOX)


def test_pdb_of_a_protein_reads_back_in_openmm(tmp_path):
    from cases import DATA

    original = app.PDBFile(str(DATA / "test.pdb"))
    topology = Topology.from_openmm(original.topology).subset(np.arange(700))
    positions = original.getPositions(asNumpy=True)._value[:700]
    files.write_pdb(tmp_path / "a.pdb", topology, positions, BOX)
    read = app.PDBFile(str(tmp_path / "a.pdb"))
    again = Topology.from_openmm(read.topology)
    for field in dataclasses.fields(Topology)[:-1]:
        assert_array_equal(getattr(again, field.name), getattr(topology, field.name))
    assert {frozenset(b) for b in again.bonds} == {frozenset(b) for b in topology.bonds}
    assert_allclose(read.getPositions(asNumpy=True)._value, positions, atol=6e-5)


def test_pdb_with_names_that_do_not_fit(tmp_path):
    topology = dataclasses.replace(
        Topology.generic([0, 0, 1, 2], [[0, 1]]),
        atom_names=np.array(["C12345", "%s\nX", "Å", "M"]),
        atomic_numbers=np.array([6, 17, 11, 0]),
        residue_names=np.array(["LONGNAME", "A", "A"]),
        residue_ids=np.array(["7", "7", "7"]),
        chain_ids=np.array(["PROA"]),
    )
    files.write_pdb(tmp_path / "a.pdb", topology, POSITIONS[:4], BOX)
    read = mdtraj.load_pdb(tmp_path / "a.pdb")
    assert [atom.name for atom in read.topology.atoms] == ["C123", "%s_X", "_", "M"]
    assert [atom.element.atomic_number for atom in read.topology.atoms] == [6, 17, 11, 0]
    assert [residue.name for residue in read.topology.residues] == ["LONG", "A", "A"]
    assert read.topology.n_bonds == 1
    assert_allclose(read.xyz[0], POSITIONS[:4], atol=1e-6)


def frame(n, start=0):
    step = start + 10 * n
    return step, step * 0.002, POSITIONS - n, BOX * (1 + n / 100)


def load(path, atoms=ATOMS):
    return mdtraj.load(
        path, top=mdtraj.Topology.from_openmm(Topology.generic(range(atoms)).to_openmm())
    )


@pytest.mark.parametrize("selection", [None, [0, 4, 80]])
@pytest.mark.parametrize("name", ["a.xtc", "a.dcd"])
def test_each_frame_is_readable_as_soon_as_it_is_written(tmp_path, name, selection):
    kept = selection or list(range(ATOMS))
    with files.TrajectoryWriter(tmp_path / name, ATOMS, interval=10, selection=selection) as writer:
        for n in range(3):
            writer.write(*frame(n))
            read = load(tmp_path / name, len(kept))
            assert read.n_frames == n + 1
            assert_allclose(read.xyz[n], frame(n)[2][kept], atol=5.1e-4)
            assert_allclose(read.unitcell_vectors[n], frame(n)[3], atol=1e-5)


@pytest.mark.parametrize("start", [0, 2**24, 2**31 - 10, 2**32 - 10])
def test_steps_and_times(tmp_path, start):
    for name in ("a.xtc", "a.dcd"):
        with files.TrajectoryWriter(tmp_path / name, ATOMS, interval=10) as writer:
            for n in range(3):
                writer.write(*frame(n, start))
        assert load(tmp_path / name).n_frames == 3
    steps = start + 10 * np.arange(3)
    with mdtraj.open(str(tmp_path / "a.xtc")) as file:
        _, times, stored, _ = file.read()
    assert_array_equal(stored, steps % 2**31)
    assert_array_equal(times, np.float32(steps * 0.002))
    frames, first, interval, delta = struct.unpack_from(
        "<8x3i24xf", (tmp_path / "a.dcd").read_bytes()
    )
    assert_allclose((first + interval * np.arange(frames)) * delta * 0.04888821, times, rtol=2e-7)


def row(n):
    return dict.fromkeys(LOG_COLUMNS, n + 0.5) | {"step": 2**32 + n, "time_ps": (2**32 + n) * 0.002}


def opened(path, **options):
    if path.suffix == ".csv":
        writer = files.LogWriter(path, **options)
        return writer, lambda n: writer.write(row(n))
    writer = files.TrajectoryWriter(path, ATOMS, interval=10, **options)
    return writer, lambda n: writer.write(*frame(n))


@pytest.mark.parametrize("marked", [0, 2])
@pytest.mark.parametrize("suffix", ["xtc", "dcd", "csv"])
def test_a_resumed_file_equals_an_unbroken_one(tmp_path, suffix, marked):
    unbroken, path = tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}"
    writer, add = opened(unbroken)
    with writer:
        for n in range(4):
            add(n)
    writer, add = opened(path)
    with writer:
        for n in range(marked):
            add(n)
        mark = writer.mark()
        add(marked)
    torn = path.read_bytes() + b"half a record"
    path.write_bytes(torn)
    with pytest.raises(ValueError, match="exists"):
        opened(path)
    if marked:
        other = torn[: mark.size - 3] + b"???" + torn[mark.size :]
        for wrong in (other, torn[: mark.size - 1]):
            path.write_bytes(wrong)
            with pytest.raises(ValueError, match=f"b.{suffix}.*replaced"):
                opened(path, resume=mark)
            assert path.read_bytes() == wrong
        path.write_bytes(torn)
    writer, add = opened(path, resume=mark)
    with writer:
        if marked and suffix != "csv":
            assert load(path).n_frames == marked
        for n in range(marked, 4):
            add(n)
    assert path.read_bytes() == unbroken.read_bytes()


def test_a_failed_write_raises_and_leaves_whole_frames(tmp_path):
    script = """
import resource, numpy as np
from mlx_md.files import TrajectoryWriter
positions = np.random.default_rng(0).random((81, 3))
for limit in (40000, 100):  # the trajectory fills up; then even one frame does not fit
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    for suffix in ("xtc", "dcd"):
        with TrajectoryWriter(f"{limit}.{suffix}", 81, interval=1) as writer:
            try:
                for n in range(200):
                    writer.write(n, n, positions, [3, 3, 3])
            except OSError:
                print(n)
"""
    # With -B, as Python would keep bytecode that the limit has cut short.
    result = subprocess.run([sys.executable, "-Bc", script], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stderr
    written = [load(tmp_path / f"40000.{suffix}").n_frames for suffix in ("xtc", "dcd")]
    assert [int(n) for n in result.stdout.split()] == [*written, 0, 0]


def test_bad_frames_are_never_written(tmp_path):
    with files.TrajectoryWriter(tmp_path / "a.xtc", ATOMS, interval=1) as writer:
        for positions, box, cause in [
            (np.where(np.arange(ATOMS)[:, None] == 7, np.nan, POSITIONS), BOX, "atom 7"),
            (POSITIONS + 1e7, BOX, "beyond"),
            (POSITIONS[1:], BOX, "shape"),
            (POSITIONS, BOX.T, "box vector"),
        ]:
            with pytest.raises(ValueError, match=cause):
                writer.write(0, 0, positions, box)
        assert writer.mark().size == 0
    for name, selection in (("a.nc", None), ("b.xtc", [-1]), ("b.xtc", [ATOMS]), ("b.xtc", [])):
        with pytest.raises(ValueError, match=r"\.dcd|indices"):
            files.TrajectoryWriter(tmp_path / name, ATOMS, interval=1, selection=selection)
    assert [path.name for path in tmp_path.iterdir()] == ["a.xtc"]


def test_log_and_plot(tmp_path):
    path = tmp_path / "log.csv"
    with files.LogWriter(path, ["pressure_bar"]) as log:
        with pytest.raises(ValueError, match="no rows"):
            files.plot(tmp_path)
        for n in range(3):
            log.write(row(n) | {"pressure_bar": np.float32(-n), "ns_per_day": None})
        with pytest.raises(ValueError, match="pressure_bar"):
            log.write(row(3))
        assert path.read_text().splitlines()[:2] == [
            "step,time_ps,potential_kj_mol,kinetic_kj_mol,total_kj_mol,temperature_k,volume_nm3,"
            "density_g_ml,ns_per_day,pressure_bar",
            "4294967296,8589934.592,0.5,0.5,0.5,0.5,0.5,0.5,,0",
        ]
    path.write_text(path.read_text() + "4294967299,85")
    assert_array_equal(files.read_log(path)["pressure_bar"], [0, -1, -2])
    pictures = [files.plot(tmp_path), files.plot(tmp_path)]
    assert [picture.name for picture in pictures] == ["plot.png", "plot-2.png"]
    red, _, blue, _ = np.moveaxis(imread(pictures[0]), 2, 0)
    panels = [panel for row in np.split(blue - red > 0.3, 3) for panel in np.split(row, 2, axis=1)]
    assert [panel.sum() > 500 for panel in panels] == [True] * 5 + [False]
    for extra in (["step"], ["a,b"], ["=1+1"]):
        with pytest.raises(ValueError, match="column"):
            files.LogWriter(tmp_path / "other.csv", extra)


def test_state_goes_to_openmm_and_back(tmp_path):
    positions, unreduced = POSITIONS * np.pi + 1000, BOX + [[0], [2], [-1]] * BOX[0]
    files.write_state(tmp_path, positions, VELOCITIES / 3, unreduced, time=0.1 + 0.2, step=2**33)
    system = samples.openmm_system(nonbondedCutoff=0.9)
    system.addForce(openmm.MonteCarloBarostat(1, 300))
    platform = openmm.Platform.getPlatformByName("Reference")
    integrator = openmm.LangevinMiddleIntegrator(300, 1, 0.002)
    simulation = app.Simulation(waters(27).to_openmm(), system, integrator, platform)
    simulation.loadState(str(tmp_path / "state.xml"))
    assert simulation.currentStep == 2**33
    simulation.saveState(str(tmp_path / "theirs.xml"))
    for state in map(files.read_state, (tmp_path, tmp_path / "theirs.xml")):
        assert_array_equal(state.positions, positions)
        assert_array_equal(state.velocities, VELOCITIES / 3)
        assert_array_equal(state.box, BOX)
        assert (state.time, state.step) == (0.1 + 0.2, 2**33)
    with pytest.raises(ValueError, match="exists"):
        files.write_state(tmp_path, positions, None, BOX)
    cut = samples.save(tmp_path, "cut.xml", (tmp_path / "state.xml").read_text()[:-200])
    with pytest.raises(ValueError, match=r"cut\.xml"):
        files.read_state(cut)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 2**32), st.integers(2, 2000))
def test_make_whole(seed, atoms):
    """Branched chains, far longer than the box, in any order and from any images."""
    random = np.random.default_rng(seed)
    parents = np.maximum(np.arange(atoms) - random.integers(1, 3, atoms), 0)
    whole = np.zeros((atoms, 3))
    for atom in range(1, atoms):
        whole[atom] = whole[parents[atom]] + random.uniform(-0.1, 0.3, 3)
    order = random.permutation(atoms)
    bonds = np.argsort(order)[np.c_[np.arange(atoms), parents][1:]]
    bonds = bonds[random.random(atoms - 1) < 0.99]
    broken = whole[order] + random.integers(-1000, 1000, (atoms, 3)) @ BOX
    mended = files.make_whole(broken, BOX, bonds)
    assert_allclose(np.diff(mended[bonds], axis=1), np.diff(whole[order][bonds], axis=1), atol=1e-9)
    images = (mended - broken) @ np.linalg.inv(BOX)
    assert_allclose(images, np.rint(images), atol=1e-9)
    assert_array_equal(mended[0], broken[0])


def test_an_endless_molecule_is_refused():
    ring = np.c_[np.arange(10), np.roll(np.arange(10), 1)]
    with pytest.raises(ValueError, match="its own periodic image"):
        files.make_whole(np.arange(10)[:, None] / 10 * BOX[0], BOX, ring)


def test_writers_convert_quantities(tmp_path):
    angstrom, femtosecond = openmm.unit.angstrom, openmm.unit.femtosecond
    plain = 4.0, POSITIONS, VELOCITIES, BOX
    with_units = (
        4000 * femtosecond,
        10 * POSITIONS * angstrom,
        VELOCITIES / 100 * (angstrom / femtosecond),
        10 * BOX * angstrom,
    )
    time, positions, velocities, box = with_units
    files.write_state(tmp_path / "b.xml", positions, velocities, box, time=time)
    files.write_pdb(tmp_path / "b.pdb", waters(27), positions, box)
    with files.TrajectoryWriter(tmp_path / "b.xtc", ATOMS, interval=1) as writer:
        writer.write(1, time, positions, box)
    state = files.read_state(tmp_path / "b.xml")
    for found, expected in zip((state.time, *dataclasses.astuple(state)[:3]), plain, strict=True):
        assert_allclose(found, expected, atol=1e-12)
    for read in mdtraj.load(tmp_path / "b.pdb"), load(tmp_path / "b.xtc"):
        assert_allclose(read.xyz[0], POSITIONS, atol=6e-4)
        assert_allclose(read.unitcell_vectors[0], BOX, atol=1e-3)
    assert load(tmp_path / "b.xtc").time[0] == pytest.approx(4)
