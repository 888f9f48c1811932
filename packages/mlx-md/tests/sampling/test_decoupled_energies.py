"""Each alchemical state's energy, forces and dU/dlambda against a float64 calculation."""

import functools
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import quad

import mlx_md
from mlx_md.model.units import BAR
from mlx_md.sampling.windows import Windows
from mlx_md.system import (
    BOLTZMANN,
    COULOMB,
    MixedLennardJones,
    TabulatedLennardJones,
    find_molecules,
)
from nonbonded_reference import FIELD, MESH, coefficients, energies, modified, trimers

SCHEMES = {
    # With the usual cutoff and alpha, for which other tests have built most of the kernels.
    "usual": ("kernels", MESH | {"cutoff": 0.9, "alpha": math.sqrt(-math.log(1e-3)) / 0.9}),
    "table": ("plain", MESH | {"table": True, "lj_modifier": "charmm-force-switch", "switch": 0.6}),
    "reaction field": ("plain", FIELD | {"rf_exclusions": False, "epsilon_r": 2, "switch": 0.8}),
}
# Three trimers make one molecule, which is longer than the cutoff, and another is a second solute.
LONG = np.r_[0:6, 15:18]
SOLUTE = np.r_[LONG, 48:51]
METHOD = mlx_md.Decoupling(SOLUTE, coulomb=(1, 0.4, 0), lennard_jones=(1, 0.3, 0))


def made(scheme):
    system, x = trimers(**scheme, dispersion=True)
    molecules = find_molecules(system.atoms, [system.nonbonded.exclusions, LONG[None]])
    return replace(system, molecules=molecules), x


def tail(system, box, present):
    """OpenMM's mean over the pairs with i <= j, of those among the `present` atoms."""
    nb, count = system.nonbonded, system.atoms
    kind, total = nb.lj_modifier or ("switch" if nb.switch else "none"), 0
    for n, c in coefficients(nb.lennard_jones).items():
        mean = np.triu(c * np.outer(present, present)).sum() / (count * (count + 1) / 2)
        start = nb.switch or nb.cutoff
        shift = start**-n - modified(n, np.array(start), kind, nb.switch, nb.cutoff)
        lost = shift * start**3 / 3 + quad(lambda r, n=n: r ** (2 - n), nb.cutoff, np.inf)[0]
        lost += quad(
            lambda r, n=n: r * r * (r**-n - modified(n, r, kind, nb.switch, nb.cutoff)),
            start,
            nb.cutoff,
        )[0]
        total += mean * (2 * np.pi * count**2 * lost / np.linalg.det(box) - count / 2 * shift)
    return total


def exact(system, x, coulomb, coupling):
    nb, lj, box = system.nonbonded, system.nonbonded.lennard_jones, system.box
    marked, of_power = np.isin(np.arange(system.atoms), SOLUTE), coefficients(lj)
    if isinstance(lj, MixedLennardJones):
        without = replace(lj, epsilon=lj.epsilon * ~marked)
    else:
        without = TabulatedLennardJones(
            np.where(marked, 3, lj.types), np.pad(lj.c12, (0, 1)), np.pad(lj.c6, (0, 1))
        )
    charges = nb.charges * np.where(marked, coulomb, 1)
    rest = replace(system, nonbonded=replace(nb, charges=charges, lennard_jones=without))
    total = sum(energies(rest, x, box, nb.alpha).values())

    i, j = np.triu_indices(system.atoms, 1)
    d, c12, c6 = x[j] - x[i], of_power[12][i, j], of_power[6][i, j]
    r = np.linalg.norm(d, axis=1)
    own = np.isin(i, LONG) & np.isin(j, LONG) & (i // 3 != j // 3)
    in_vacuum = COULOMB / nb.epsilon_r * nb.charges[i] * nb.charges[j] / r + c12 / r**12 + c6 / r**6
    r = np.linalg.norm(d - np.rint(d @ np.linalg.inv(box)) @ box, axis=1)
    soft = (marked[i] | marked[j]) & (system.molecules[i] != system.molecules[j]) & (r < nb.cutoff)
    wide = (r**6 - 0.5 * (1 - coupling) * c12 / c6)[soft] ** (1 / 6)
    kind = nb.lj_modifier or ("switch" if nb.switch else "none")
    for n, c in (12, c12), (6, c6):
        total += coupling * c[soft] @ modified(n, wide, kind, nb.switch, nb.cutoff)
    tails = [tail(system, box, present) for present in (marked | True, ~marked)]
    return total + in_vacuum[own].sum() + coupling * tails[0] + (1 - coupling) * tails[1]


@pytest.mark.parametrize(("route", "scheme"), SCHEMES.values(), ids=SCHEMES, indirect=["route"])
def test_every_state(route, scheme):
    system, x = made(scheme)
    sampler = mlx_md.Sampler(
        METHOD, system, mlx_md.Langevin(1e-6, 300), x, seed=0, sample_every=1, exchange_every=1
    )
    assert sampler.simulations[0].route == route
    energy = functools.partial(exact, system, x)
    expected = np.array([energy(*state[:2]) for state in METHOD.lambdas])
    found = [simulation.potential_energy() for simulation in sampler.simulations]
    np.testing.assert_allclose(found, expected, atol=5e-3)

    def slope(function):
        return (function(1e-5) - function(-1e-5)) / 2e-5

    slopes = {}
    for state in 1, 3:
        simulation, (coulomb, coupling, _) = sampler.simulations[state], METHOD.lambdas[state]
        slopes[state] = [
            slope(lambda s, c=coulomb, v=coupling: energy(c + s, v)),
            slope(lambda s, c=coulomb, v=coupling: energy(c, v + s)),
        ]
        names = "lambda_coulomb", "lambda_lennard_jones"
        found = [simulation.energy_derivative(name) for name in names]
        np.testing.assert_allclose(found, slopes[state], rtol=2e-5, atol=2e-3)
        moves = np.zeros_like(x)
        moves[SOLUTE] = np.random.default_rng(state).normal(size=(len(SOLUTE), 3))
        work = -slope(lambda s, m=moves, k=state: exact(system, x + s * m, *METHOD.lambdas[k, :2]))
        assert (simulation.forces() * moves).sum() == pytest.approx(work, rel=2e-4, abs=0.02)

    sampler.run(1)
    (values,) = sampler.samples.values
    differences = np.tile(expected - expected[-1], (METHOD.states, 1))
    np.testing.assert_allclose(values[:, :-2] * BOLTZMANN * 300, differences, rtol=2e-5, atol=2e-3)
    np.testing.assert_allclose(values[[*slopes], -2:], [*slopes.values()], rtol=2e-5, atol=2e-3)


@pytest.mark.usefixtures("plain_route")
def test_the_tail_correction_of_each_state_is_in_the_pressure():
    pressures, (system, x) = [], made(SCHEMES["reaction field"][1])
    for on in True, False:
        own = replace(system, nonbonded=replace(system.nonbonded, dispersion=on))
        simulation = mlx_md.Simulation(METHOD.prepared(own), mlx_md.Verlet(0.001), x)
        simulation.parameters.update(METHOD.parameters(3))
        pressures.append(simulation.pressure())
    marked = np.isin(np.arange(system.atoms), SOLUTE)
    energy = 0.3 * tail(system, system.box, marked | True) + 0.7 * tail(system, system.box, ~marked)
    expected = energy / simulation.volume() / BAR
    assert pressures[0] - pressures[1] == pytest.approx(expected, rel=1e-3)


def test_a_stack_follows_its_replicas_through_exchanges(monkeypatch):
    system, x = made(SCHEMES["usual"][1])
    results = []
    for stacked in False, True:
        monkeypatch.setattr(Windows.measure, "__defaults__", (stacked,))
        options = {"seed": 1, "sample_every": 2, "exchange_every": 4}
        options["barostat"] = mlx_md.MonteCarloBarostat(every=3)
        sampler = mlx_md.Sampler(METHOD, system, mlx_md.Langevin(1e-4, 300), x, **options)
        sampler._ensemble = mlx_md.Ensemble(sampler.simulations, stacked)
        sampler.run(12)
        assert sampler._ensemble.stacked == stacked
        for simulation, state in zip(sampler.simulations, sampler.states, strict=True):
            for name, value in METHOD.parameters(state).items():
                assert simulation.parameters[name] == pytest.approx(value)
        results.append(sampler.samples)
    assert sampler._ensemble._stacks[0].loop.progress.step == 12
    assert results[0].steps.tolist() == [0, 2, 4, 6, 8, 10]
    assert (results[0].states[-1] != results[0].states[0]).any()
    np.testing.assert_array_equal(results[0].states, results[1].states)
    np.testing.assert_allclose(results[0].values, results[1].values, rtol=1e-3, atol=1e-2)


def test_an_atom_on_top_of_a_decoupled_one_has_finite_forces():
    system, x = made(SCHEMES["usual"][1])
    x[90:93] += x[0] - x[90]
    simulation = mlx_md.Simulation(METHOD.prepared(system), mlx_md.Verlet(0.001), x)
    simulation.parameters.update(METHOD.parameters(3))
    assert np.abs(simulation.forces()[0]).max() < 1e4


@pytest.mark.parametrize(
    ("solute", "changes", "cause"),
    [
        ([0, 1, 2], {}, "only whole molecules"),
        (np.arange(192), {}, "every atom"),
        (LONG, {"charges": np.full(192, 0.1)}, r"net charge of \+0.9 e"),
        (LONG, {"lj_pme": True, "switch": None, "dispersion": 0}, "with LJ-PME"),
        (LONG, {"electrostatics": "reaction-field"}, "GROMACS's reaction field"),
    ],
)
def test_what_cannot_be_decoupled(solute, changes, cause):
    system, _ = made(SCHEMES["usual"][1])
    with pytest.raises(ValueError, match=cause):
        mlx_md.Decoupling(solute).prepared(
            replace(system, nonbonded=replace(system.nonbonded, **changes))
        )
