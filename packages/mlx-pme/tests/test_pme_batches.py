"""Batches, open space and channels: each structure against its own float64 sum."""

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pme_reference as reference
from mlx_pme import PME, DispersionPME, Ewald, _inputs, _simt, _sum
from mlx_pme._whole import arguments, check, coarse, kernels, routes, structures
from pme_arrays import array, on_gpu
from pme_reference import OCTAHEDRON, TRICLINIC, TURN, coulomb, ions, rms_error, worst_error

OPEN = np.zeros((3, 3))
BOXES = np.stack([TRICLINIC, OPEN, 0.35 * OCTAHEDRON @ TURN, np.diag([1, -1.5, 3]), TRICLINIC])
SIZES = [37, 9, 2, 20, 0]


def exact(x, q, box):
    if box.any():
        return coulomb(x, q, box)
    d = x[:, None] - x[None]
    inverse = 1 / (np.linalg.norm(d, axis=2) + np.diag(np.full(len(x), np.inf)))
    forces = q[:, None] * ((q * inverse**3)[:, :, None] * d).sum(axis=1)
    return reference.Sum(q @ inverse @ q / 2, forces, inverse @ q)


def exact_batch(x, q, boxes, batch):
    energies, forces, potential = np.zeros(len(boxes)), np.zeros_like(x), np.zeros_like(q)
    for k in np.unique(batch):
        own = batch == k
        energies[k], forces[own], potential[own] = exact(x[own], q[own], boxes[k])
    return reference.Sum(energies, forces, potential)


def shuffled(boxes, sizes):
    """Atoms in any order, and in any image."""
    parts = [
        ions(n, box if box.any() else TRICLINIC, n) for n, box in zip(sizes, boxes, strict=True)
    ]
    batch = np.repeat(np.arange(len(sizes)), sizes)
    x, q = (np.concatenate(column) for column in zip(*parts, strict=True))
    random = np.random.default_rng(0)
    x += np.einsum("nk,nkl->nl", random.integers(-1, 2, x.shape), boxes[batch])
    order = random.permutation(len(x))
    return x[order], q[order], batch[order]


X, Q, BATCH = shuffled(BOXES, SIZES)
EXPECTED = exact_batch(X, Q, BOXES, BATCH)


@pytest.fixture(params=["waves", "mesh", "Ewald", "plain", "coarse"])
def solver(request, monkeypatch):
    """Made for a box smaller than most that it gets."""
    if request.param == "mesh":
        monkeypatch.setattr(structures, "FEW_ATOMS", 0)
    if request.param == "plain":
        monkeypatch.setattr(_simt.Route, "use_kernels", lambda _: False)
    if request.param == "coarse":  # as under `mx.compile` on the CPU
        monkeypatch.setattr(routes, "readable", lambda *_: False)
    # CUDA would take seconds to compile each of the plain route's gathers.
    with mx.stream(mx.cpu if request.param in ("plain", "coarse") else mx.default_device()):
        yield (Ewald if request.param == "Ewald" else PME).from_tolerance([1, 1, 1], 1.5, 1e-5)


def test_each_structure_has_its_own_energy_forces_and_potential(solver):
    def energy(x, weights):
        return (solver.energy(x, array(Q), array(BOXES), batch=mx.array(BATCH)) * weights).sum()

    weights = np.arange(1.0, 6)
    slope, energies = mx.grad(energy, argnums=(0, 1))(array(X), array(weights))
    assert np.array(energies) == pytest.approx(EXPECTED.energy, abs=1e-4)
    for k in range(4):
        own = k == BATCH
        assert rms_error(np.array(slope)[own] / -weights[k], EXPECTED.forces[own]) < 2e-5
    assert worst_error(solver.potential(X, Q, BOXES, batch=BATCH), EXPECTED.potential) < 3e-5


@pytest.mark.parametrize("function", ["energy", "potential"])
def test_second_derivatives_by_positions_charges_and_boxes(solver, function):
    boxes = BOXES[:3]
    x, q, batch = shuffled(boxes, [5, 3, 2])
    point, random = [x, q, boxes], np.random.default_rng(1)
    first, second = ([0.1 * random.normal(size=v.shape) for v in point] for _ in range(2))
    first[2][1] = second[2][1] = 0  # open space stays open
    weights = random.normal(size=3 if function == "energy" else 10)

    def in_float64(a, b):
        moved = (v + a * d + b * e for v, d, e in zip(point, first, second, strict=True))
        return getattr(exact_batch(*moved, batch), function) @ weights

    def along_first(b):
        def value(a):
            moved = (
                array(v) + a * array(d) + b * array(e)
                for v, d, e in zip(point, first, second, strict=True)
            )
            return (getattr(solver, function)(*moved, batch=batch) * array(weights)).sum()

        return mx.grad(value)(mx.array(0.0))

    slopes = [reference.slope(lambda a, b=b: in_float64(a, b), 0, 1, 1e-4) for b in (-1e-3, 1e-3)]
    slope, curvature = mx.value_and_grad(along_first)(mx.array(0.0))
    assert slope.item() == pytest.approx(np.mean(slopes), rel=2e-4, abs=2e-5)
    assert curvature.item() == pytest.approx(np.diff(slopes)[0] / 2e-3, rel=5e-4, abs=5e-5)


def test_a_third_derivative():
    """The energy of Coulomb's law goes as one over the scale."""
    pme = PME.from_tolerance(BOXES, 1.5, 1e-6)

    def energy(scale):
        return pme.energy(scale * array(X), Q, scale * array(BOXES), batch=BATCH).sum()

    third = mx.grad(mx.grad(mx.grad(energy)))(mx.array(1.0)).item()
    assert third == pytest.approx(-6 * EXPECTED.energy.sum(), rel=5e-3)
    with pytest.raises(ValueError, match="so high a derivative"):
        mx.vmap(mx.grad(mx.grad(mx.grad(energy))))(mx.ones(2))


def test_channels_do_not_interact(solver):
    other = 1e-3 * np.random.default_rng(1).normal(size=len(Q))
    expected, both = exact_batch(X, other, BOXES, BATCH), np.c_[Q, other]
    energies = np.array(solver.energy(X, both, BOXES, batch=BATCH))
    assert energies[:, 0] == pytest.approx(EXPECTED.energy, abs=1e-4)
    assert energies[:, 1] == pytest.approx(expected.energy, abs=2e-10)
    potential = np.array(solver.potential(X, both, BOXES, batch=BATCH))
    assert worst_error(potential[:, 1], expected.potential) < 3e-5
    assert solver.energy(X, both, TRICLINIC).shape == (2,)


def test_vmap_over_structures_that_are_padded_with_uncharged_atoms(solver):
    x, q = np.zeros((5, 40, 3)), np.zeros((5, 40))
    for k, size in enumerate(SIZES):
        x[k, :size], q[k, :size] = X[k == BATCH], Q[k == BATCH]
        x[k, size:] = x[k, 0]  # all in the place of a real atom
    energies, slopes = mx.vmap(mx.value_and_grad(solver.energy, (0, 1)))(*map(array, (x, q, BOXES)))
    assert np.array(energies) == pytest.approx(EXPECTED.energy, abs=1e-4)
    assert rms_error(-slopes[0][0, :37], EXPECTED.forces[BATCH == 0]) < 2e-5
    assert not np.array(slopes[0])[q == 0].any()
    assert np.isfinite(np.array(slopes[1])).all()


def test_under_vmap_a_bad_value_gives_nan_for_its_own_copy():
    pme, (x, q) = PME.from_tolerance(TRICLINIC, 0.9), ions(6)
    good = [x, q, TRICLINIC[None], np.zeros(6, int), np.array([[0, 1]])]
    faults = [(0, np.nan), (0, 1e30), (0, x[2]), (1, np.inf), (2, np.diag([2, 2, 0]))]
    faults += [(2, 1e4 * TRICLINIC), (3, 1), (3, -1), (4, [0, 6])]
    stacks = [np.stack([value] * (len(faults) + 1)) for value in good]
    for copy, (argument, value) in enumerate(faults, start=1):
        stacks[argument][copy, 0] = value

    def energy(x, q, box, batch, exclusions):
        return pme.energy(x, q, box, None, exclusions, batch=batch).sum()

    for found in mx.vmap(mx.value_and_grad(energy))(*map(mx.array, stacks)):
        assert np.isfinite(np.array(found)[0]).all()
        assert not np.isfinite(np.array(found)[1:]).any()


def test_a_few_atoms_in_a_vast_box_take_the_mesh(monkeypatch):
    monkeypatch.setattr(_sum, "MAX_WAVES", 100)
    pme = PME.from_tolerance(TRICLINIC, 0.9)
    monkeypatch.delattr(kernels._Launches, "over_waves")
    x, q = ions(8)
    assert pme.energy(x, q, TRICLINIC).item() == pytest.approx(exact(x, q, TRICLINIC).energy, 1e-3)


def test_madelung_constants_in_one_batch():
    fcc = (1 - np.eye(3)) / 2
    crystals = [  # the box, the cation's neighbour, and the constant at that distance
        (np.eye(3), [0.5, 0.5, 0.5], 1.762674773),  # caesium chloride
        (fcc, [0.5, 0, 0], 1.747564595),  # rock salt
        (fcc, [0.25, 0.25, 0.25], 1.638055053),  # zinc blende
        (OPEN, [0, 0.7, 0], 1.0),
    ]
    boxes, anions, constants = map(np.array, zip(*crystals, strict=True))
    x = np.stack([0 * anions, anions], axis=1).reshape(-1, 3)
    pme, batch = PME.from_tolerance(boxes, 0.9, 1e-6), np.repeat(np.arange(4), 2)
    expected = -constants / np.linalg.norm(anions, axis=1)
    assert np.array(pme.energy(x, [1, -1] * 4, boxes, batch=batch)) == pytest.approx(expected, 3e-6)
    potential = np.array(pme.potential(x, [1, -1] * 4, boxes, batch=batch))
    assert potential[::2] == pytest.approx(expected, 3e-6)


@pytest.mark.parametrize(("method", "power"), [(PME, 1), (DispersionPME, 6)])
def test_open_space_has_the_bare_law_at_any_distance_less_the_exclusions(method, power):
    x, q = ions(50, 4 * TRICLINIC)
    i, j = (a[1:] for a in np.triu_indices(50, 1))
    energy = q[i] * q[j] @ np.linalg.norm(x[i] - x[j], axis=1) ** -power * (1 if power == 1 else -1)
    result = method.from_tolerance(None, 0.5).compute(x + 1e4, q, None, None, [(1, 0)], virial=True)
    assert result.energy.item() == pytest.approx(energy, rel=1e-5)
    assert mx.trace(result.virial).item() == pytest.approx(power * energy, rel=1e-4)


def test_a_batch_of_slabs():
    boxes = np.array([[[1.5, 0, 0], [0.5, 1.25, 0], [0.25, 0, 6]], np.diag([1, 1.25, 5])])
    x, q, batch = shuffled(boxes * [[1], [1], [0]] + np.diag([0, 0, 1e-3]), [4, 3])
    x[:, 2] = np.linspace(-0.5, 0.5, 7) + 20 * batch
    pme = PME.from_tolerance(boxes, 1.0, 1e-6, slab=True)
    expected = [
        reference.coulomb_in_two_dimensions(x[batch == k], q[batch == k], boxes[k]) for k in (0, 1)
    ]
    assert np.array(pme.energy(x, q, boxes, batch=batch)) == pytest.approx(expected, abs=3e-5)
    stretched = array(x) * array([[[1, 1, 1]], [[1, 1, 40]]])
    found = mx.vmap(lambda x: pme.energy(x, q, boxes, batch=batch))(stretched)
    assert np.isfinite(np.array(found)).tolist() == [[True, True], [False, False]]


@settings(max_examples=25)
@given(st.integers(0, 2**32 - 1), st.integers(1, 400), st.floats(0.2, 1.5))
def test_the_search_finds_every_pair_once_in_any_cell(seed, atoms, cutoff):
    """With so small an alpha, a single pair at the cutoff shows."""
    random = np.random.default_rng(seed)
    box = (
        np.diag(random.uniform(0.7, 4, 3)) + np.tril(random.uniform(-1.5, 1.5, (3, 3)), -1)
    ) @ TURN
    x = ions(atoms, box * random.choice([0.4, 1]), seed)[0]
    x[:3] -= (x[:3] @ np.linalg.inv(box))[:, :1] * box[0]  # onto a face
    q = random.uniform(0.5, 1, atoms)
    low, high = (reference.pair_sum(x, q, box, 0.1, cutoff + d).energy for d in (-1e-5, 1e-5))
    found = PME(0.1, (8, 8, 8), cutoff).compute(x, q, box).terms["direct"]
    assert low * (1 - 3e-6) <= found <= high * (1 + 3e-6)


def test_a_new_cell_mesh_or_size_compiles_nothing(monkeypatch):
    def step(pme, atoms, box):
        x, q = map(array, ions(atoms, box))
        mx.eval(mx.grad(lambda q: mx.square(mx.grad(pme.energy)(x, q, box)).sum())(q))
        pme.compute(x, q, box)

    step(PME.from_tolerance(TRICLINIC, 0.9), 8, TRICLINIC)
    step(PME(3.0, (20, 20, 20), 0.9), 8, TRICLINIC)
    monkeypatch.delattr(_simt.Kernel, "_build")
    step(PME.from_tolerance(OCTAHEDRON, 1.1, 2e-4), 30, OCTAHEDRON)
    step(PME(2.5, (17, 23, 19), 1.0), 30, OCTAHEDRON)


@pytest.mark.parametrize("kernel", ["direct", "exclusions", "waves", "influence", "finish"])
def test_the_self_check_finds_a_wrong_kernel(monkeypatch, kernel):
    launch = _simt.Kernel.launch

    def wrong(self, *arguments):
        first, *rest = launch(self, *arguments)
        return [1.01 * first if self.source.function == kernel else first, *rest]

    monkeypatch.setattr(_simt.Kernel, "launch", wrong)
    assert sum(error > limit for error, limit in check.every_kernel().values()) >= 1


def test_sound_arrays_on_the_device_cost_two_small_reads(monkeypatch):
    """On CUDA a read of over 64 values waits twice and empties MLX's cache of buffers."""
    x, q, exclusions = map(mx.array, reference.water(27, TRICLINIC))
    pme, box, sizes = PME(3.0, (20, 20, 20), 0.9), array(TRICLINIC), []
    calls = [lambda: pme.compute(x, q, box, None, exclusions)]
    calls.append(lambda: mx.grad(pme.energy)(x, q, box, None, exclusions))
    calls[0]()
    for module in _inputs, _sum, arguments:
        monkeypatch.setattr(module, "to_host", lambda a: sizes.append(a.size) or _simt.to_host(a))
    for call in calls:
        sizes.clear()
        call()
        assert len(sizes) == 2
        assert max(sizes) <= 64


@pytest.mark.parametrize("tolerance", [1e-2, 1e-3, 1e-4, 1e-5])
def test_the_coarse_mesh_keeps_the_tolerance_in_a_traced_box(monkeypatch, tolerance):
    x, q = ions(100, TRICLINIC)
    pme = PME.from_tolerance(TRICLINIC, 0.7, tolerance)
    expected = coulomb(x, q, TRICLINIC).forces
    for module in routes, coarse:
        monkeypatch.setattr(module, "readable", lambda *_: False)
    monkeypatch.setattr(_sum.EwaldSum, "_verify", lambda *_, **__: None)
    monkeypatch.setattr(_sum.EwaldSum, "_serving", lambda self, _: self._reciprocal)
    with mx.stream(mx.cpu):
        slope = mx.grad(pme.energy)(array(x), q, TRICLINIC)
        assert rms_error(-slope, expected) < tolerance
        assert mx.isnan(pme.energy(x, q, 2 * TRICLINIC))


def test_a_training_step_with_pairs_can_be_traced_on_any_device():
    """The CPU takes too long to compile it. Other tests check what it would run."""
    pme, boxes = PME.from_tolerance(BOXES, 0.9), array(BOXES)

    @mx.compile
    @mx.grad
    def step(q, x, batch, pairs):
        def energy(x):  # a product with a scalar, which MLX's fusion once could not take
            return pme.energy(2 * x, 2 * q, boxes, pairs, batch=batch).sum()

        slope = mx.grad(energy)(x)
        return mx.square(slope).sum() + pme.potential(x, q, boxes, pairs, batch=batch).sum()

    pairs = mx.zeros(9, mx.int32), mx.zeros(9, mx.int32), mx.zeros((9, 3), mx.int32)
    assert step(array(Q), array(X), mx.array(BATCH), pairs).shape == Q.shape


@pytest.mark.skipif(not on_gpu(), reason="the CPU's kernels cannot be traced")
def test_a_compiled_training_step_takes_any_cells():
    pme = PME.from_tolerance([1, 1, 1], 1.5, 1e-5)

    @mx.compile
    @mx.value_and_grad
    def loss(q, x, boxes, batch):
        return mx.square(mx.grad(lambda x: pme.energy(x, q, boxes, batch=batch).sum())(x)).sum()

    for scale in 1, 2:
        value, slope = loss(array(Q), array(scale * X), array(scale * BOXES), mx.array(BATCH))
        assert value.item() == pytest.approx(np.square(EXPECTED.forces).sum() / scale**4, 1e-4)
        assert np.array(slope) @ Q == pytest.approx(4 * value.item(), 1e-4)
