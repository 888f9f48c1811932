"""The GROMOS, Martini and other rarer forms, against their formulas in float64."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlx_md
from closed_forms import ENERGIES, energy_and_forces
from force_field_helpers import ALPHA, ROUTES, bare_system, chain, split, to_float64
from mlx_md import terms
from mlx_md.engine.checks.molecule import compare_forms
from mlx_md.engine.checks.sample_molecule import CHAIN, sample_terms
from mlx_md.files.checkpoint import fingerprint
from mlx_md.forces.bonded.force import FusedBonded
from mlx_md.forces.bonded.forms import FORMS
from mlx_md.forces.bonded.plain import PlainBonded

POSITIONS = chain(CHAIN) + np.random.default_rng(0).uniform(-0.02, 0.02, (CHAIN, 3))
both_routes = pytest.mark.parametrize("kernels", ROUTES.values(), ids=ROUTES)
each_form = pytest.mark.parametrize("kind", ENERGIES, ids=lambda kind: kind.__name__)


def computed(table, positions, kernels):
    route = FusedBonded([table], ALPHA, tuple(FORMS)) if kernels else PlainBonded([table], ALPHA)
    rows = to_float64(route(*split(positions)))
    return rows[:, 3].sum(), rows[:, :3]


def assert_right(table, positions, kernels):
    energy, forces = computed(table, positions, kernels)
    expected_energy, expected = energy_and_forces(table, positions)
    assert energy == pytest.approx(expected_energy, rel=1e-5)
    np.testing.assert_allclose(forces, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


def system_with(*tables):
    bare = mlx_md.from_openmm(bare_system(CHAIN))
    names = {type(table): name for name, table in bare.tables.items()}
    fields = {names[type(table)]: table for table in tables}
    return dataclasses.replace(bare, molecules=np.zeros(CHAIN), **fields)


@both_routes
@each_form
def test_each_form_far_from_the_origin(kind, kernels):
    assert_right(sample_terms(kind), POSITIONS + 100, kernels)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(r=st.floats(0.01, 5), kernels=st.booleans())
def test_bonds_at_any_length(r, kernels):
    pair, positions = [[0, 1]], np.outer([0, r], [0.36, 0.48, 0.8])
    for table in (
        terms.MorseBonds(pair, [0.005], [400], [1.5]),
        terms.FeneBonds(pair, [min(5.1, 4 * r)], [30]),
        terms.FlatBottomedBonds(pair, [0.71], [1.37], [2.53], [900]),
    ):
        assert_right(table, positions, kernels)


@both_routes
def test_an_overstretched_fene_bond_has_no_force_to_run_on(kernels):
    energy, forces = computed(terms.FeneBonds([[0, 1]], [0.1], [30]), chain(2), kernels)
    assert np.isnan([energy, *forces.ravel()]).all()


@both_routes
@each_form
def test_atoms_in_a_line_have_finite_forces(kind, kernels):
    line = 0.15 * np.arange(CHAIN)[:, None] * [1.0, 0, 0]
    energy, forces = computed(sample_terms(kind), line, kernels)
    assert np.isfinite([energy, *forces.ravel()]).all()


def test_a_simulation_reports_each_form_under_its_kind():
    tables, positions = [sample_terms(kind) for kind in FORMS if kind in ENERGIES], POSITIONS
    simulation = mlx_md.Simulation(system_with(*tables), mlx_md.Verlet(0.001), positions)
    results = [energy_and_forces(table, positions) for table in tables]
    energies = [energy for energy, _ in results]
    reported = simulation.energy_terms()
    assert reported["bonds"] == pytest.approx(sum(energies[:5]), rel=1e-5)
    assert reported["angles"] == pytest.approx(sum(energies[5:11]), rel=1e-5)
    assert reported["torsions"] == pytest.approx(sum(energies[11:]), rel=1e-5)
    forces = sum(forces for _, forces in results)
    np.testing.assert_allclose(simulation.forces(), forces, 0, 2e-5 * np.abs(forces).max())


def test_a_checkpoint_tells_forms_with_the_same_numbers_apart():
    values = [[0, 1, 2]], [2.0], [25.0]
    tables = terms.Angles(), terms.CosineAngles(*values), terms.RestrictedAngles(*values)
    assert len({fingerprint(system_with(table)) for table in tables}) == 3


def test_self_check():
    for name, (error, limit) in compare_forms(tuple(FORMS)).items():
        assert error < limit / 3, name
