"""Virtual sites against OpenMM's placement and its distribution of their forces."""

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cases
from cases import openmm
from force_field_helpers import ROUTES, bare_system, chain, split, to_float64
from mlx_md import _simt
from mlx_md.engine.checks.molecule import compare_sites
from mlx_md.files.from_openmm import from_openmm
from mlx_md.forces.virtual_sites.sites import Sites
from mlx_md.system.sites import place_sites

both_routes = pytest.mark.parametrize("kernels", ROUTES.values(), ids=ROUTES)
Frame = openmm.LocalCoordinatesSite
KINDS = {
    "two": lambda a, b, c, d: openmm.TwoParticleAverageSite(a, b, 1.3, -0.3),
    "three": lambda a, b, c, d: openmm.ThreeParticleAverageSite(a, b, c, 0.7, 0.2, 0.1),
    "out of plane": lambda a, b, c, d: openmm.OutOfPlaneSite(a, b, c, -0.34, 0.2, -6.4),
    "frame of three": lambda a, b, c, d: Frame(
        [a, b, c], [1, 0, 0], [-1, 0.5, 0.5], [0, -1, 1], [0.02, -0.03, 0.04]
    ),
    "frame of four": lambda a, b, c, d: Frame(
        [b, a, c, d], [0.1, 0.2, 0.3, 0.4], [-1, 1, 0, 0], [-1, 0, 0.8, 0.2], [-0.05, 0.03, 0.01]
    ),
    "on an axis": lambda a, b, c, d: Frame(
        [a, b, c], [1, 0, 0], [1, -1, 0], [0, -1, 1], [0.16, 0, 0]
    ),
}


def build(kinds):
    """A site of each kind, in every other place, on overlapping runs of the atoms between."""
    system = bare_system(2 * len(kinds) + 8)
    for k, kind in enumerate(kinds):
        system.setParticleMass(2 * k, 0)
        system.setVirtualSite(2 * k, KINDS[kind](*range(2 * k + 1, 2 * k + 9, 2)))
    return system, chain(len(kinds) + 4).repeat(2, axis=0)


def spread_by_openmm(openmm_system, positions, forces):
    field = openmm.CustomExternalForce("-(a*x + b*y + c*z)")
    for name in "abc":
        field.addPerParticleParameter(name)
    for atom, force in enumerate(forces):
        field.addParticle(atom, force)
    while openmm_system.getNumForces():
        openmm_system.removeForce(0)
    openmm_system.addForce(field)
    return cases.reference(openmm_system, positions)[1]


def check(openmm_system, positions, kernels):
    system = from_openmm(openmm_system)
    expected = cases.with_sites_placed(openmm_system, positions)
    positions = positions.copy()
    positions[system.site_atoms] = np.nan
    np.testing.assert_allclose(place_sites(system, positions), expected, atol=1e-7, rtol=0)

    evaluator, given = Sites(system, kernels), split(positions)
    placed = evaluator.place(*given)
    np.testing.assert_allclose(sum(map(to_float64, placed))[:, :3], expected, atol=1e-7, rtol=0)
    for after, before in zip(map(to_float64, placed), map(to_float64, given), strict=True):
        real = np.isfinite(before)
        np.testing.assert_array_equal(after[real], before[real])

    forces = np.random.default_rng(0).normal(size=(system.atoms, 4)).astype(np.float32)
    spread = to_float64(evaluator.spread(*placed, _simt.to_device(forces)))
    expected = spread_by_openmm(openmm_system, expected, forces[:, :3].astype(np.float64))
    np.testing.assert_allclose(spread[:, :3], expected, atol=5e-6, rtol=0)
    np.testing.assert_array_equal(spread[:, 3], forces[:, 3])
    assert not spread[system.site_atoms, :3].any()


@both_routes
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_site_far_from_the_origin(kind, kernels):
    system, positions = build([kind] * 3)
    check(system, positions + 100, kernels)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(kinds=st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=40), kernels=st.booleans())
def test_any_mixture_of_sites(kinds, kernels):
    check(*build(kinds), kernels)


@both_routes
@pytest.mark.parametrize("model", ["tip4pew", "tip5p"])
def test_water_models(model, kernels):
    system, _, positions = cases.water_box(2.0, model)
    check(system, positions, kernels)


@both_routes
def test_site_on_the_axis_of_a_linear_molecule(kernels):
    """A halogen's lone pair on an alkyne. Its frame has no plane, and needs none."""
    system = from_openmm(build(["on an axis"])[0])
    axis = np.array([0.36, 0.48, 0.8])
    positions = 1 + 0.06 * np.arange(system.atoms)[:, None] * axis
    evaluator = Sites(system, kernels)
    placed = evaluator.place(*split(positions))
    np.testing.assert_allclose(sum(map(to_float64, placed))[0, :3], positions[1] - 0.16 * axis)
    forces = np.zeros((system.atoms, 4))
    forces[0, :3] = across = np.array([0.8, -0.6, 0])
    spread = to_float64(evaluator.spread(*placed, _simt.to_device(forces)))
    lever = 0.16 / 0.12
    np.testing.assert_allclose(
        spread[[1, 3, 5], :3], np.outer([1 + lever, -lever, 0], across), atol=1e-6
    )


@both_routes
def test_no_sites(kernels):
    system, positions = from_openmm(bare_system(5)), chain(5)
    evaluator, (coarse, fine) = Sites(system, kernels), split(positions)
    assert system.site_atoms.dtype == np.int32
    assert system.site_atoms.size == 0
    assert evaluator.place(coarse, fine)[0] is coarse
    assert evaluator.spread(coarse, fine, fine) is fine
    np.testing.assert_array_equal(place_sites(system, positions), positions)
    with pytest.raises(ValueError, match="shape"):
        place_sites(system, positions[:4])
    with pytest.raises(ValueError, match="shape"):
        evaluator.place(coarse[:4], fine[:4])


def test_under_mx_compile():
    """The engine compiles only the kernels' route."""
    if _simt.backend() == "host":
        pytest.skip("the step is compiled only on a GPU")
    system, positions = build(list(KINDS))
    evaluator, arrays = Sites(from_openmm(system), True), split(positions)

    def both(coarse, fine):
        return evaluator.spread(*evaluator.place(coarse, fine), coarse)

    np.testing.assert_allclose(
        to_float64(mx.compile(both)(*arrays)), to_float64(both(*arrays)), atol=1e-5
    )


def test_self_check():
    for name, (error, limit) in compare_sites().items():
        assert error < limit / 3, name
