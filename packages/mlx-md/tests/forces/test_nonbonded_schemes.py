"""The modifiers, LJ-PME, the reaction field and 12-6-4 ions, against their formulas in float64."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.spatial.distance import pdist

import mlx_md
from mlx_md.engine.checks.sample_liquid import Variant, sample_liquid
from mlx_md.model.units import BAR
from nonbonded_reference import PARTS, SCHEMES, coefficients, energies, modified, trimers


def at_rest(system, positions, **options):
    integrator = mlx_md.Verlet(0.001)
    return mlx_md.Simulation(system, integrator, positions, 0 * positions, seed=0, **options)


@pytest.mark.parametrize("name", SCHEMES)
def test_energies_forces_and_pressure(name):
    system, x = trimers(**SCHEMES[name])
    simulation, box, nonbonded = at_rest(system, x), system.box, system.nonbonded
    exact = functools.partial(
        energies, system, alpha=nonbonded.alpha, lj_alpha=nonbonded.lj_alpha, near=(x, box)
    )
    terms = simulation.energy_terms()
    assert simulation.route == "kernels"
    assert (
        ("coulomb_reciprocal" in terms)
        == (simulation.long_range is not None)
        == bool(nonbonded.alpha)
    )
    for part, energy in exact(x, box).items():
        found = [terms.get(term, 0) for term in PARTS[part]]
        assert sum(found) == pytest.approx(energy, abs=2e-6 * np.abs(found).sum() + 1e-3), part

    def slope(moves, strain=0, **options):
        ends = [exact(x + s * moves, box * (1 + s * strain), **options) for s in (1e-6, -1e-6)]
        return (sum(ends[0].values()) - sum(ends[1].values())) / 2e-6

    forces = simulation.forces()
    for moves in np.random.default_rng(0).normal(size=(2, *x.shape)):
        assert (forces * moves).sum() == pytest.approx(
            -slope(moves), abs=3e-5 * np.linalg.norm(forces)
        )
    centres = x.reshape(-1, 3, 3).mean(axis=1).repeat(3, axis=0)
    virial = 3 * simulation.pressure() * BAR * simulation.volume()
    assert virial == pytest.approx(-slope(centres, 1, impulse=True), abs=0.05)


def test_a_reaction_field_has_no_mesh():
    simulation = at_rest(*trimers(**SCHEMES["GROMACS's force switch, reaction field"]))
    with pytest.raises(ValueError, match="no force group 'mesh', only direct, bonded"):
        mlx_md.Simulation(
            simulation.system,
            mlx_md.Integrator(lambda state: mlx_md.kick(state, 0.001, "mesh"), 0.001),
            simulation.positions,
        ).run(1)


@pytest.mark.parametrize("name", ["GROMACS's force switch, reaction field", "shifted LJ-PME"])
def test_minimization_volume_moves_and_stacking(name):
    system, x = trimers(**SCHEMES[name], dispersion=True)
    pairs = system.nonbonded.exclusions
    lengths = np.linalg.norm(x[pairs[:, 0]] - x[pairs[:, 1]], axis=1)
    system = replace(system, bonds=mlx_md.terms.Bonds(pairs, lengths, np.full(len(pairs), 1e5)))
    relaxed = at_rest(system, x)
    before = relaxed.potential_energy()
    relaxed.minimize(max_iterations=5)
    assert relaxed.potential_energy() < before

    def replicas():
        barostat = mlx_md.MonteCarloBarostat(1000, every=1)
        langevin = functools.partial(mlx_md.Langevin, 0.001)
        return [
            mlx_md.Simulation(system, langevin(300), relaxed.positions, seed=k, barostat=barostat)
            for k in range(2)
        ]

    stacked, alone = replicas(), replicas()
    mlx_md.Ensemble(stacked).run(6)
    nonbonded = system.nonbonded
    for together, single in zip(stacked, alone, strict=True):
        single.run(6)
        assert single.volume() != relaxed.volume()
        np.testing.assert_allclose(together.positions, single.positions, atol=1e-4)
        exact = energies(
            system, together.positions, together.box, nonbonded.alpha, nonbonded.lj_alpha
        )
        terms = together.energy_terms()
        found = sum(terms.values()) - terms["bonds"] - terms["dispersion_correction"]
        assert found == pytest.approx(sum(exact.values()), abs=0.02)


@pytest.mark.parametrize("formula", ["openmm", "gromacs"])
@pytest.mark.parametrize(
    ("kind", "switch", "lj_pme"),
    [
        *((kind, None, lj_pme) for kind in ("none", "shift") for lj_pme in (False, True)),
        *((kind, 0.7, False) for kind in ("switch", "gromacs-force-switch", "charmm-force-switch")),
    ],
)
def test_the_tail_correction_is_what_a_uniform_fluid_loses(kind, switch, lj_pme, formula):
    scheme = {"lj_modifier": kind, "switch": switch, "lj_pme": lj_pme, "tail_formula": formula}
    system, _ = trimers(table=True, c4=True, cutoff=1.1, lj_cutoff=1.0, dispersion=True, **scheme)
    of_power, atoms = coefficients(system.nonbonded.lennard_jones), system.atoms
    if lj_pme:
        of_power[6] += np.outer(*[(-of_power[6].diagonal()) ** 0.5] * 2)
    counted = np.triu(np.ones((atoms, atoms), bool))
    if formula == "gromacs":
        counted &= system.molecules[:, None] != system.molecules
    coefficient = constant = 0
    for n in (6,) if formula == "gromacs" else (6, 12):

        def lost(r, n=n):
            r = max(r, 0.5)  # below, the loss is constant, and would cancel badly
            return r**-n - modified(n, np.float64(r), kind, switch, 1.0)

        mean = of_power[n][counted].mean()
        integral = quad(lambda r, lost=lost: r * r * lost(r), 0, 1, points=[0.7])[0] + 1 / (n - 3)
        coefficient += 2 * np.pi * atoms**2 * mean * integral
        constant -= atoms / 2 * mean * lost(0)
    assert system.nonbonded.tail == pytest.approx((coefficient, constant), rel=1e-8, abs=1e-12)


def test_the_tail_correction_follows_the_modifier():
    plain = trimers(cutoff=1.0, dispersion=True)[0].nonbonded
    shifted = trimers(cutoff=1.0, dispersion=True, lj_modifier="shift")[0].nonbonded
    assert replace(plain, lj_modifier="shift").tail == shifted.tail != plain.tail


@pytest.mark.parametrize(
    ("scheme", "message"),
    [
        ({"lj_modifier": "smooth"}, "modifier must be one of none, shift"),
        ({"lj_modifier": "gromacs-force-switch"}, "needs a distance"),
        ({"lj_modifier": "shift", "switch": 0.8}, "takes no switching distance"),
        ({"lj_modifier": "charmm-force-switch", "switch": 0}, "above zero"),
        ({"lj_cutoff": 1.1}, "at most the cutoff"),
        ({"lj_cutoff": 0.8, "switch": 0.9}, "start below the cutoff"),
        ({"lj_pme": True, "switch": 0.8}, "LJ-PME cannot be combined"),
        ({"lj_alpha": 3.0}, "both the LJ-PME alpha and the grid"),
        ({"electrostatics": "wolf"}, "pme, ewald, reaction-field"),
        ({"epsilon_r": 0}, "epsilon_r must be positive"),
        ({"epsilon_rf": 0}, "epsilon_rf must be positive, or infinite"),
    ],
)
def test_a_scheme_that_means_nothing_is_refused(scheme, message):
    with pytest.raises(ValueError, match=message):
        trimers(cutoff=1.0, **scheme)


def test_the_self_check_has_no_pair_at_a_second_cutoff():
    """Its lattice has a spacing of 14/15 of the cutoff. A pair there would fail a sound kernel."""
    system, x = sample_liquid(Variant(cutoff=1.5, lj_cutoff=1.4))
    assert np.abs(pdist(x) / system.nonbonded.lj_cutoff - 1).min() > 1e-5
