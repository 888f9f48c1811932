"""Every kernel file is launched, for two atoms and for many, and its GPU source builds."""

import dataclasses

import mlx.core as mx
import numpy as np
import pytest

import gpu_sources
import metal_check
import mlx_md
import mlx_neighbor
from mlx_constraints import Constraints
from mlx_md.engine.checks import decoupling, offsets
from mlx_md.engine.checks.chain import compare as compare_chain
from mlx_md.engine.checks.molecule import compare_forms
from mlx_md.engine.checks.restraints import compare as compare_restraints
from mlx_md.forces.bias import description as bias
from mlx_md.forces.bonded.forms import FORMS
from mlx_md.forces.expression import checks as expression_checks
from mlx_md.forces.nonbonded import ewald
from mlx_md.forces.restraints.links import DihedralForce
from mlx_md.forces.virtual_sites.sites import Sites
from mlx_md.system import MixedLennardJones, Nonbonded
from mlx_md.terms import Bonds, OffsetSites
from mlx_neighbor._check_general import SOFT as GENERAL
from mlx_pme import PME

SIMTS = gpu_sources.launchers()

PROBLEMS = {"metal": gpu_sources.metal_problems, "cuda": gpu_sources.cuda_problems}
# By spline order: the longest axes that the fused convolution takes, and DHFR's mesh.
MESHES = {4: (600, 16, 600), 5: (56, 56, 56), 6: (16, 600, 32)}


@pytest.fixture(params=PROBLEMS)
def gpu(request):
    if request.param == "metal" and not metal_check.CLANG:
        pytest.skip(f"the Metal check {metal_check.NEEDS_CLANG}")
    if request.param == "cuda" and not gpu_sources.NVRTC:
        pytest.skip(f"the CUDA check {gpu_sources.NEEDS_NVRTC}")
    return request.param


def dimers(side):
    """side^3 bonded pairs of atoms on a lattice."""
    count, edge = side**3, max(0.4 * side, 2.0)
    pairs = np.arange(2 * count).reshape(-1, 2)
    centres = 0.4 * np.indices((side,) * 3).reshape(3, -1, 1).transpose(1, 2, 0)
    ones = np.ones(2 * count)
    system = mlx_md.System(
        masses=14 * ones,
        box=edge * np.eye(3),
        nonbonded=Nonbonded(
            np.tile([0.1, -0.1], count), MixedLennardJones(0.25 * ones, 0.3 * ones), pairs, 0.9
        ),
        constraint_pairs=[],
        constraint_lengths=[],
        molecules=np.arange(count).repeat(2),
        remove_center_of_mass_motion=False,
        bonds=Bonds(pairs, np.full(count, 0.11), np.full(count, 1e5)),
    )
    return system, (centres + np.array([[0, 0, 0], [0.11, 0, 0]])).reshape(-1, 3)


def simulate(system, positions):
    """For the kernels of mlx-md and mlx-neighbor, whose source is the same on every device."""
    barostat = mlx_md.MonteCarloBarostat(every=2)
    restraints = [mlx_md.Restraints([0]), mlx_md.DistanceRestraints([0, 1], upper=0.1)]
    integrator = mlx_md.Langevin(0.001, 300)
    mlx_md.Simulation(
        system, integrator, positions, seed=0, barostat=barostat, restraints=restraints
    ).run(4)

    def noisy(state):
        return state.with_velocities(state.noise() + 0 * state.kinetic_energy())

    mlx_md.Simulation(system, mlx_md.Integrator(noisy, 0.001, 300), positions, seed=0).run(1)
    mlx_md.Simulation(system, integrator, positions).minimize(0, max_iterations=1)
    mlx_neighbor.NeighborList(0.9, exclusions=[(0, 1)]).build(positions, system.box).padded.check()
    builder = mlx_neighbor.ScheduleBuilder(system.atoms, system.box, cutoff=0.9, skin=0.1)
    schedule, rows = builder.build(mx.array(positions), mx.ones(system.atoms), mx.array(system.box))
    schedule.pruned(rows, 0.05)
    GENERAL(schedule, rows, {"second": mx.ones(system.atoms)})
    by_atom = mx.zeros((system.atoms, 4))
    GENERAL(mlx_neighbor.AllPairs(system.atoms), by_atom, {"second": mx.ones(system.atoms)})

    masses = np.r_[system.masses[:-1], 0]
    site = OffsetSites([[system.atoms - 1, *[system.atoms - 2] * 3]], [[0, 0, 0]])
    sites = Sites(dataclasses.replace(system, masses=masses, offset_sites=site), kernels=True)
    rows = mx.zeros((system.atoms, 4))
    sites.spread(*sites.place(rows, rows), rows)
    compare_chain()
    # These need more than two atoms.
    mlx_neighbor._check._compare_search()
    compare_forms(tuple(FORMS))
    ewald.compare()
    offsets.compare(slopes=False)
    decoupling.compare()
    bias.compare()
    compare_restraints(DihedralForce)
    for sample in expression_checks.SAMPLES:
        expression_checks.compare(sample)


def plan_for_a_gpu(gpu, atoms, launches):
    """For mlx-pme and mlx-constraints, which tune their source to the device. Nothing is run."""

    def zeros(kernel, target, count, arguments):
        dtypes = SIMTS[0].kernel.DTYPES
        return [mx.zeros(arguments[p.name], dtypes[p.type]) for p in kernel.source.outputs]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mx, "default_device", lambda: mx.Device(mx.gpu))  # MLX itself is not fooled
        for simt in SIMTS:
            patch.setattr(simt.device, "_GPU", gpu)
            patch.setattr(simt.Kernel, "launch", gpu_sources.recording(simt, launches, zeros))
        rows = mx.zeros((atoms, 4))
        for order, grid in MESHES.items():
            PME(3.0, grid, 0.9, order=order).mesh(rows, mx.eye(3))
        for pme in (
            PME(3.0, MESHES[5], 0.9),
            PME.from_tolerance([1, 1, 1], 0.9),
        ):  # a mesh, and waves
            x = mx.zeros((min(atoms, 500), 3))
            mx.jvp(lambda x: pme.potential(x, x[:, 0], [1, 1, 1], None, [(0, 1)]), [x], [x])  # noqa: B023
        chain = np.arange(atoms - 1)[:, None] + [0, 1]
        for pairs in chain[:1], chain[:100]:
            Constraints(pairs, np.ones(len(pairs)), np.ones(atoms)).solve(rows, rows, rows)


@pytest.mark.parametrize("side", [1, 16], ids=["2 atoms", "8192 atoms"])
def test_every_kernel(gpu, side, launches, monkeypatch):
    for simt in SIMTS:
        # Their self-checks would launch kernels at other sizes, and only in the first test.
        monkeypatch.setattr(simt.Route, "use_kernels", lambda _: True)
    system, positions = dimers(side)
    with mx.stream(mx.cpu):  # a GPU would merge launches, and leave out the CPU's own kernels
        simulate(system, positions)
        plan_for_a_gpu(gpu, system.atoms, launches)
    assert {launch.kernel.path for launch in launches.values()} == gpu_sources.kernel_files().keys()
    assert PROBLEMS[gpu](launches.values()) == []


def test_a_mistake_is_reported(gpu, tmp_path, launches):
    path = tmp_path / "probe.h"
    path.write_text(
        "KERNEL probe(Item i, IN(float) x, OUT(float) out) {\n"
        "#if !ON_HOST\n  nonsense;\n#endif\n  out[i] = x[i];\n}\n"
    )
    with mx.stream(mx.cpu):
        SIMTS[0].Kernel(path).launch("host", 8, {"x": mx.ones(8), "out": (8,)})
    (problem,) = PROBLEMS[gpu]([launches.popitem()[1]])
    assert "probe.h" in problem
    assert "nonsense" in problem
