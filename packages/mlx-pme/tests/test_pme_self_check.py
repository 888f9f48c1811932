"""The self-check finds a fault in any kernel that a call launches, and plain MLX takes over."""

import functools

import numpy as np
import pytest

import mlx_pme
from mlx_pme import PME, _check, _kernels, _mesh_sum, _plain, _simt
from pme_arrays import array, on_gpu, traced
from pme_reference import TRICLINIC, ions, mesh_sum, strain_virial, worst_error

GRID = (25, 27, 32)


def test_the_kernels_pass_with_room_to_spare():
    comparison = mlx_pme.self_check()
    assert set(comparison) >= {"spread", "convolve", "convolve in parts", "interpolate, order 6"}
    assert all(error <= limit / 5 for error, limit in comparison.values())
    assert PME(3.0, GRID, 0.9).route == "kernels"


@pytest.fixture
def spoil(monkeypatch):
    """Makes the kernels wrong by 0.1% whose source has all the given texts."""
    launch = _simt.Kernel.launch

    def start(*texts):
        def wrong(kernel, *arguments):
            outputs = launch(kernel, *arguments)
            chosen = all(text in kernel.source.text for text in texts)
            return [1.001 * output for output in outputs] if chosen else outputs

        wrong.__wrapped__ = launch
        monkeypatch.setattr(_simt.Kernel, "launch", wrong)
        for order in _check.ROUTES:
            route = _simt.Route("mlx-pme", functools.partial(_check._stencils, order))
            monkeypatch.setitem(_check.ROUTES, order, route)

    return start


@pytest.mark.parametrize(
    ("texts", "name"),
    [
        (["KERNEL planes_forward", "#define WIDTH 11"], "convolve"),  # a whole plane
        (["KERNEL planes_backward", "#define WIDTH 6"], "convolve in parts"),
        (["KERNEL along_z"], "convolve in parts"),
        (["KERNEL along_x"], "mesh under vmap"),
        (["KERNEL spread(", "#define ORDER 4"], "spread, order 4"),
        (["KERNEL interpolate", "#define ORDER 6"], "interpolate, order 6"),
    ],
)
def test_self_check_names_the_wrong_kernel(spoil, texts, name):
    spoil(*texts)
    error, limit = mlx_pme.self_check()[name]
    assert error > limit


@pytest.mark.parametrize(
    ("texts", "order", "message"),
    [
        (["KERNEL spread("], 5, "spread is off"),
        (["KERNEL interpolate", "#define ORDER 4"], 4, "interpolate is off"),
        (["KERNEL planes_forward", "#define NY 27"], 5, "convolve is off"),  # on this grid alone
        (["KERNEL along_x", "#define LENGTH 25"], 5, "convolve is off"),
    ],
)
def test_wrong_kernels_give_way_to_the_plain_route(spoil, texts, order, message):
    spoil(*texts)
    x, q = ions(64)
    rows = array(np.vstack([np.c_[x, q], [[1e15, 1e15, 1e15, 0]] * 8]))

    def first_step():
        pme = PME(3.0, GRID, 0.9, order)
        return pme, np.array(traced(pme.mesh)(rows, array(TRICLINIC)))

    with pytest.warns(_simt.KernelsUnavailable, match=message):
        pme, found = first_step()
    assert pme.route == "plain"
    expected = mesh_sum(x, q, TRICLINIC, 3.0, GRID, order)
    assert worst_error(found[:64], np.c_[expected.forces, q * expected.potential / 2]) < 3e-5
    assert not found[64:].any()
    for result in pme.reciprocal(x, q, TRICLINIC), pme.compute(x, q, TRICLINIC):
        energy = result.terms["reciprocal"]
        assert energy == pytest.approx(expected.energy, rel=1e-5)


def test_a_large_mesh_is_checked_by_a_small_one_of_its_kind(spoil):
    spoil("KERNEL along_z")
    with pytest.warns(_simt.KernelsUnavailable, match="convolve is off"):
        assert PME(3.0, (200, 200, 200), 0.9).route == "plain"


@pytest.mark.skipif(on_gpu(), reason="the tests of replicas take this path there")
def test_a_gpu_checks_its_kernels_for_vmap_on_their_first_use(monkeypatch):
    seen, forces = [], _kernels.MeshKernels.forces
    pme = PME(3.0, GRID, 0.9)
    monkeypatch.setattr(_mesh_sum, "backend", lambda: "metal")
    monkeypatch.setattr(
        _kernels.MeshKernels,
        "forces",
        lambda *given: seen.append(_simt.in_transform()) or forces(*given),
    )
    assert pme.route == "kernels"
    with mlx_pme.vmappable():
        assert pme.route == "kernels"
    assert seen == [False, True]


def test_a_wrong_virial_is_found_on_its_first_use_and_no_sooner(spoil):
    spoil("KERNEL along_x", "#define VIRIAL 1")
    x, q = ions(64)
    pme = PME(3.0, GRID, 0.9)
    assert pme.route == "kernels"
    with pytest.warns(_simt.KernelsUnavailable, match="virial is off"):
        _, virial = pme.mesh_virial(np.c_[x, q], TRICLINIC)
    expected = strain_virial(lambda x, box: mesh_sum(x, q, box, 3.0, GRID, 5).energy, x, TRICLINIC)
    assert worst_error(virial, expected) < 3e-5


def test_the_virial_of_a_large_mesh_passes_with_room_to_spare():
    kernels = _kernels.MeshKernels(_plain.Mesh(2.92, (112, 112, 56), 5, 138.9))
    error, limit = _check._virial(kernels, mapped=False)
    assert error <= limit / 3
