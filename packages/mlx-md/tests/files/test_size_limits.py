"""A system that is too large is refused before its files are parsed, or its mesh is made."""

import resource
import subprocess
import sys

import mlx.core as mx
import openmm
import pytest

import input_samples as samples
from mlx_md import _simt, files
from mlx_md.files import limits, memory
from mlx_md.files.formats import identify

WRITERS = {
    "pdb": samples.pdb,
    "models": lambda: samples.pdb().replace("END", "ENDMDL") * 3,
    "mmcif": samples.mmcif,
    "gro": samples.gro,
    "prmtop": samples.prmtop,
    "psf": samples.psf,
    "amber restart": samples.amber_restart,
    "crd": samples.charmm_crd,
    "charmm restart": samples.charmm_restart,
    "system": lambda: openmm.XmlSerializer.serialize(samples.openmm_system()),
}


@pytest.mark.parametrize("name", [*WRITERS, "prepared", "state"])
def test_every_format_is_counted_exactly(name, tmp_path, monkeypatch):
    path = tmp_path / "file"
    if name == "prepared":
        pdb = samples.save(tmp_path, "a.pdb", samples.pdb())
        files.write_prepared(path, files.read_input(pdb, forcefield="tip3p.xml"))
    elif name == "state":
        files.write_state(path, samples.POSITIONS, samples.VELOCITIES, [2, 2, 2])
    else:
        samples.save(tmp_path, "file", WRITERS[name]())
    monkeypatch.setattr(limits, "_BLOCK", 500)
    monkeypatch.setattr(limits, "device_memory", lambda: 3000 * samples.ATOMS)
    limits.check_file_size(path, identify(path))
    monkeypatch.setattr(limits, "device_memory", lambda: 3000 * samples.ATOMS - 1)
    with pytest.raises(ValueError, match=r"its 81 atoms would take .* enough for 80 atoms"):
        limits.check_file_size(path, identify(path))


def test_the_message_says_how_much_memory_it_would_take(tmp_path):
    top = samples.save(tmp_path, "a.top", samples.TOP)
    gro = samples.save(tmp_path, "a.gro", samples.gro().replace("   81\n", "12000000\n", 1))
    with pytest.raises(ValueError, match=r"12,000,000 atoms would take about 36 GB.*10,000,000"):
        files.read_input(top, gro)


def test_a_topology_is_counted_before_its_molecules_are_built(tmp_path):
    top = samples.save(tmp_path, "a.top", samples.TOP.replace("SOL 27", "SOL 900000000"))
    with pytest.raises(ValueError, match=r"a.top: its 2,700,000,000 atoms"):
        files.read_input(top, samples.save(tmp_path, "a.gro", samples.gro()))


@pytest.fixture
def on_the_cpu(monkeypatch):
    monkeypatch.setattr(_simt, "backend", lambda: "host")
    monkeypatch.setattr(_simt.host, "threads", lambda: 1)


def test_the_mesh_its_threads_and_replicas_are_counted(on_the_cpu, monkeypatch):
    monkeypatch.setattr(limits, "device_memory", lambda: 10**9)
    limits.check_memory(1000, (200, 200, 200))
    with pytest.raises(ValueError, match=r"of memory.*300 x 200 x 200.*allows 1 GB.*smaller box"):
        limits.check_memory(1000, (300, 200, 200))
    with pytest.raises(ValueError, match=r"100,000 atoms"):
        limits.check_memory(100_000, (200, 200, 200))
    with pytest.raises(ValueError, match=r"2 replicas would take.*fewer replicas"):
        limits.check_memory(1000, (200, 200, 200), replicas=2)
    monkeypatch.setattr(_simt.host, "threads", lambda: 16)
    with pytest.raises(ValueError, match="memory"):
        limits.check_memory(1000, (200, 200, 200))


def test_a_mac_is_limited_by_its_recommended_working_set(monkeypatch):
    info = {"memory_size": 8 * 10**9, "max_recommended_working_set_size": 10**8}
    monkeypatch.setattr(mx, "device_info", lambda: info)
    with pytest.raises(ValueError, match=r"macOS recommends allows 0.1 GB, enough for 33,333"):
        limits.check_size(50_000, "a.pdb")


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")


@on_linux
@pytest.mark.parametrize(
    ("membership", "contents"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": 2**30}),
        ("0::/", {"memory.max": 2**30}),
        ("5:cpu:/x\n4:memory:/job\n0::/", {"memory/job/memory.limit_in_bytes": 2**30}),
        ("4:memory:/hidden/by/docker", {"memory/memory.limit_in_bytes": 2**30}),
    ],
)
def test_a_cgroup_is_a_limit(membership, contents, on_the_cpu, tmp_path, monkeypatch):
    status = "VmSize: 900000 kB\nVmData: 500000 kB\nVmRSS: 1024 kB"
    for name, text in (contents | {"cgroup": membership, "status": status}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert 2**30 - 2**20 <= memory.device_memory() <= 2**30
    with pytest.raises(ValueError, match="cgroup"):
        limits.check_memory(10, (300, 300, 300))


LARGEST_MESH = """
import resource, sys
import numpy as np
import mlx_md
from mlx_md.files.limits import check_memory
from mlx_md.system import MixedLennardJones, Nonbonded

ones, positions = np.ones(2197), 0.4 * np.indices((13, 13, 13)).reshape(3, -1).T
def simulate(grid):
    pairs = Nonbonded(0.1 * ones, MixedLennardJones(0.3 * ones, ones), [], 0.9, alpha=3, grid=grid)
    system = mlx_md.System(
        masses=40 * ones, box=5.2 * np.eye(3), nonbonded=pairs, molecules=np.arange(2197),
        constraint_pairs=[], constraint_lengths=[], remove_center_of_mass_motion=False,
    )
    simulation = mlx_md.Simulation(system, mlx_md.Verlet(0.001), positions)
    simulation.run(1)
    simulation.pressure()

simulate((20, 640, 20))
held = next(line for line in open("/proc/self/status") if line.startswith(sys.argv[2]))
resource.setrlimit(int(sys.argv[1]), (1024 * int(held.split()[1]) + 400_000_000,) * 2)
for size in range(640, 0, -20):
    try:
        check_memory(2197, (20, 640, size))
        break
    except ValueError as error:
        print(error)
simulate((20, 640, size))
"""


@on_linux
@pytest.mark.skipif(_simt.backend() != "host", reason="a GPU's arrays are not in the process")
@pytest.mark.parametrize(
    ("limit", "held", "named"),
    [(resource.RLIMIT_AS, "VmSize", "ulimit -v"), (resource.RLIMIT_DATA, "VmData", "ulimit -d")],
)
def test_the_largest_mesh_that_is_accepted_does_fit(limit, held, named, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    command = [sys.executable, "-c", LARGEST_MESH, str(limit), held]
    done = subprocess.run(command, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert named in done.stdout
