"""Bonded terms and virtual sites, as they are stated to OpenMM."""

import dataclasses

import numpy as np
import pytest

import cases
from cases import openmm
from closed_forms import ENERGIES, minus_gradient
from force_field_helpers import ALPHA, chain, energies_by_kind, split, to_float64
from mlx_md import terms
from mlx_md.engine.checks.sample_molecule import sample_system, sample_terms
from mlx_md.files.to_openmm.bonded import bonded_forces
from mlx_md.files.to_openmm.sites import add_sites, sites_alone
from mlx_md.forces.bonded.force import Bonded
from site_kinds import KINDS, REAL, placed, system_with_sites


def particles(masses, forces=()):
    system = openmm.System()
    for mass in masses:
        system.addParticle(mass)
    for force in forces:
        system.addForce(force)
    return system


def test_every_form_has_the_energy_and_forces_of_the_plain_route():
    system, coarse, fine = sample_system()
    positions = (to_float64(coarse) + to_float64(fine))[:, :3]
    rarer = {n: sample_terms(type(t)) for n, t in system.tables.items() if type(t) in ENERGIES}
    system = dataclasses.replace(
        system,
        **rarer,
        torsions=dataclasses.replace(system.torsions, periodicity=system.torsions.periodicity - 1),
        pairs_14=terms.Pairs(),
        nonbonded=dataclasses.replace(system.nonbonded, exclusions=[]),
    )
    ours, energies, forces = Bonded(system, ALPHA, kernels=False), {}, 0
    for name, own in bonded_forces(system).items():
        by_class, more = cases.reference(particles([1] * system.atoms, own), positions)
        energies[name], forces = sum(by_class.values()), forces + more
    assert energies == pytest.approx(energies_by_kind(ours, positions), rel=2e-5)
    expected = to_float64(ours.compute(*split(positions)))[:, :3]
    np.testing.assert_allclose(forces, expected, 0, 2e-5 * np.abs(expected).max())


def test_every_kind_of_site_is_placed_and_passes_its_force_on():
    recipes = [(kind, [k % 4, REAL + k + 1, 7, 8, 9, 6]) for k, kind in enumerate(KINDS)]
    recipes.append(("3out", [9, 8, 7]))
    system, real = system_with_sites(recipes), chain(REAL)
    expected = placed(recipes, real)

    rigid, exact = particles(system.masses), sites_alone(system)
    add_sites(rigid, system, expected)
    for target in rigid, exact:
        given = np.pad(real, [(0, target.getNumParticles() - REAL), (0, 0)])
        positions = cases.with_sites_placed(target, given)
        np.testing.assert_allclose(positions[: system.atoms], expected, 0, 1e-10)

    pull = openmm.CustomExternalForce("-(x+2*y+3*z)")
    for site in system.site_atoms.tolist():
        pull.addParticle(site)
    exact.addForce(pull)
    forces = minus_gradient(lambda x: -(placed(recipes, x)[REAL:] @ [1, 2, 3]).sum(), real)
    np.testing.assert_allclose(cases.reference(exact, positions)[1][:REAL], forces, 0, 1e-6)
