"""The lazy call of a run loop, and the kernels behind it."""

import mlx.core as mx
import numpy as np
import pytest

from mlx_pme import PME, Ewald, _convolution, _kernels, _plain, _pme, _simt
from pme_arrays import array, compiled, traced
from pme_reference import (
    DODECAHEDRON,
    OCTAHEDRON,
    TRICLINIC,
    TURN,
    ions,
    mesh_sum,
    rms_error,
    water,
    worst_error,
)

GRID = (25, 27, 32)
COARSE = (8, 10, 6)  # one stage an axis, and the Nyquist frequencies count
PADDING = [1e15, 1e15, 1e15, 0]


def assert_matches(found, pme, x, q, box, limit=3e-5):
    expected = mesh_sum(x, q, box, pme.alpha, pme.grid, pme.order)
    found = np.array(found) / pme.prefactor
    assert worst_error(found[:, :3], expected.forces) < limit
    assert rms_error(found[:, :3], expected.forces) < limit / 10
    assert worst_error(found[:, 3], q * expected.potential / 2) < limit


@pytest.mark.parametrize(
    ("grid", "order"),
    [
        (GRID, 4),
        (GRID, 5),
        ((22, 16, 39), 6),  # radices 11, 16 and 13, and an odd number of lines to pair
        (COARSE, 5),
        ((31, 37, 41), 5),  # MLX's FFT
        ((6, 6, 6), 6),  # MLX's FFT, as the padding wraps twice
    ],
)
def test_mesh_matches_float64(grid, order):
    pme = PME(3.0, grid, 0.9, order, prefactor=2.5)
    x, q = ions(104)
    x += np.random.default_rng(0).integers(-1, 2, x.shape) @ TRICLINIC
    rows = array(np.c_[x, q])
    found = pme.mesh(rows, array(TRICLINIC))
    assert_matches(found, pme, np.array(rows, float)[:, :3], q, TRICLINIC)


def test_a_mesh_of_three_stages_and_five_launches():
    pme = PME(3.0, (175, 90, 100), 0.9)
    box = TRICLINIC * [[8], [4], [4]]
    x, q = ions(104)
    x -= 1  # around the corner
    assert_matches(compiled(pme.mesh)(array(np.c_[x, q]), array(box)), pme, x, q, box)


def test_the_fused_convolution_is_right_up_to_the_nyquist_frequencies():
    pme = PME(25.0, GRID, 0.9)
    x, q = ions(104)
    assert_matches(pme.mesh(array(np.c_[x, q]), array(TRICLINIC)), pme, x, q, TRICLINIC, 1e-4)


def test_every_smooth_size_up_to_512_is_fused_within_a_gpus_scratch(monkeypatch):
    asked = []

    def kernel(*arguments, **options):
        asked.append(options["scratch"])
        return _simt.Kernel(*arguments, **options)

    monkeypatch.setattr(_convolution, "backend", lambda: "metal")
    monkeypatch.setattr(_convolution, "to_device", lambda table: table)
    monkeypatch.setattr(_convolution, "Kernel", kernel)
    for size in {_pme._smooth(size) for size in range(6, 513)}:
        asked.clear()
        _kernels.MeshKernels(_plain.Mesh(3.0, (size, size, size), 5, 1.0))
        assert len(asked) == (4 if size <= 84 else 5)  # one is for the virial
        assert max(asked) * 4 <= 32 * 1024


@pytest.mark.parametrize("count", [1, 2, 31, 32, 33, 32_769])
def test_any_count_and_padding_adds_nothing(count):
    pme = PME(3.0, GRID, 0.9)
    x, q = ions(count)
    rows = np.tile(PADDING, (count + 9, 1))
    real = np.random.default_rng(0).permutation(len(rows))[:count]
    rows[real] = np.c_[x, q]
    found = np.array(pme.mesh(array(rows), array(TRICLINIC)))
    expected = mesh_sum(x, q, TRICLINIC, 3.0, GRID, 5)
    # A lone atom feels almost no force, so the scale is that of a unit charge's field.
    scale = max(np.abs(expected.forces).max(), 1)
    assert np.abs(found[real, :3] - expected.forces).max() < 1e-5 * scale
    assert found[:, 3].sum(dtype=float) == pytest.approx(expected.energy, rel=2e-6)
    assert not np.delete(found, real, axis=0).any()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30, -3e9])
def test_wild_rows_stay_in_range_and_nan_is_not_hidden(value):
    pme, box = PME(3.0, GRID, 0.9), array(TRICLINIC)
    x, q = ions(64)
    rows = np.c_[x, q]
    rows[::3, :3] = value
    found = np.array(pme.mesh(array(rows), box))
    assert np.isfinite(value) or np.isnan(found).all()
    assert np.isnan(np.array(pme.mesh(array(np.c_[x, q]), box * np.nan))).all()
    assert_matches(pme.mesh(array(np.c_[x, q]), box), pme, x, q, TRICLINIC)


@pytest.mark.parametrize("order", [4, 5, 6])
def test_charges_on_faces_and_mesh_points_are_spread_whole(order):
    box = np.diag([2.0, 2.0, 2.0])
    edges = [-1e-8, 0, 2, float(np.nextafter(np.float32(2), 0)), 0.5, -2]
    x = np.array([(a, b, c) for a in edges for b in edges for c in edges])
    q = np.random.default_rng(0).uniform(0, 1, len(x))
    kernels = _kernels.MeshKernels(_plain.Mesh(3.0, (8, 12, 7), order, 1.0))
    density = np.array(kernels.folded(kernels.spread(array(np.c_[x, q]), array(box))))
    assert density.sum(dtype=float) == pytest.approx(q.sum(), rel=1e-6)
    pme = PME(3.0, (8, 17, 7), 0.9, order)
    assert_matches(pme.mesh(array(np.c_[x, q]), array(box)), pme, x, q, box)


@pytest.mark.parametrize(("grid", "order"), [(GRID, 4), (GRID, 5), ((22, 16, 39), 6)])
@pytest.mark.parametrize(
    "box", [OCTAHEDRON, DODECAHEDRON, TRICLINIC @ TURN], ids=["oct", "dod", "any"]
)
def test_atoms_on_faces_mesh_planes_and_brick_borders_of_skewed_cells(box, grid, order):
    """Each kernel finds an atom's mesh cell anew. They may differ, as the splines join smoothly."""
    random = np.random.default_rng(0)
    box = np.array(array(box), float)
    # Faces, and the planes at which a stencil just fits a brick or a row of four, or just not.
    planes = [0, 1, 3, 4, 5, 6, 7, 8, 14, 15, 16, 17, -1]
    points = random.choice(planes, (600, 3)) + random.integers(-1, 2, (600, 3)) * grid
    x = (points / grid @ box).astype(np.float32)
    x[200:] = np.nextafter(x[200:], random.choice(np.float32([-9, 9]), (400, 3)))
    q = random.uniform(-1, 1, len(x)).astype(np.float32)
    pme, rows, cell = PME(3.0, grid, 0.9, order), array(np.c_[x, q]), array(box)
    kernels = _kernels.MeshKernels(_plain.Mesh(3.0, grid, order, 1.0))
    for bricks in (False, True):
        potential = kernels.convolve(kernels.spread(rows, cell, bricks), cell)
        found = kernels.interpolate(rows, cell, potential)
        assert_matches(found, pme, x.astype(float), q.astype(float), box)


@pytest.mark.parametrize(("grid", "order"), [((20, 21, 40), 5), ((6, 7, 6), 5), ((9, 16, 35), 6)])
def test_both_ways_of_spreading_agree_in_any_order_of_atoms(grid, order):
    random = np.random.default_rng(0)
    box = np.diag(grid) / 9
    x, q = ions(999, box)
    in_columns = np.lexsort((x[:, 2], x[:, 1] // 0.43, x[:, 0] // 0.43))
    rows = np.c_[x + random.normal(0, 0.05, x.shape), q][in_columns]
    rows[::13] = PADDING
    mesh = _plain.Mesh(3.0, grid, order, 1.0)
    real, box = array(rows[rows[:, 3] != 0]), array(box)
    expected = np.array(mesh.spread(real[:, :3], real[:, 3], box))
    kernels = _kernels.MeshKernels(mesh)
    for bricks in (False, True):
        for given in (rows, random.permutation(rows)):
            found = kernels.folded(kernels.spread(array(given), box, bricks))
            assert worst_error(found, expected) < 5e-5
        wild = np.where(random.random(rows.shape) < 0.1, [np.nan, 1e30, -np.inf, 1], rows)
        assert np.isnan(np.array(kernels.spread(array(wild), box, bricks))).any()


def test_a_new_box_and_new_charges_take_effect_after_compilation():
    pme = PME(3.0, GRID, 0.9)
    step = compiled(pme.mesh)
    x, q = ions(64)
    for scale, charges in [(1, q), (1.01, q), (1.01, q[::-1])]:
        found = step(array(np.c_[x * scale, charges]), array(TRICLINIC * scale))
        assert_matches(found, pme, x * scale, charges, TRICLINIC * scale)


def test_a_thousand_repeats_among_other_work_agree():
    small, other = PME(3.0, GRID, 0.9), PME(2.0, COARSE, 1.2, prefactor=7)
    x, q = ions(64)
    rows, box = array(np.c_[x, q]), array(TRICLINIC)
    repeats, others = [], []
    for repeat in range(1000):
        repeats.append(small.mesh(rows, box))
        if repeat % 50 == 0:
            others.append(other.mesh(rows[:40], box))
    mx.eval(repeats, others)
    assert worst_error(mx.stack(repeats), np.array(repeats[0])) < 1e-5
    assert_matches(repeats[-1], small, x, q, TRICLINIC)
    assert_matches(others[-1], other, x[:40], q[:40], TRICLINIC)


def test_the_loops_call_agrees_with_the_checked_ones():
    pme = PME(3.0, GRID, 0.9, prefactor=3)
    x, q = ions(64)
    found = np.array(pme.mesh(array(np.c_[x, q]), array(TRICLINIC)))
    result, terms = pme.reciprocal(x, q, TRICLINIC), pme.compute(x, q, TRICLINIC).terms
    assert worst_error(result.forces, found[:, :3]) < 1e-5
    assert result.energy.item() == pytest.approx(found[:, 3].sum(), rel=1e-6)
    assert terms["reciprocal"] == pytest.approx(found[:, 3].sum(), rel=1e-6)
    constant = pme.constant_energy(q, np.linalg.det(TRICLINIC))
    assert constant == pytest.approx(terms["self"] + terms["background"], rel=1e-12)


def test_plain_ewald_stands_in_for_the_mesh():
    x, q = ions(64)
    rows = array(np.vstack([np.c_[x, q], [PADDING] * 8]))
    found = np.array(traced(Ewald(3.0, 12, 0.9, prefactor=2).mesh)(rows, array(TRICLINIC)))
    expected = mesh_sum(x, q, TRICLINIC, 3.0, (64, 64, 64), 8)
    assert worst_error(found[:64], 2 * np.c_[expected.forces, q * expected.potential / 2]) < 3e-5
    assert not found[64:].any()


def test_benchmark_the_mesh(benchmark):
    box = np.diag([6.223] * 3)
    x, q, _ = water(7856, box)
    order = np.lexsort((x[:, 2], x[:, 1] // 0.43, x[:, 0] // 0.43))
    pme = PME.like_openmm(box, 0.9)
    rows, cell = _simt.to_device(np.c_[x, q][order]), _simt.to_device(box)
    step = compiled(pme.mesh)
    mx.eval(step(rows, cell))
    benchmark(lambda: mx.eval(step(rows, cell)))
    assert_matches(step(rows, cell), pme, x[order], q[order], box, 5e-5)
