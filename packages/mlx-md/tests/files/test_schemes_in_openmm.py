"""Nonbonded schemes taken from OpenMM, and stated to it, against their formulas in float64."""

from dataclasses import replace

import numpy as np
import openmm
import pytest

import cases
import input_samples as samples
import mlx_md
from mlx_md.cli.openmm_reference import openmm_reference
from mlx_md.files.to_openmm import to_openmm
from mlx_md.forces.libraries import dispersion_mesh
from mlx_md.terms import Pairs
from nonbonded_reference import PARTS, SCHEMES, energies, trimers

OTHERS = {
    "potential switch": {"cutoff": 1.0, "switch": 0.7, "electrostatics": "reaction-field"},
    "shift": {"cutoff": 1.0, "lj_modifier": "shift", "electrostatics": "reaction-field"},
}


@pytest.mark.parametrize("name", SCHEMES | OTHERS)
def test_the_reference_of_a_comparison_has_each_scheme(name):
    system, x = trimers(**(SCHEMES | OTHERS)[name], dispersion=True)
    repulsive = Pairs([[0, 2]], [0.01], [1e-11], [0])  # listed twice, and with no sigma
    system = replace(system, pairs_14=Pairs.joined([system.pairs_14, repulsive]))
    nb = system.nonbonded
    meshes = nb.alpha, nb.grid or (), nb.lj_alpha, nb.lj_grid or ()
    found = openmm_reference(to_openmm(system, x), x, *meshes).energies
    for part, energy in energies(system, x, system.box, nb.alpha, nb.lj_alpha).items():
        assert sum(found[term] for term in PARTS[part]) == pytest.approx(energy, abs=2e-3), part
    tail = nb.tail.coefficient / np.linalg.det(system.box) + nb.tail.constant
    assert found["dispersion_correction"] == pytest.approx(tail, rel=1e-5)


@pytest.mark.parametrize("method", ["LJPME", "CutoffPeriodic"])
def test_a_method_means_what_it_does_in_openmm(method):
    system, x = trimers(cutoff=1.0, switch=0.7, dispersion=True)
    stated = to_openmm(replace(system, box=system.box.diagonal()), x)
    (force,) = stated.getForces()
    force.setNonbondedMethod(getattr(force, method))
    force.setReactionFieldDielectric(30)
    force.setPMEParameters(3.0, 56, 56, 56)
    force.setLJPMEParameters(2.9, 56, 56, 54)
    copied = mlx_md.from_openmm(stated)
    nb = copied.nonbonded
    expected = energies(copied, x, copied.box, nb.alpha, nb.lj_alpha)
    expected["tail"] = nb.dispersion / np.linalg.det(copied.box)
    found = sum(cases.reference(stated, x)[0].values())
    assert found == pytest.approx(sum(expected.values()), abs=2e-3)
    assert nb.lj_grid == ((56, 56, 54) if method == "LJPME" else None)


def test_lj_pme_has_openmms_parameters_for_a_tolerance():
    system, x = trimers(cutoff=1.0, lj_pme=True, lj_modifier="shift", ewald_tolerance=1e-4)
    stated = to_openmm(system, x)
    alpha, *grid = stated.getForce(0).getLJPMEParametersInContext(samples.reference_context(stated))
    mesh = dispersion_mesh(system.nonbonded, system.box)
    assert mesh.alpha == pytest.approx(alpha)
    assert all(0 <= ours - theirs <= 1 for ours, theirs in zip(mesh.grid, grid, strict=True))


def test_an_inputs_openmm_system_has_the_scheme_that_was_asked_for(tmp_path):
    pdb = samples.save(tmp_path, "water.pdb", samples.pdb())
    options = {"lj_modifier": "force-switch", "electrostatics": "reaction-field"}
    loaded = mlx_md.read_input(pdb, forcefield="tip3p.xml", tail_correction=False, **options)
    expected = sum(energies(loaded.system, loaded.positions, loaded.system.box).values())
    assert samples.reference_energy(loaded) == pytest.approx(expected, rel=1e-8)
    assert loaded.openmm_system is loaded.openmm_system
    assert loaded.openmm_system.getNumConstraints() == samples.ATOMS
    assert isinstance(loaded.openmm_system.getForces()[-1], openmm.CMMotionRemover)
