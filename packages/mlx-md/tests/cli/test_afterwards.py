"""What is done with a run afterwards: its record, its energies again, and its picture."""

import csv
import gzip
import hashlib
import json
import shutil
from pathlib import Path

import mdtraj
import numpy as np
import pytest
from numpy.testing import assert_allclose

import input_samples as samples
import simulations
from argon import write_argon
from command_line import attempt, header_of, log_of, refusal, succeed, write_water
from deposited import CRYSTAL
from mlx_md import files
from mlx_md.files.frames import read_frames
from mlx_md.files.plotting import draw
from mlx_md.replicas import read_exchanges

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(autouse=True)
def _in_a_folder_with_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_argon("argon.mlxmd")


def records(folder):
    return json.loads(Path(folder, "provenance.json").read_text())["commands"]


def test_a_folder_records_every_command_since_the_first_input():
    Path("a b.parm7").write_text(samples.prmtop())
    Path("a.rst7").write_text(samples.amber_restart())
    commands = [
        "prepare 'a b.parm7' a.rst7 --out a.mlxmd",
        "run a.mlxmd --out first --steps 1 --timestep-fs 0.1",
        "resume first --steps 2",
        "run first --out second --steps 1 --replicas 2",
        "resume second --steps 2",
        "run 'a b.parm7' second/replica-001 --out third --steps 1",
    ]
    header = header_of([succeed(line) for line in commands][-1])
    assert [each["command"] for each in records("second")] == [f"mlx-md {c}" for c in commands[:5]]
    assert [each["command"] for each in records("third")] == [f"mlx-md {c}" for c in commands]
    first, *_, resumed, last = records("third")
    checksum = hashlib.sha256(Path("a b.parm7").read_bytes()).hexdigest()
    assert {each["path"]: each["sha256"] for each in first["inputs"]}["a b.parm7"] == checksum
    charge = files.read_input("a.mlxmd").system.nonbonded.charges.sum()
    for record in first, records("second")[3], last:
        assert (record["force_field"], record["hydrogen_mass_amu"]) == ("as in a b.parm7", 1.008)
        assert record["net_charge_e"] == pytest.approx(charge, abs=1e-3)
    assert (resumed["from_step"], resumed["versions"]["numpy"]) == (1, np.__version__)
    assert (header["force field"], header["hydrogen mass"]) == ("as in a b.parm7", "1.008 amu")
    assert str(Path.cwd()) not in Path("third/provenance.json").read_text()


def test_an_older_run_keeps_its_columns_and_a_damaged_record_stops_nothing():
    shutil.copytree(STORED / "finished-v1", "old")
    columns = list(log_of("old"))
    succeed("resume old --steps 50")
    assert (list(log_of("old")), len(records("old"))) == (columns, 1)
    Path("old/provenance.json").write_text("my notes")
    result = attempt("resume old --steps 60")
    assert (result.status, "warning: old/provenance.json" in result.err) == (0, True)
    assert Path("old/provenance.json").read_text() == "my notes"


def table(path):
    with open(path) as stream:
        rows = list(csv.DictReader(stream))
    return {name: np.array([float(row[name] or "nan") for row in rows]) for name in rows[0]}


@pytest.mark.parametrize("kind", ["trr", "dcd"])
def test_a_rerun_repeats_the_energies_of_the_log(kind):
    options = "--pressure 1500 --barostat-every 1 --flexible-cell --log-energy-terms --steps 15"
    output = f"--report-every 5 --frame-every 5 --trajectory-format {kind}"
    succeed(f"run argon.mlxmd --out a {options} {output}")
    succeed(f"rerun argon.mlxmd --trajectory a/trajectory.{kind} --out again.csv")
    again, log = table("again.csv"), log_of("a")
    assert again.pop("frame").tolist() == [0, 1, 2]
    assert {"time_ps", "potential_kj_mol", "lennard_jones_kj_mol", "volume_nm3"} <= again.keys()
    for name, column in again.items():
        assert_allclose(column, log[name], atol=1e-3, err_msg=name)


@pytest.mark.filterwarnings("ignore:.*netCDF4")
def test_a_rerun_joins_molecules_that_another_program_has_cut():
    write_water("water.mlxmd")
    succeed("run water.mlxmd --out a --steps 2 --trajectory-format dcd")
    frames = mdtraj.load("a/trajectory.dcd", top="a/topology.pdb")
    frames.xyz %= frames.unitcell_lengths[:, None]
    frames.save("cut.nc")
    succeed("rerun a --trajectory cut.nc --out again.csv")
    again = table("again.csv")
    assert_allclose(again["potential_kj_mol"], log_of("a")["potential_kj_mol"], atol=0.5)
    assert_allclose(again["time_ps"], frames.time)


def test_the_models_of_a_compressed_pdb_file_share_its_one_box():
    atom = "ATOM      1 AR    AR A   1    {:8.3f}   0.000   0.000  1.00  0.00          AR\n"
    models = "".join(f"MODEL     {n:4}\n{atom.format(n)}ENDMDL\n" for n in (1, 2))
    Path("a.pdb.gz").write_bytes(gzip.compress((CRYSTAL + models).encode()))
    first, second = read_frames("a.pdb.gz")
    assert_allclose([first.positions[0, 0], second.positions[0, 0]], [0.1, 0.2])
    assert_allclose(second.box, np.diag([4, 4.5, 5]), atol=1e-6)


def test_a_trr_frame_of_velocities_alone_is_passed_over():
    """GROMACS writes such frames where nstvout is less than nstxout."""
    xdr = pytest.importorskip("MDAnalysis.lib.formats.libmdaxdr", reason="needs MDAnalysis")
    ones = np.ones((2, 3), np.float32)
    with xdr.TRRFile("a.trr", "w") as file:
        for step, positions in enumerate([ones, None, ones]):
            file.write(positions, ones, None, np.eye(3), step, step, 0, 2)
    assert [frame.number for frame in read_frames("a.trr")] == [0, 2]


def test_a_rerun_of_the_wrong_file_leaves_nothing():
    succeed("run argon.mlxmd --out a --steps 2 --save 'index 0 to 20'")
    succeed("run argon.mlxmd --out b --steps 2")
    Path("cut.xtc").write_bytes(Path("b/trajectory.xtc").read_bytes()[:-20])
    causes = {"a/trajectory.xtc": "21 atoms", "a/log.csv": "not a trajectory", "cut.xtc": "cut off"}
    for file, cause in causes.items():
        assert cause in refusal(f"rerun a --trajectory {file} --out again.csv")
    assert not Path("again.csv").exists()


def panels(folder):
    return {axes.get_ylabel().split("\n")[0]: axes for axes in draw(Path(folder)).axes}


def test_a_plot_has_what_the_replicas_have():
    options = "--pressure 1500 --barostat-every 1 --steps 30 --seed 1"
    succeed(f"run argon.mlxmd --out a {options}")
    assert list(panels("a")) == ["Potential energy", "Total energy", "Temperature", "Density"]
    exchange = "--temperatures 200 230 300 --exchange-every 2"
    succeed(f"run argon.mlxmd --out b {options} {exchange} --semi-isotropic --log-pressure")
    drawn = panels("b")
    assert_allclose(drawn["Area"].lines[2].get_ydata(), log_of("b/replica-002")["area_nm2"])
    assert len(drawn["Pressure"].lines) == 3
    heights = [bar.get_height() / 100 for bar in drawn["Exchanges"].patches]
    assert_allclose(heights, read_exchanges("b").acceptance, atol=1e-4)
    assert Path(succeed("plot b").strip()).read_bytes()[1:4] == b"PNG"


def test_the_plotted_rmsd_is_mdtrajs():
    files.write_prepared("peptide.mlxmd", files.Input(*simulations.peptide()))
    succeed("run peptide.mlxmd --out a --steps 60 --frame-every 20 --save protein")
    start = mdtraj.load("a/topology.pdb")
    frames = mdtraj.load("a/trajectory.xtc", top=start)
    expected = mdtraj.rmsd(frames, start, atom_indices=start.topology.select("backbone"))
    assert_allclose(
        panels("a")["Backbone RMSD"].lines[0].get_xydata().T, [frames.time, expected], atol=1e-4
    )
