"""Whole calculations on a few particles, whose answers are integrals."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import quad

import mlx_md
from command_line import attempt, refusal, succeed
from mlx_md import files
from mlx_md.free_energy import read_samples
from mlx_md.system import BOLTZMANN, COULOMB, MixedLennardJones, Nonbonded, Topology
from mlx_md.terms import Angles, Bonds, PeriodicTorsions
from simulations import on_cpu

KT = BOLTZMANN * 300
DYNAMICS = "--timestep-fs 30 --friction 5 --seed 1 --frame-every 0"
CHAIN = f"run chain.mlxmd {DYNAMICS} --dihedral 'name C0' 'name C1' 'name C2' 'name C3'"
PAIR = (
    f"run pair.mlxmd {DYNAMICS} --decouple 'index 1' --boresch 0 1 --boresch-centers 0.35 "
    "--boresch-k 400 1 --lambda-restraints 0.5 1 --lambda-coulomb 1 0 "
    "--lambda-lennard-jones 1 0.3 0"
)


def particles(molecules, nonbonded=None, box=None, **terms):
    count = len(molecules)
    names, one = [f"C{n}" for n in range(count)], np.zeros(count, int)
    residue = *map(np.array, (["MOL"], ["1"], [""], [0], ["A"])), np.empty((0, 2), int)
    topology = Topology(np.array(names), one + 6, one, *residue)
    return mlx_md.System(one + 40, box, nonbonded, [], [], molecules, False, topology, **terms)


@pytest.fixture(autouse=True)
def _in_a_folder_with_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wells = MixedLennardJones([0.3, 0.3], [4, 4])
    nonbonded = Nonbonded([0.1, -0.1], wells, [], math.inf, electrostatics="coulomb")
    pair = files.Input(particles([0, 1], nonbonded), [[0, 0, 0], [0.35, 0, 0]])
    files.write_prepared("pair.mlxmd", pair)
    chain = particles(
        [0] * 4,
        bonds=Bonds([[0, 1], [1, 2], [2, 3]], [0.15] * 3, [1e4] * 3),
        angles=Angles([[0, 1, 2], [1, 2, 3]], [1.57] * 2, [200] * 2),
        torsions=PeriodicTorsions([[0, 1, 2, 3]] * 2, [1, 2], [1, 0], [4, 3]),
    )
    positions = 0.15 * np.array([[0, 1, 0], [0, 0, 0], [1, 0, 0], [1, -1, 0.2]])
    files.write_prepared("chain.mlxmd", files.Input(chain, positions))


def test_a_restrained_pair_has_its_closed_form(tmp_path):
    succeed(
        f"{PAIR} --out pair --steps 1200 --sample-every 4 --exchange-every 40 --report-every 1200"
    )
    found = json.loads(succeed("free-energy pair --json"))

    def weight(r):
        energy = 16 * ((0.3 / r) ** 12 - (0.3 / r) ** 6) - COULOMB * 0.01 / r
        return 4 * math.pi * r * r * math.exp(-(energy + 100 * (r - 0.35) ** 2) / KT)

    expected = -KT * math.log(1.66054 / quad(weight, 0.2, 2)[0])
    assert found["error_kj_mol"] < 0.4
    assert found["delta_g_kj_mol"] == pytest.approx(expected, abs=3.5 * found["error_kj_mol"])
    assert (tmp_path / "pair" / "free-energy.png").read_bytes().startswith(b"\x89PNG")


def test_hills_are_tempered_and_add_up_to_the_bias():
    succeed(f"{CHAIN} --metadynamics --hill-width 20 --replicas 1 --out out --steps 100")
    samples, width = read_samples("out"), math.radians(20)
    x, heights = samples.values[:, 0].T

    def bias(at, count):
        return heights[:count] @ np.exp(
            -0.5 * (np.angle(np.exp(1j * (at - x[:count]))) / width) ** 2
        )

    assert x.min() < -3 < 3 < x.max()
    tempered = [math.exp(-bias(at, n) / (9 * KT)) for n, at in enumerate(x)]
    np.testing.assert_allclose(heights, tempered, rtol=1e-3)
    assert heights.min() < 0.6
    assert len(json.loads(succeed("free-energy out --json"))["profile"]["dihedral_degrees"]) == 72


@pytest.mark.parametrize("count", [2, 3, 4])
def test_an_umbrella_acts_between_centres_of_mass(count):
    random = np.random.default_rng(count)
    x, masses = random.uniform(0, 1, (8, 3)), random.uniform(1, 20, 8)
    groups = np.arange(8).reshape(4, 2)[:count]
    system = replace(particles(range(8), box=[3, 3, 3]), masses=masses)

    def energy(x):
        d = np.diff(
            [np.average(x[group], axis=0, weights=masses[group]) for group in groups], axis=0
        )
        if count == 4:
            axis = d[1] / np.linalg.norm(d[1])
            a, b = np.cross(axis, -d[0]), np.cross(axis, d[2])
            off = np.angle((a @ b + 1j * axis @ np.cross(a, b)) * np.exp(-1.2j))
        else:
            lengths = np.linalg.norm(d, axis=1)
            off = (lengths[0] if count == 2 else np.arccos(-d[0] @ d[1] / lengths.prod())) - 1.2
        return 10 * off**2

    method, images = mlx_md.Umbrella(groups, [1, 1.2], 20), 3 * random.integers(-1, 2, (8, 3))
    simulation = mlx_md.Simulation(
        system, mlx_md.Verlet(0.001), x + images, custom_forces=method.forces
    )
    simulation.parameters.update(method.parameters(1))
    assert simulation.potential_energy() == pytest.approx(energy(x), rel=1e-4)
    moves = 1e-6 * random.normal(size=x.shape)
    work = (energy(x - moves) - energy(x + moves)) / 2
    assert (simulation.forces() * moves).sum() == pytest.approx(work, rel=1e-3)


@pytest.mark.parametrize("route", ["kernels", "plain"], indirect=True)
def test_an_umbrella_takes_no_image_along_an_open_axis(route):
    slab = replace(particles([0, 1], box=[[3, 0, 0], [1, 3, 0], [0, 0, 1]]), open_axes=(2,))
    method, x = mlx_md.Umbrella([[0], [1]], [1, 1.4], 20), [[0, 0, 0], [2.5, 0, 1.2]]
    simulation = mlx_md.Simulation(
        method.prepared(slab), mlx_md.Verlet(0.001), x, custom_forces=method.forces
    )
    assert simulation.route == route
    assert simulation.potential_energy() == pytest.approx(10 * 0.3**2, rel=1e-5)
    np.testing.assert_allclose(simulation.forces()[0], np.r_[-0.5, 0, 1.2] * 6 / 1.3, atol=1e-4)


@on_cpu
@pytest.mark.parametrize("line", [PAIR, f"{CHAIN} --metadynamics --replicas 2"])
def test_a_resumed_run_has_the_same_samples(line, tmp_path):
    options = "--sample-every 2 --report-every 50 --checkpoint-every 25"
    options += " --exchange-every 4" * (line == PAIR)  # which is also the other's default
    succeed(f"{line} {options} --out whole --steps 59")
    succeed(f"{line} {options} --out parts --steps 55")
    with open("parts/samples.csv", "a") as file:
        file.write("52,1.56,0,")  # as a kill leaves it
    assert len(read_samples("parts")) == 26
    succeed("resume parts --steps 59")
    assert len(read_samples("parts")) == 28
    assert len({(tmp_path / name / "samples.csv").read_text() for name in ("whole", "parts")}) == 1


@pytest.mark.parametrize("kind", ["umbrella", "metadynamics"])
def test_stacked_replicas_give_the_same_samples(kind):
    chain, groups, results = mlx_md.read_input("chain.mlxmd"), [[0], [1], [2], [3]], []
    method = (
        mlx_md.Umbrella(groups, [2.8, 3, 3.2])
        if kind == "umbrella"
        else mlx_md.Metadynamics(groups, 300)
    )
    for stacked in False, True:
        arguments = method, chain.system, mlx_md.Langevin(0.01, 300), chain.positions
        sampler = mlx_md.Sampler(*arguments, seed=0, sample_every=2, exchange_every=4)
        sampler._ensemble = mlx_md.Ensemble(sampler.simulations, stacked)
        sampler.run(12)
        assert sampler._ensemble.stacked == stacked
        results.append(sampler.samples.values)
    np.testing.assert_allclose(*results, rtol=1e-3, atol=1e-3)


def test_windows_that_do_not_overlap_give_no_number():
    succeed(f"{CHAIN} --umbrella --windows 3 --umbrella-k 200 --out out --steps 200")
    result = attempt("free-energy out --json")
    assert (result.status, result.out) == (1, "")
    assert "overlap" in result.err


def test_restraints_are_chosen_out_of_line_and_hold_the_pose():
    x = np.random.default_rng(0).uniform(0, 0.4, (12, 3)) + np.repeat([[0], [0.5]], [8, 4], axis=0)
    x[8:11] = x[8] + [[0, 0, 0], [0.1, 0, 0], [0.2, 0, 0]]
    x += np.repeat([[0, 0, 0], [3, -3, 0]], [8, 4], axis=0)  # in another image
    system = particles([0] * 8 + [1] * 4, box=[3, 3, 3])
    simulation = mlx_md.Simulation(system, mlx_md.Verlet(0.001), x)
    boresch = mlx_md.Boresch.from_run(simulation, "index 8 to 11", "index 0 to 7", steps=0)
    assert max(boresch.atoms[:3]) < 8 <= min(boresch.atoms[3:])
    assert 11 in boresch.atoms
    simulation.custom_forces = mlx_md.Decoupling([8], boresch=boresch).forces
    assert simulation.potential_energy() < 1e-5
    moved = replace(boresch, centers=np.add(boresch.centers, 0.1))
    simulation.custom_forces = mlx_md.Decoupling([8], boresch=moved).forces
    assert simulation.potential_energy() == pytest.approx((4000 + 5 * 80) * 0.01 / 2, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--decouple 'index 1' --umbrella", "not both"),
        ("--windows 4 --steps 9", "--windows needs --umbrella"),
        ("--decouple 'index 1' --replicas 3", "a replica for each state"),
        ("--decouple 'index 1' --lambda-coulomb 0 1", "must fall from 1 to 0"),
        ("--decouple 'index 1' --boresch 1 0", "the receptor's first"),
        ("--decouple 'index 1' --boresch-k 1 1", "need a --receptor"),
        ("--decouple 'index 1' --boresch 0 1 --restrain all", "held by other restraints"),
        ("--decouple 'index 1' --integrator rescale", "needs --integrator langevin"),
        ("--decouple 'index 1' --exchange-every 10 --sample-every 3", "a multiple"),
        ("--umbrella --distance 'index 0' 'index 1' --steps 9", "needs a --range"),
        ("--umbrella --distance 'index 0' 'index 1' --range 0 1", "give the length"),
        ("--metadynamics --distance all all --range 0 1 --steps 9", "the same atoms"),
    ],
)
def test_refusals(options, cause, tmp_path):
    assert cause in refusal(f"run pair.mlxmd --out out {options}")
    assert not (tmp_path / "out").exists()
