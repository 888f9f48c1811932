"""Scripts that know nothing of mlx-md, under `install` and under the command."""

import multiprocessing
import random
import subprocess
import sys

import numpy as np
import pytest

import mlx_md.openmm
from cases import DATA, app, openmm
from script_cases import chains, plain

SCRIPT = """
import sys
from openmm import *
import beside

system = System()
system.addParticle(1)
platform = Platform.getPlatformByName("CUDA")
for _ in range(2):
    context = Context(system, VerletIntegrator(0.001), platform, {"Precision": "single"})
print(__name__, sys.argv[1:], context.getPlatform().getName(), beside.WORD)
sys.exit(7)
"""


@pytest.fixture
def installed():
    mlx_md.openmm.install()
    yield
    mlx_md.openmm.uninstall()


@pytest.mark.parametrize("as_module", [False, True])
def test_the_command(tmp_path, as_module):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "beside.py").write_text("WORD = 'found'")
    program = ["-m", "script"] if as_module else [str(tmp_path / "script.py")]
    done = subprocess.run(
        [sys.executable, "-m", "mlx_md.openmm", *program, "-h", "-m", "a b"],
        cwd=tmp_path if as_module else tmp_path.parent,
        capture_output=True,
        text=True,
    )
    assert (done.stdout, done.returncode) == ("__main__ ['-h', '-m', 'a b'] MLX found\n", 7)
    (line,) = (line for line in done.stderr.splitlines() if line.startswith("mlx-md"))
    assert all(word in line for word in ("MLX on", "mixed precision", "CUDA"))


@pytest.mark.usefixtures("installed")
def test_a_new_process_has_only_our_platform_too():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        name = "__import__('openmm').Platform.getPlatform('CPU').getName()"
        assert pool.apply(eval, [name]) == "MLX"


@pytest.mark.usefixtures("installed", "plain_route")
def test_classes_that_were_imported_before_are_ours_until_it_is_undone():
    class Own(app.Simulation):
        pass

    system, positions = chains("NoCutoff", 1)
    with pytest.raises(openmm.OpenMMException, match="Cuda"):
        openmm.Platform.getPlatformByName("Cuda")
    simulation = Own(None, system, openmm.VerletIntegrator(0.001))
    assert isinstance(simulation.context, mlx_md.openmm.Context)
    mlx_md.openmm.uninstall()
    simulation.context.setPositions(positions)
    simulation.step(12)
    assert simulation.context.runner.simulation().step == 12
    theirs = Own(None, system, openmm.VerletIntegrator(0.001), openmm.Platform.getPlatform(0))
    assert theirs.context.getPlatform().getName() == "Reference"


@pytest.mark.usefixtures("installed")
def test_a_script_that_goes_through_the_platforms_finds_those_that_it_knows():
    platforms = [*map(openmm.Platform.getPlatform, range(openmm.Platform.getNumPlatforms()))]
    by_speed = sorted(platforms, key=lambda platform: -platform.getSpeed())
    assert [platform.getName() for platform in by_speed] == ["CUDA", "OpenCL", "CPU", "Reference"]
    system = openmm.System()
    system.addParticle(1)
    for platform in platforms:
        context = openmm.Context(
            system, openmm.VerletIntegrator(1), platform, {"Precision": "mixed"}
        )
        assert context.getPlatform().getName() == "MLX"
    with pytest.raises(openmm.OpenMMException):
        openmm.Platform.getPlatform(len(platforms))


@pytest.mark.usefixtures("installed", "plain_route")
@pytest.mark.parametrize("files", [(), ("amber99sb.xml",)])
def test_modeller_places_hydrogens(files):
    pdb = app.PDBFile(str(DATA / "test.pdb"))
    modeller = app.Modeller(pdb.topology, pdb.positions)
    protein = [r for r in pdb.topology.residues() if any(a.name == "CA" for a in r.atoms())]
    modeller.delete([r for r in pdb.topology.residues() if r not in protein[-2:]])
    modeller.delete([atom for atom in modeller.topology.atoms() if atom.element.symbol == "H"])
    heavy = plain(modeller.positions)
    random.seed(0)
    modeller.addHydrogens(app.ForceField(*files) if files else None)
    positions = plain(modeller.positions)
    is_h = np.array([atom.element.symbol == "H" for atom in modeller.topology.atoms()])
    np.testing.assert_allclose(positions[~is_h], heavy, atol=1e-6)
    bonds = np.array([(a.index, b.index) for a, b in modeller.topology.bonds()])
    ends = positions[bonds[is_h[bonds].any(axis=1)]]
    assert np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1) == pytest.approx(0.11, abs=0.015)
    distances = np.linalg.norm(positions[is_h, None] - positions[is_h], axis=2)
    assert np.sort(distances)[:, 1].min() > 0.15
