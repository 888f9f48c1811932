"""A flexible cell can tilt beyond half a box, which OpenMM and GROMACS do not take."""

from dataclasses import replace

import mdtraj
import numpy as np
import openmm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import simulations
from mlx_md import files
from mlx_md.files.boxes import box_like, box_to_write
from mlx_md.jobs.reference import with_reference
from mlx_md.model.box import least_width, standard_form

TILTED = np.array([[3.0, 0, 0], [1.6, 3.1, 0], [-1.7, 1.9, 3.2]])
REDUCED = np.array([[3.0, 0, 0], [-1.4, 3.1, 0], [-0.3, -1.2, 3.2]])


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["a.xtc", "a.dcd"])
def test_every_file_has_the_same_lattice_in_reduced_form(name):
    system, positions, _ = simulations.water()
    files.write_pdb("a.pdb", system.topology, positions, TILTED)
    files.write_state("a.xml", positions, None, TILTED)
    with files.TrajectoryWriter(name, system.atoms, interval=1) as writer:
        writer.write(1, 0.002, positions, TILTED)
    for read in mdtraj.load(name, top="a.pdb"), mdtraj.load("a.pdb"):
        assert_allclose(read.unitcell_vectors[0], REDUCED, atol=1e-3)
        assert_allclose(read.xyz[0], positions, atol=1e-3)
    with open("a.xml") as stream:
        state = openmm.XmlSerializer.deserialize(stream.read())
    openmm.System().setDefaultPeriodicBoxVectors(*state.getPeriodicBoxVectors())
    assert_allclose(state.getPeriodicBoxVectors(asNumpy=True)._value, REDUCED, atol=1e-12)


def test_rounding_does_not_flip_a_dodecahedron_between_frames():
    box = np.array([[3.0, 0, 0], [0, 3, 0], [1.5000002, 1.4999998, 2.12]])
    np.testing.assert_array_equal(box_to_write(box), box)


@settings(derandomize=True, max_examples=50)
@given(*[st.lists(st.floats(-most, most), min_size=3, max_size=3) for most in (0.5, 0.1)])
def test_a_reduction_is_undone_for_the_box_that_came_before(tilts, changes):
    before, change = np.eye(3), np.eye(3)
    before[np.tril_indices(3, -1)], change[np.tril_indices(3, -1)] = tilts, changes
    after, _ = standard_form(before @ change)
    assert_allclose(np.linalg.solve(box_like(before, after), after), change, atol=1e-9)


def test_a_reference_does_not_jump_when_the_next_stage_has_a_reduced_box():
    system, positions, _ = simulations.water()
    before = system.box + np.diag([0.49 * system.box[0, 0], 0], -1)
    after = system.box + np.diag([0.51 * system.box[0, 0], 0], -1)
    files.write_state("old.xml", positions, None, before)
    start = files.Input(replace(system, box=standard_form(after)[0]), positions)
    atom = 3 * abs(positions[::3, 1] - system.box[1, 1] / 2).argmin()
    moved = with_reference(start, "old.xml", f"index {atom}")[1][atom]
    assert_allclose(moved, positions[atom] @ np.linalg.solve(before, after), atol=1e-9)


def test_a_box_that_fitted_the_cutoff_still_does_after_its_reduction():
    system, positions, _ = simulations.water()
    files.write_prepared("water.mlxmd", files.Input(system, positions))
    # A rhombic dodecahedron with a hexagonal base, whose last vector has just passed half a box.
    box = 2.55 * system.nonbonded.cutoff * np.array([[1, 0, 0], [0.5, 0.87, 0], [0.51, 0.29, 0.82]])
    files.write_state("end.xml", positions, None, box)
    written = files.read_state("end.xml").box
    assert least_width(written) < 2 * system.nonbonded.cutoff < least_width(box)
    read = files.read_input("water.mlxmd", "end.xml").system.box
    assert least_width(read) > 2 * system.nonbonded.cutoff
    multiples = read @ np.linalg.inv(box)
    assert_allclose(multiples, np.rint(multiples), atol=1e-12)
    assert np.linalg.det(multiples) == pytest.approx(1)
