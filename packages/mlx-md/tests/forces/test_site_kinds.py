"""GROMACS's and AMBER's kinds of virtual site, and sites on sites, against their formulas."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlx_md
from closed_forms import minus_gradient
from force_field_helpers import ROUTES, bare_system, chain, split, to_float64
from mlx_md import _simt, terms
from mlx_md.forces.virtual_sites.sites import Sites
from mlx_md.system.sites import place_sites
from mlx_md.system.whole import checked_positions
from site_kinds import KINDS, REAL, placed, system_with_sites

both_routes = pytest.mark.parametrize("kernels", ROUTES.values(), ids=ROUTES)


def check(recipes, kernels):
    system, real = system_with_sites(recipes), chain(REAL) + 100
    expected = placed(recipes, real)
    unplaced = np.r_[real, np.full((len(recipes), 3), np.nan)]
    np.testing.assert_allclose(place_sites(system, unplaced), expected, 0, 1e-11)
    sites = Sites(system, kernels)
    coarse, fine = sites.place(*split(unplaced))
    np.testing.assert_allclose((to_float64(coarse) + to_float64(fine))[:, :3], expected, 0, 2e-7)

    forces = np.random.default_rng(0).normal(size=(system.atoms, 4)).astype(np.float32)
    spread = to_float64(sites.spread(coarse, fine, _simt.to_device(forces)))
    on_real = minus_gradient(lambda x: -(placed(recipes, x) * forces[:, :3]).sum(), real - 100)
    np.testing.assert_allclose(spread[:REAL, :3], on_real, 0, 1e-5)
    assert not spread[REAL:, :3].any()


@both_routes
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_on_atoms_and_on_a_site(kind, kernels):
    check([(kind, range(2, 8)), (kind, [5, REAL, 8, 1, 0, 9])], kernels)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(kinds=st.lists(st.sampled_from(list(KINDS)), min_size=2, max_size=6), kernels=st.booleans())
def test_chains_of_sites_that_are_listed_before_their_parents(kinds, kernels):
    recipes = [(kind, [k, REAL + k + 1, 7, 8, 9, 6]) for k, kind in enumerate(kinds)]
    check([*recipes, ("3out", [9, 8, 7])], kernels)


def test_a_site_that_is_built_on_itself_is_refused():
    with pytest.raises(ValueError, match=r"virtual site 1. is built on itself"):
        system_with_sites([("2", [0, REAL + 1]), ("2", [1, REAL])])


def test_a_molecule_that_only_its_sites_hold_together_is_made_whole():
    recipes = [("n", range(6)), ("3", [6, 7, 8])]
    bonds = terms.Bonds([[REAL, REAL + 1], [8, 9]], [0.5, 0.15], [1000, 1000])
    system = dataclasses.replace(system_with_sites(recipes), bonds=bonds)
    whole = placed(recipes, chain(REAL))
    scattered = whole + np.random.default_rng(0).integers(-2, 3, whole.shape) @ system.box
    scattered[0], scattered[REAL:] = whole[0], 1.4
    np.testing.assert_allclose(checked_positions(scattered, system, system.box), whole, 0, 1e-12)


def test_the_pressure_and_volume_moves_take_charged_sites_along():
    recipes = [("4fdn", range(4)), ("n", [REAL, 4, 5, 6, 7, 8]), ("bisector", [REAL + 1, 2, 9])]
    one = system_with_sites(recipes)
    system = dataclasses.replace(
        one,
        nonbonded=dataclasses.replace(
            mlx_md.from_openmm(bare_system(one.atoms + 1)).nonbonded,
            charges=[0] * REAL + [1, -0.7, 0.7, -1],
            exclusions=REAL + np.array([[0, 1], [0, 2], [1, 2]]),
            ewald_tolerance=1e-5,
        ),
        masses=np.r_[one.masses, 20],
        molecules=np.r_[one.molecules, 1],
    )
    positions = np.r_[placed(recipes, chain(REAL)), [[0.5, 0.4, -0.3]]]

    def strained(factors):
        scale = mlx_md.Integrator(lambda state: mlx_md.scale_box(state, factors), 0.001)
        simulation = mlx_md.Simulation(system, scale, positions)
        simulation.run(1)
        now = simulation.positions
        np.testing.assert_allclose(now[:-1], placed(recipes, now[:REAL]), 0, 1e-6)
        return simulation

    at_rest = strained([1.0, 1.0, 1.0])
    virial = np.diag(at_rest.pressure_tensor()) * at_rest.volume() * 0.0602214076
    for axis, step in enumerate(0.004 * np.eye(3)):
        more, less = (strained((1 + s).tolist()).potential_energy() for s in (step, -step))
        assert virial[axis] == pytest.approx(
            (less - more) / 0.008, abs=0.002 * np.abs(virial).max()
        )
