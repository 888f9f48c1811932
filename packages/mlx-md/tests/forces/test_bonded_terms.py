"""Bonded terms, imported and evaluated on both routes, against OpenMM and closed forms."""

import math

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import erf, hyp1f1

import cases
from cases import openmm
from force_field_helpers import (
    ALPHA,
    ROUTES,
    bare_system,
    bonded_reference,
    chain,
    custom_bonds,
    custom_torsions,
    energies_by_kind,
    relative_rms,
    split,
    to_float64,
)
from mlx_md import _simt
from mlx_md.engine.checks.molecule import compare_bonded
from mlx_md.files.from_openmm import from_openmm
from mlx_md.forces.bonded.force import Bonded
from mlx_md.forces.bonded.layout import lay_out
from mlx_md.system import COULOMB
from mlx_md.terms import Exclusions

both_routes = pytest.mark.parametrize("kernels", ROUTES.values(), ids=ROUTES)
ATOMS = 70
IMPROPERS = {
    "psf": "k*min(dtheta, 2*pi-dtheta)^2; dtheta = abs(theta-theta0);pi = 3.141593;",
    "chamber": "k*min(dtheta, 2*3.141592653589793-dtheta)^2; dtheta = abs(theta-theta0)",
    "charmm36_2024": "k*min(dtheta, 2*pi - dtheta)^2; dtheta = abs(theta - theta0); "
    "pi = 3.141592653589793",
    "charmm36": "k*(theta-theta0)^2",
    "gromacs": "0.5*k*(thetap-theta0)^2; thetap = step(-(theta-theta0+pi))*2*pi+theta"
    "+step(theta-theta0-pi)*(-2*pi); pi = 3.14159265358979",
}
KINDS = ["bonds", "angles", "periodic", "rb", "cmap", "exceptions", "rule_3", "scaled", *IMPROPERS]


def add_terms(system, kind, random):
    """Random terms along the chain of all atoms. Some repeat, some of those in reverse."""
    uniform = random.uniform

    def runs(width):
        forward = [list(range(i, i + width)) for i in range(system.getNumParticles() - width + 1)]
        return forward + forward[::3] + [run[::-1] for run in forward[::4]]

    if kind == "bonds":
        force = openmm.HarmonicBondForce()
        for run in runs(2) + runs(3):
            force.addBond(run[0], run[-1], uniform(0.1, 0.2), uniform(0, 3e5))
    elif kind == "angles":
        force = openmm.HarmonicAngleForce()
        for run in runs(3):
            force.addAngle(*run, uniform(1, np.pi), uniform(0, 600))
    elif kind == "periodic":
        force = openmm.PeriodicTorsionForce()
        for run in runs(4):
            force.addTorsion(*run, int(random.integers(1, 9)), uniform(-4, 7), uniform(-5, 20))
    elif kind == "rb":
        force = openmm.RBTorsionForce()
        for run in runs(4):
            force.addTorsion(*run, *uniform(-10, 10, 6))
    elif kind == "cmap":
        force = openmm.CMAPTorsionForce()
        for size in (24, 5, 12):
            force.addMap(size, uniform(0, 5, size * size))
        for run in runs(5):
            force.addTorsion(int(random.integers(3)), *run[:4], *run[1:])
        for run in runs(8):
            force.addTorsion(0, *run)
    elif kind == "exceptions":
        nonbonded = system.getForce(0)
        for atom in range(system.getNumParticles()):
            nonbonded.setParticleParameters(atom, uniform(-1, 1), uniform(0, 0.2), uniform(0, 1))
        nonbonded.createExceptionsFromBonds(runs(2)[: system.getNumParticles() - 1], 0.83, 0.5)
        return
    elif kind == "rule_3":
        force = custom_bonds("-C/r^6+A/r^12", "C", "A")
        for run in runs(4):
            force.addBond(run[0], run[3], [uniform(0, 1e-4), uniform(0, 1e-8)])
    elif kind == "scaled":
        force = custom_bonds("2.5*epsilon*((sigma/r)^12-(sigma/r)^6)", "sigma", "epsilon")
        for run in runs(4):
            force.addBond(run[0], run[3], [uniform(0, 0.25), uniform(0, 1)])
    else:
        names = ["theta0", "k"] if kind == "gromacs" else ["k", "theta0"]
        force = custom_torsions(IMPROPERS[kind], *names)
        for run in runs(4):
            values = {"k": uniform(0, 300), "theta0": random.choice([0, np.pi, uniform(-4, 4)])}
            force.addTorsion(*run, [values[name] for name in names])
    system.addForce(force)


def build(kinds, atoms=ATOMS, seed=0):
    system, random = bare_system(atoms), np.random.default_rng(seed)
    for kind in kinds:
        add_terms(system, kind, random)
    return system


def check(openmm_system, positions, kernels, force_limit=3e-6):
    energies, forces = bonded_reference(openmm_system, positions)
    evaluator = Bonded(from_openmm(openmm_system), ALPHA, kernels)
    result = to_float64(evaluator.compute(*split(positions)))
    assert relative_rms(result[:, :3], forces) < force_limit
    assert np.abs(result[:, :3] - forces).max() < 1e-5 * np.abs(forces).max()
    magnitude = np.abs(result[:, 3]).sum()
    assert result[:, 3].sum() == pytest.approx(sum(energies.values()), abs=1e-6 * magnitude)
    assert energies_by_kind(evaluator, positions) == pytest.approx(energies, abs=1e-6 * magnitude)


@both_routes
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_term_far_from_the_origin(kind, kernels):
    # A random 24 x 24 grid turns a rounding of the angle into far more force than a real map does.
    check(build([kind]), chain(ATOMS) + 100, kernels, 1e-5 if kind == "cmap" else 3e-6)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    kinds=st.lists(st.sampled_from([kind for kind in KINDS if kind != "exceptions"]), max_size=6),
    atoms=st.sampled_from([8, 31, 32, 33, 65]),
    seed=st.integers(0, 1000),
)
def test_any_mixture_of_forces(kinds, atoms, seed):
    check(build(["exceptions", *kinds, "bonds"], atoms, seed), chain(atoms, seed), True)


def check_real_system(openmm_system, positions, kernels):
    energies, forces = bonded_reference(openmm_system, positions)
    evaluator = Bonded(from_openmm(openmm_system), ALPHA, kernels)
    error = np.linalg.norm(to_float64(evaluator.compute(*split(positions)))[:, :3] - forces, axis=1)
    # Whole forces in a liquid are about 1,000 kJ/mol/nm, so this is 4e-6 of them.
    assert np.sqrt(np.mean(error**2)) < 4e-3
    assert error.max() < 0.2
    terms = energies_by_kind(evaluator, positions)
    assert terms.keys() == energies.keys()
    for name, energy in energies.items():
        assert terms[name] == pytest.approx(
            energy, rel=1e-6, abs=1e-8 * sum(map(abs, terms.values()))
        )


@pytest.mark.parametrize("name", cases.NAMES)
def test_reference_cases(name):
    system, _, positions = cases.load_case(name)
    check_real_system(system, positions, True)


@both_routes
@pytest.mark.parametrize("options", [{}, {"constraints": None, "rigidWater": False}])
def test_solvated_peptide(options, kernels):
    system, _, positions = cases.peptide(**options)
    check_real_system(system, positions, kernels)


def excluded_pairs(distances):
    system = bare_system(2 * len(distances))
    for atom in range(system.getNumParticles()):
        system.getForce(0).setParticleParameters(atom, 1.0, 0.3, 0.0)
        if atom % 2:
            system.getForce(0).addException(atom - 1, atom, 0.0, 0.3, 0.0)
    positions = np.zeros((2 * len(distances), 3))
    positions[::2, 0] = distances
    return from_openmm(system), positions


@pytest.mark.parametrize(("kernels", "limit", "bias"), [(True, 1e-6, 5e-8), (False, 3e-6, 1e-7)])
def test_exclusion_correction_at_any_distance(kernels, limit, bias):
    r = np.r_[0, np.geomspace(1e-8, 0.01, 50), np.linspace(0.01, 2, 3000), 10, 1000]
    system, positions = excluded_pairs(r)
    result = to_float64(Bonded(system, ALPHA, kernels).compute(*split(positions)))
    contact, x2 = -2 * COULOMB * ALPHA / math.sqrt(math.pi), (ALPHA * r) ** 2
    energy = np.r_[contact, -COULOMB * erf(ALPHA * r[1:]) / r[1:]]
    force = contact * 2 / 3 * ALPHA**2 * r * hyp1f1(1.5, 2.5, -x2)
    found = result[::2, 3] + result[1::2, 3]
    np.testing.assert_allclose(found, energy, rtol=limit)
    np.testing.assert_allclose(result[::2, 0], force, rtol=limit)
    np.testing.assert_array_equal(result[::2, :3], -result[1::2, :3])
    assert abs(np.mean(found / energy - 1)) < bias


@both_routes
def test_moving_whole_molecules_barely_changes_the_energy(kernels):
    """What a barostat does. The limit is a fiftieth of kT, for 9,000 atoms."""
    openmm_system, _, positions = cases.water_box(4.5)
    system = from_openmm(openmm_system)
    evaluator = Bonded(system, ALPHA, kernels)
    moved = positions + 0.001 * positions[::3].repeat(3, axis=0)
    before, after = (
        to_float64(evaluator.compute(*split(x)))[:, 3].sum() for x in (positions, moved)
    )
    assert before > 5e5
    assert abs(after - before) < 0.05


@pytest.mark.parametrize("model", ["tip3p", "tip4pew"])
def test_a_water_is_one_term(model):
    system = from_openmm(cases.water_box(2.0, model)[0])
    pairs = system.nonbonded.exclusions
    product = system.nonbonded.charges[pairs].prod(axis=1)
    tables, _ = lay_out([Exclusions(pairs[product != 0], product[product != 0])], ALPHA)
    assert tables["pairs"].size == 0
    assert np.count_nonzero(tables["triangles"][3]) == system.molecules.max() + 1


@both_routes
@pytest.mark.parametrize("direction", [(1, 0, 0), (0.3, -0.5, 0.81), (0, 0, 0)])
def test_collinear_and_coincident_atoms_have_modest_forces(direction, kernels):
    system = from_openmm(build(["bonds", "angles", "periodic", "rb", "cmap", "psf"], 9))
    positions = 1.7 + 0.15 * np.arange(9)[:, None] * direction
    result = to_float64(Bonded(system, ALPHA, kernels).compute(*split(positions)))
    assert np.abs(result).max() < 1e6


@both_routes
def test_nearly_straight_angle(kernels):
    system, force = bare_system(3), openmm.HarmonicAngleForce()
    force.addAngle(0, 1, 2, np.pi, 500)
    system.addForce(force)
    positions = [[-0.1, 0, 0], [0, 0, 0], [0.1 * np.cos(1e-3), 0.1 * np.sin(1e-3), 0]]
    result = to_float64(Bonded(from_openmm(system), ALPHA, kernels).compute(*split(positions)))
    np.testing.assert_allclose(result[:, 1], [-5, 10, -5], rtol=1e-3)


@both_routes
def test_nan_stays_with_the_atoms_that_it_touches(kernels):
    positions = chain(ATOMS)
    positions[30] = np.nan
    evaluator = Bonded(from_openmm(build(KINDS)), ALPHA, kernels)
    finite = np.isfinite(to_float64(evaluator.compute(*split(positions)))).all(axis=1)
    assert not finite[30]
    assert finite[:20].all()
    assert finite[40:].all()


@both_routes
@pytest.mark.parametrize("atoms", [1, 2, 33])
def test_no_terms(atoms, kernels):
    evaluator = Bonded(from_openmm(bare_system(atoms)), ALPHA, kernels)
    arrays = split(chain(atoms))
    np.testing.assert_array_equal(to_float64(evaluator.compute(*arrays)), np.zeros((atoms, 4)))
    assert evaluator.by_kind(*arrays) == {}
    with pytest.raises(ValueError, match="shape"):
        evaluator.compute(*split(chain(atoms + 1)))


def test_under_mx_compile():
    """The engine compiles only the kernels' route."""
    if _simt.backend() == "host":
        pytest.skip("the step is compiled only on a GPU")
    evaluator, arrays = Bonded(from_openmm(build(KINDS)), ALPHA, True), split(chain(ATOMS))
    compiled = to_float64(mx.compile(evaluator.compute)(*arrays))
    assert relative_rms(compiled, to_float64(evaluator.compute(*arrays))) < 3e-6


def test_self_check():
    for name, (error, limit) in compare_bonded().items():
        assert error < limit / 3, name
