"""Restraints on positions, dihedrals and distances, against their formulas in float64."""

import dataclasses
import functools
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import norm

import cases
import mlx_md
from closed_forms import flat_bottom, minus_gradient, phi
from force_field_helpers import ROUTES, chain, split, to_float64
from mlx_md import DihedralRestraints, DistanceRestraints, Restraints, _simt, terms
from mlx_md.engine.checks import restraints as checks
from mlx_md.files import Input, prepared, write_prepared
from mlx_md.forces.interface import Configuration, Lists, Setup, Wanted
from mlx_md.forces.restraints.links import DihedralForce, DistanceForce
from mlx_md.forces.restraints.positions import PositionForce
from mlx_md.forces.restraints.reference import carried
from mlx_md.system import MixedLennardJones, Nonbonded, System
from simulations import on_cpu, same_state, water

both_routes = pytest.mark.parametrize("kernels", ROUTES.values(), ids=ROUTES)
BOX = 3 * cases.SHAPES["octahedron"]
IMAGES = np.array(list(itertools.product(range(-3, 4), repeat=3)))
# Three chains of four atoms, which do not interact, and lie across the faces of the box.
POSITIONS = chain(12) + np.array([[0.1, 0, 0], [2.2, 0.3, 0.2], [-0.5, 1.9, 2]]).repeat(4, axis=0)
REFERENCE = POSITIONS + np.random.default_rng(0).normal(0, 0.08, POSITIONS.shape)


@functools.cache
def chains():
    nothing, pairs = np.zeros(12), np.array([(k, k + 1) for k in range(12) if k % 4 != 3])
    nonbonded = Nonbonded(
        nothing, MixedLennardJones(nothing, nothing), [], 0.9, alpha=3.0, grid=(8, 8, 8)
    )
    bonds = terms.Bonds(pairs, [0.15] * 9, [5e4] * 9)
    return System(nothing + 30, BOX, nonbonded, [], [], np.arange(12) // 4, True, bonds=bonds)


def all_kinds():
    return [
        Restraints([0, 5], (0, 0, 800), REFERENCE),
        DihedralRestraints([[0, 1, 2, 3], [2, 3, 4, 5]], [50, 20], [1, -2], 0.1),
        Restraints([5, 9], 300, REFERENCE, radius=0.02, scaling="all"),
        DistanceRestraints([[0, 8], [1, 9]], 200, upper=0.5, labels=[7, 7]),
    ]


def simulation_of(restraints=None, of_system=(), integrator=None, **options):
    system = dataclasses.replace(chains(), restraints=of_system) if of_system else chains()
    integrator = integrator or mlx_md.Langevin(0.002, 300)
    return mlx_md.Simulation(
        system, integrator, POSITIONS, restraints=restraints, **{"seed": 1} | options
    )


def nearest(d, box):
    images = d + IMAGES @ box
    return images[norm(images, axis=1).argmin()]


def assert_right(kind, sets, energy, kernels, positions=POSITIONS, box=BOX):
    """`energy` takes positions and a box."""
    force = kind(sets, Setup(chains(), positions, box, kernels))
    coarse, fine = split(positions)
    lists, on_device = Lists((), {}, {}), _simt.to_device(box)
    parameters = {**force.parameters, **force.derive(force.parameters)}
    at = Configuration(on_device, parameters, None, coarse, fine, None, coarse, lists)
    result = force.evaluate(at, Wanted(energies=True, virial=True))
    assert to_float64(result.energies)[:, 3].sum() == pytest.approx(energy(positions, box), 2e-5)
    forces = minus_gradient(lambda x: energy(x, box), positions)
    virial = minus_gradient(lambda s: energy(positions @ s, box @ s), np.eye(3))
    for ours, expected in (to_float64(result.forces)[:, :3], forces), (result.virial, virial):
        ours = ours if isinstance(ours, np.ndarray) else to_float64(ours)
        np.testing.assert_allclose(ours, expected, 0, 2e-5 * np.abs(expected).max() + 1e-5)


@both_routes
@pytest.mark.parametrize("scaling", ["all", "no"])
def test_force_constants_for_each_atom_and_axis_in_several_sets(scaling, kernels):
    each = np.random.default_rng(1).uniform(0, 900, (4, 3))
    sets = [
        Restraints([7, 2, 2, 11], each, REFERENCE, scaling=scaling),
        Restraints([2, 3, 3], (0, 0, 400), REFERENCE + 0.1, scaling=scaling),
        Restraints([0, 1], [[10], [500]], REFERENCE, scaling=scaling),
    ]

    def energy(x, box):
        scale = np.linalg.solve(BOX, box) if scaling == "all" else np.eye(3)
        near, far = (np.square(x - r @ scale) / 2 for r in (REFERENCE, REFERENCE + 0.1))
        by_axis = (each * near[[7, 2, 2, 11]]).sum() + 400 * far[[2, 3], 2].sum()
        return by_axis + 10 * near[0].sum() + 500 * near[1].sum()

    assert_right(PositionForce, sets, energy, kernels)


@both_routes
@pytest.mark.parametrize("radius", [0.08, -0.08])
@pytest.mark.parametrize("axes", [(1, 1, 1), (1, 1, 0), (0, 1, 1), (1, 0, 0), (0, 0, 1)], ids=str)
def test_flat_bottoms_of_each_shape(axes, radius, kernels):
    def energy(x, box):
        beyond = norm((x - REFERENCE) * axes, axis=1) - abs(radius)
        assert (beyond > 0).any()
        assert (beyond < 0).any()
        return 350 * np.square(beyond[beyond * radius > 0]).sum()

    sets = [Restraints(range(12), 700 * np.array(axes), REFERENCE, radius=radius, scaling="no")]
    assert_right(PositionForce, sets, energy, kernels)


@both_routes
def test_dihedrals_within_and_between_molecules(kernels):
    atoms = [[0, 1, 2, 3], [7, 6, 5, 4], [8, 9, 10, 11], [2, 3, 4, 5], [1, 8, 9, 6]]
    k, widths = np.array([10, 20, 30, 40, 50]), np.array([0.1, 0, 0.5, 0.2, 0.3])

    def dihedrals(x, box):
        for row in atoms:
            steps = [nearest(d, box) for d in np.diff(x[row], axis=0)]
            yield phi(*np.cumsum([np.zeros(3), *steps], axis=0))

    angles = np.fromiter(dihedrals(POSITIONS, BOX), float) + np.array([3, -3, 0.4, 7.3, -1])

    def energy(x, box):
        off = np.abs(np.angle(np.exp(1j * (np.fromiter(dihedrals(x, box), float) - angles))))
        return (k / 2 * np.maximum(off - widths, 0) ** 2).sum()

    parts = slice(2), slice(2, None)
    sets = [DihedralRestraints(atoms[p], k[p], angles[p], widths[p]) for p in parts]
    assert_right(DihedralForce, sets, energy, kernels)


@settings(max_examples=16, derandomize=True, deadline=None)
@given(seed=st.integers(0, 999), shape=st.sampled_from(list(cases.SHAPES)), kernels=st.booleans())
def test_labelled_distances_take_the_nearest_image_in_any_box(seed, shape, kernels):
    random, box = np.random.default_rng(seed), 3 * cases.SHAPES[shape]
    positions = chain(12) + (random.uniform(-0.5, 1.5, (3, 3)) @ box).repeat(4, axis=0)
    pairs = np.array([random.choice(12, 2, replace=False) for _ in range(10)])
    labels = random.integers(5, size=10)
    bounds, k = np.sort(random.uniform(0, 1.8, (5, 3))), random.uniform(100, 900, 5)

    def energy(x, box):
        r = np.array([norm(nearest(x[a] - x[b], box)) for a, b in pairs])
        means = {label: (r[labels == label] ** -6).sum() ** (-1 / 6) for label in labels}
        alone = 40 / 2 * (r[0] - 0.05) ** 2
        return alone + sum(flat_bottom(mean, *bounds[n], k[n]) for n, mean in means.items())

    fields = dict(zip(("lower", "upper", "linear_from"), bounds[labels].T, strict=True))
    sets = [
        DistanceRestraints(pairs, k[labels], **fields, labels=labels),
        DistanceRestraints(pairs[0], 40, upper=0.05, labels=labels[0]),
    ]
    assert_right(DistanceForce, sets, energy, kernels, positions, box)


def test_the_reference_follows_the_box_as_its_scaling_says():
    new_box, x = BOX * [1.1, 0.9, 1.05], chain(12) + 1
    scalings = {"no": [0, 1], "all": [4, 5], "com": [8, 11]}
    sets = [Restraints(atoms, reference=x, scaling=name) for name, atoms in scalings.items()]
    simulation = simulation_of(sets)
    simulation.set_positions(POSITIONS, new_box)
    still, scaled, rigid = (each.reference for each in simulation.restraints)
    np.testing.assert_allclose(still[:2], x[:2], atol=1e-6)
    for ours, expected in zip(scaled[4:6], x[4:6] * [1.1, 0.9, 1.05], strict=True):
        assert norm(nearest(ours - expected, new_box)) < 1e-6
    np.testing.assert_allclose(rigid[11] - rigid[8], x[11] - x[8], atol=1e-6)
    assert norm(rigid[8] - x[8]) > 0.05
    moved = np.array(carried(chains(), sets, x, BOX, new_box))
    simulation.set_positions(moved[chains().molecules, range(12)])
    assert simulation.energy_terms()["restraints"] < 1e-6


def test_the_virial_is_the_slope_of_the_energy_in_a_volume_move():
    def strained(factors):
        scale = mlx_md.Integrator(lambda state: mlx_md.scale_box(state, factors), 0.001)
        simulation = simulation_of(all_kinds(), integrator=scale)
        simulation.run(1)
        return simulation

    at_rest = strained([1.0, 1.0, 1.0])
    virial = np.diag(at_rest.pressure_tensor()) * at_rest.volume() * 0.0602214076
    for axis, step in enumerate(0.001 * np.eye(3)):
        more, less = (strained((1 + s).tolist()).potential_energy() for s in (step, -step))
        assert virial[axis] == pytest.approx((less - more) / 0.002, abs=1e-3 * np.abs(virial).max())


def test_minimizing_meets_restraints_that_can_be_met():
    sets = [
        Restraints([0], (0, 0, 1000), REFERENCE + 0.2),
        DihedralRestraints([0, 1, 2, 3], 100, 2.0, 0.1),
        DistanceRestraints([3, 8], lower=0.4, upper=0.4),
    ]
    simulation = simulation_of(sets)
    simulation.minimize(tolerance=0.05)
    x = simulation.positions
    assert x[0, 2] == pytest.approx(REFERENCE[0, 2] + 0.2, abs=2e-3)
    assert phi(*x[:4]) == pytest.approx(2.0, abs=0.11)
    assert norm(nearest(x[3] - x[8], BOX)) == pytest.approx(0.4, abs=2e-3)


def test_only_position_restraints_stop_the_removal_of_momentum():
    _, dihedrals, positions, distances = all_kinds()
    assert simulation_of([dihedrals, distances]).degrees_of_freedom == 33
    assert simulation_of(of_system=[positions]).degrees_of_freedom == 36


def test_the_restraints_of_a_system_stay_when_others_are_assigned():
    own = [Restraints([0, 1], 500), DihedralRestraints([4, 5, 6, 7], 30)]
    simulation = simulation_of(all_kinds(), of_system=own)
    alone = simulation_of(of_system=own)
    assert alone.restraints is None
    assert alone.energy_terms()["dihedral_restraints"] < 1e-8
    simulation.run(40)
    before = simulation.energy_terms()
    simulation.restraints = simulation.restraints
    assert simulation.energy_terms() == pytest.approx(before, abs=1e-3)
    simulation.restraints, alone.positions = None, simulation.positions
    assert simulation.energy_terms() == pytest.approx(alone.energy_terms(), abs=1e-3)
    assert min(alone.energy_terms()[k] for k in ("restraints", "dihedral_restraints")) > 0.01


def test_each_set_has_a_force_constant_that_scales_it():
    simulation = simulation_of(all_kinds())
    assert simulation.restraint_force_constant == [800, 300]
    for kind in "restraint", "dihedral_restraint", "distance_restraint":
        name = f"{kind}_force_constant"
        linear = np.sum(simulation.energy_derivative(name) * simulation.parameters[name])
        assert linear == pytest.approx(simulation.energy_terms()[f"{kind}s"], rel=1e-4)
    simulation.restraint_force_constant = [836.8, 0]
    expected = 836.8 / 2 * np.square(POSITIONS - REFERENCE)[[0, 5], 2].sum()
    assert simulation.energy_terms()["restraints"] == pytest.approx(expected, rel=1e-4)
    assert simulation.restraints[0].force_constant.tolist() == [0, 0, 836.8]
    simulation.restraint_force_constant = 5
    assert simulation.restraint_force_constant == [5, 5]


@on_cpu
def test_a_prepared_system_and_a_checkpoint_carry_restraints_on(tmp_path):
    sets = [*all_kinds(), Restraints(range(2)), DihedralRestraints([4, 5, 6, 7], 30)]
    barostat = mlx_md.MonteCarloBarostat(every=2)
    whole = simulation_of(of_system=sets, barostat=barostat)
    whole.run(9)
    whole.save_checkpoint(tmp_path / "run")
    write_prepared(tmp_path / "system", Input(whole.system, whole.positions))
    system, later = prepared.read_prepared(tmp_path / "system").system, whole.positions
    resumed = mlx_md.Simulation(system, whole.integrator, later, barostat=barostat)
    resumed.load_checkpoint(tmp_path / "run")
    for simulation in whole, resumed:
        simulation.run(9)
    assert whole.statistics()["volume moves accepted"]
    assert same_state(whole, resumed)

    for index, change in (0, {"force_constant": 800}), (3, {"labels": None}):
        other = [*sets[:index], dataclasses.replace(sets[index], **change), *sets[index + 1 :]]
        with pytest.raises(ValueError, match=r"another choice of \w*restraints: they differ"):
            simulation_of(other, barostat=barostat).load_checkpoint(tmp_path / "run")


def test_replicas_with_other_bounds_are_stacked():
    def replicas():
        windows = (DistanceRestraints([0, 4], 900, lower=r, upper=r) for r in (0.3, 1.2))
        return [simulation_of([*all_kinds(), window]) for window in windows]

    stacked, alone = (mlx_md.Ensemble(replicas(), stacked=each) for each in (True, False))
    assert stacked.stacked
    for ensemble in stacked, alone:
        ensemble.run(10)
    ours, expected = (np.array([s.positions for s in e.simulations]) for e in (stacked, alone))
    np.testing.assert_allclose(ours, expected, atol=1e-5)
    assert np.abs(ours[0] - ours[1]).max() > 1e-3


def test_selections_are_matched_in_order():
    system, positions, _ = water()
    columns = "element O and resid 1 to 3", "element O and resid 4 to 6"
    restraints = DistanceRestraints(columns, 2, upper=0)
    simulation = mlx_md.Simulation(system, mlx_md.Verlet(0.001), positions, restraints=restraints)
    near = positions @ np.linalg.inv(system.box) % 1 @ system.box
    expected = sum(norm(nearest(near[k] - near[k + 9], system.box)) ** 2 for k in (0, 3, 6))
    assert simulation.energy_terms()["distance_restraints"] == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ValueError, match=r"as many atoms: \[3, 1\]"):
        simulation.restraints = DistanceRestraints((columns[0], "index 20"), upper=0)


FAULTS = {
    "not negative, not -1": lambda: Restraints([0], (0, -1, 0)),
    r"force_constant has the shape \(2,\)": lambda: Restraints([0, 1], [5, 6]),
    "same force constant along": lambda: Restraints([0], (1, 2, 0), radius=0.1),
    "scaling must be one of": lambda: Restraints([0], scaling="yes"),
    r"shape \(n, 4\)": lambda: DihedralRestraints([0, 1, 2]),
    "names an atom twice": lambda: DihedralRestraints([0, 1, 2, 0]),
    "half width": lambda: DihedralRestraints([0, 1, 2, 3], half_width=-1),
    "lower <= upper": lambda: DistanceRestraints([0, 1], lower=0.5, upper=0.4),
    "cannot restrain atom 12": lambda: DistanceRestraints([0, 12], upper=1),
    "other bounds": lambda: DistanceRestraints([[0, 1], [0, 2]], upper=[1, 2], labels=0),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named(message):
    with pytest.raises(ValueError, match=message):
        simulation_of(FAULTS[message]())


@pytest.mark.parametrize("force", checks.FORCES)
def test_self_check(force):
    for name, (error, limit) in checks.compare(force).items():
        assert error < limit / 3, name
