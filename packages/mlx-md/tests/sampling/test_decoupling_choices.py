"""What a decoupling chooses for its solute, and the simulations that it refuses."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlx_md
from mlx_md import files
from mlx_md.cli import input_options, run_options, sampling_start
from mlx_md.cli.run_settings import make_settings
from mlx_md.sampling.boresch import receptor_of
from mlx_md.system import BOLTZMANN, COULOMB, MixedLennardJones, Nonbonded, Topology

pytestmark = pytest.mark.usefixtures("plain_route")


def carbons(sizes, charges=None, box=None, seed=0):
    """Molecules of so many atoms, each in a cube of 0.5 nm that touches the one before."""
    molecules = np.repeat(np.arange(len(sizes)), sizes)
    ones, nonbonded = np.ones(len(molecules)), None
    if charges is not None:
        wells = MixedLennardJones(0.3 * ones, ones)
        nonbonded = Nonbonded(charges, wells, [], math.inf, electrostatics="coulomb")
    x = np.random.default_rng(seed).uniform(0, 0.5, (len(ones), 3))
    x[:, 0] += 0.5 * molecules
    return mlx_md.System(12 * ones, box, nonbonded, [], [], molecules, False), x


def test_the_charges_of_a_salt_go_in_steps_that_overlap():
    """By Born's formula for ions of 0.2 nm and linear response, which give the work's variance."""
    system, x = carbons([1, 1, 1], [1, -1, 0])
    steps = -np.diff(mlx_md.Decoupling.for_solute(system, x, [0, 1]).coulomb)
    spreads = steps * math.sqrt(2 * (COULOMB / 0.2) / (BOLTZMANN * 300))
    assert 1 < spreads.min() < spreads.max() < 2.5


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 240), st.sampled_from([0, 0.01, 0.1, 1]))
def test_any_solute_has_a_ladder_that_grows_with_it(pairs, charge):
    system, x = carbons([2 * pairs, 1], [charge, -charge] * pairs + [0])
    solute, usual = range(2 * pairs), mlx_md.Decoupling([0])
    method = mlx_md.Decoupling.for_solute(system, x, solute)
    assert (method.lennard_jones == usual.lennard_jones) == (pairs <= 15)
    assert len(method.lennard_jones) > 12 * math.sqrt(pairs / 15)
    assert (method.coulomb == (1, 0)) == (charge == 0)
    assert method.coulomb == usual.coulomb or charge != 0.01
    assert mlx_md.Decoupling.for_solute(system, x, solute, coulomb=(1, 0)).coulomb == (1, 0)


@pytest.mark.parametrize(
    ("sizes", "receptor"),
    [
        ([6, 40, 3], 40),
        ([6, 40, 40], 0),  # a solvent
        ([6, 20, 3], 0),
        ([50, 40, 3], 0),
        ([6, 3, 3, 3, 40], 0),  # which is far away
    ],
)
def test_a_host_is_a_receptor(sizes, receptor):
    assert len(receptor_of(*carbons(sizes), np.arange(sizes[0]))) == receptor


@pytest.mark.parametrize("seed", range(3))
def test_a_counter_ion_is_never_restrained(seed):
    system, x = carbons([12, 2, 1], seed=seed)
    x[14] = x[12:14].mean(axis=0) + np.array([0, 0.1, 0])
    simulation = mlx_md.Simulation(system, mlx_md.Verlet(0.001), x)
    assert 14 not in mlx_md.Boresch.from_run(simulation, [12, 13, 14], range(12), steps=0).atoms


def test_a_ligand_on_dna_is_not_restrained_to_a_far_protein():
    system, x = carbons([4, 12, 16])
    x[16:] += 3
    names = np.array(["C1"] * 16 + ["N", "CA", "C", "O"] * 4)
    residues = np.r_[[0] * 4, [1] * 12, np.arange(2, 6).repeat(4)]
    labels = ["LIG", "DA"] + ["GLY"] * 4, list("123456"), [""] * 6, [0] * 6, ["A"]
    topology = Topology(
        names, np.full(32, 6), residues, *map(np.array, labels), np.empty((0, 2), int)
    )
    simulation = mlx_md.Simulation(replace(system, topology=topology), mlx_md.Verlet(0.001), x)
    assert max(mlx_md.Boresch.from_run(simulation, range(4), range(4, 32), steps=0).atoms) < 16


ZIGZAG = 0.2 * np.array([[0, 1, 1], [0, 1, 0], [0, 0, 0], [2, 0, 0], [2, 0, 1], [2, 1, 1]])
BORESCH = mlx_md.Boresch(range(6), [0.4, 1.5, 1.5, 0, 0, 0])


def test_atoms_in_line_are_refused():
    with pytest.raises(ValueError, match=r"atoms \(2, 3, 4\) is 172 degrees"):
        replace(BORESCH, centers=[0.4, 1.5, 3, 0, 0, 0])
    x = np.r_[ZIGZAG[:5], [[0.4, 0.01, 0.4]]]  # as in a nitrile
    with pytest.raises(ValueError, match=r"atoms \(3, 4, 5\) is 177 degrees"):
        BORESCH.check(mlx_md.Simulation(carbons([3, 3])[0], mlx_md.Verlet(0.001), x))


@pytest.mark.parametrize(
    ("changes", "restraints", "held"),
    [
        ({}, mlx_md.Restraints([0, 1, 2]), False),
        ({}, mlx_md.DistanceRestraints([[0, 1], [3, 5]], upper=1), False),
        ({}, mlx_md.Restraints([2, 3]), True),
        ({}, mlx_md.DistanceRestraints([[0, 1], [0, 5]], upper=1), True),
        ({"restraints": [mlx_md.Restraints([5])]}, None, True),
        ({"masses": [12] * 5 + [0]}, None, True),
    ],
)
def test_a_ligand_that_something_else_holds_is_refused(changes, restraints, held):
    system = replace(carbons([3, 3])[0], **changes)
    simulation = mlx_md.Simulation(
        system, mlx_md.Langevin(0.001, 300), ZIGZAG, restraints=restraints
    )
    method = mlx_md.Decoupling([3, 4, 5], boresch=BORESCH)
    if held:
        with pytest.raises(ValueError, match="held by other restraints"):
            method.check(simulation)
    else:
        assert method.check(simulation) is None


@pytest.mark.parametrize(
    ("integrator", "cause"),
    [
        (mlx_md.VelocityRescale(0.001, 300), "needs the Langevin integrator"),
        (mlx_md.Langevin(0.001, 300, friction=0), "a friction above 0"),
        (mlx_md.Integrator("V R V", 0.001, 300), "needs a thermostat"),
    ],
)
def test_a_sampler_needs_a_thermostat_on_each_atom(integrator, cause):
    system, x = carbons([1, 1], [0, 0])
    with pytest.raises(ValueError, match=cause):
        mlx_md.Sampler(mlx_md.Decoupling([0], (1, 0), (1, 0)), system, integrator, x)


@pytest.mark.parametrize(("g_ml", "pressure"), [(0.45, 1), (0.05, None)])
def test_a_loosely_filled_box_gets_a_barostat(g_ml, pressure):
    start = files.Input(*carbons([1] * 27, box=[(27 * 12 / 602.2 / g_ml) ** (1 / 3)] * 3))
    options, length = run_options.RunOptions(), run_options.Length(steps=10)
    arguments = input_options.InputOptions("any.top"), options, length, None
    _, chosen = sampling_start._with_defaults(start, make_settings(options, length), *arguments)
    assert chosen.pressure == pressure


def test_a_solute_that_meets_its_own_image_is_refused():
    nonbonded = Nonbonded([0] * 3, MixedLennardJones([0.3] * 3, [1] * 3), [], 0.9)
    system = replace(carbons([2, 1])[0], box=[[2, 0, 0], [1, 2, 0], [0, 0, 3]], nonbonded=nonbonded)
    x = np.array([[0, 0, 0], [-0.7, 1.6, 0], [0, 0, 1]])
    with pytest.raises(ValueError, match=r"0\.50 nm from its own periodic image"):
        mlx_md.Decoupling.for_solute(system, x, [0, 1])
    assert mlx_md.Decoupling.for_solute(system, x[:, ::-1], [0, 1]).states == 14
