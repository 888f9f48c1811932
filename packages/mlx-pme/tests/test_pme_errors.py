"""Bad input is refused, with its cause."""

import contextlib

import mlx.core as mx
import numpy as np
import pytest

from mlx_pme import PME, Ewald, _simt
from pme_reference import TRICLINIC, ions

X, Q = ions(8)
GOOD = {"positions": X, "charges": Q, "box": TRICLINIC}


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize("call", ["compute", "reciprocal", "energy"])
@pytest.mark.parametrize("convert", [np.asarray, mx.array], ids=["numpy", "mlx"])
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("positions", X[:, :2], r"positions must have shape \(n, 3\)"),
        ("positions", changed(X, (5, 1), np.nan), "positions: atom 5"),
        ("positions", changed(X, (3, 0), -np.inf), "positions: atom 3"),
        ("positions", changed(X, (7, 2), 1e30), "positions: atom 7"),
        ("charges", Q[:7], r"charges must have shape \(8,\)"),
        ("charges", changed(Q, 2, np.nan), "charges: atom 2"),
        ("charges", Q.astype(np.complex64), "charges must hold real numbers"),
        ("box", np.ones(2), "box must be three lengths"),
        ("box", np.array([2, 0, 2]), "box lengths must be positive"),
        ("box", changed(TRICLINIC, 2, TRICLINIC[0] + TRICLINIC[1]), "box is flat"),
        ("box", changed(TRICLINIC, (0, 0), np.nan), "box must be finite"),
    ],
)
def test_bad_arrays(call, convert, name, value, message):
    arguments = {key: convert(array) for key, array in (GOOD | {name: value}).items()}
    with pytest.raises(ValueError, match=message):
        getattr(PME(3.0, (8, 8, 8), 0.9), call)(**arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"exclusions": [(0, -1)]}, "exclusions names atom -1"),
        ({"exclusions": [(0, 8)]}, "exclusions names atom 8"),
        ({"exclusions": [(4, 4)]}, "atom 4 with itself"),
        ({"exclusions": [(0.5, 1)]}, "exclusions must hold integer"),
        ({"exclusions": [0, 1, 2]}, r"exclusions must have shape \(m, 2\)"),
        ({"exclusions": (np.array([0, 3]), np.array([1, 4]))}, r"two pairs or \(i, j\)"),
        ({"pairs": ([0], [-1])}, "pairs names atom -1"),
        ({"pairs": [(8, 0)]}, "pairs names atom 8"),
        ({"pairs": ([0, 1], [2])}, "i and j must both"),
        ({"pairs": ([0], [1], [[0.5, 0, 0]])}, "whole numbers"),
        ({"pairs": ([0], [1], [0, 0, 0])}, "shifts must have shape"),
        ({"positions": changed(X, 6, X[2] + TRICLINIC[1])}, "atoms (2 and 6|6 and 2) coincide"),
    ],
)
def test_bad_pairs(arguments, message):
    with pytest.raises(ValueError, match=message):
        PME(3.0, (8, 8, 8), 0.9).compute(**GOOD | arguments)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PME(0, (8, 8, 8), 0.9), "alpha must be a positive"),
        (lambda: PME(3, (8, 8, 8), np.nan), "cutoff must be a positive"),
        (lambda: PME(3, (8, 8), 0.9), "grid must be three integers"),
        (lambda: PME(3, (8, 8, 4), 0.9), "at least 5"),
        (lambda: PME(3, (8, 8, 8.5), 0.9), "grid must be three integers"),
        (lambda: PME(3, (8, 8, 8), 0.9, order=3), "order must be one of"),
        (lambda: PME.from_tolerance([2, 2, 2], 0.9, 1e-7), "float32 cannot deliver"),
        (lambda: PME.from_tolerance([2, 2, 2], 0.9, 0.5), "at most 0.1"),
        (lambda: PME.from_tolerance([2, 2, 2], -1), "cutoff must be a positive"),
        (lambda: PME.from_tolerance([1e4] * 3, 0.9), "over the limit"),
        (lambda: Ewald(3, 0, 0.9), "kmax must be"),
        (lambda: Ewald.from_tolerance([1e4] * 3, 0.9), "wave vectors; use PME"),
        (lambda: Ewald(3, 30, 0.9).reciprocal(*ions(2000), TRICLINIC), "terms; use PME"),
        (lambda: PME(3, (8, 8, 8), 1e4).compute(**GOOD), "a million images"),
        (lambda: PME(3, (8, 8, 8), 0.9, slab=True).compute(**GOOD), "slab from atom"),
        (lambda: PME(3, (8, 8, 8), 0.9).compute(10 * X, Q, 10 * TRICLINIC), "far too coarse"),
        (lambda: Ewald(3, 4, 0.9).energy(10 * X, Q, 10 * TRICLINIC), "far too coarse"),
        (lambda: Ewald(3, 4, 0.9).constant_energy(np.ones((3, 3)), 8), r"shape \(n,\)"),
        (lambda: Ewald(3, 4, 0.9).constant_energy([1, np.nan], 8), "charges: atom 1"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_compute_refuses_mapped_exclusions():
    def energy(exclusions):
        return PME(3, (8, 8, 8), 0.9).compute(**GOOD, exclusions=exclusions).energy

    with pytest.raises(ValueError, match="compile or vmap; use energy"):
        mx.vmap(energy)(mx.array([[[0, 1]], [[0, 2]]]))


def test_without_kernels_a_droplet_is_refused_by_its_pairs_not_its_mean_density(monkeypatch):
    monkeypatch.setattr(_simt.Route, "use_kernels", lambda _: False)
    x, q = ions(8000, 0.5 * np.eye(3))
    with pytest.raises(ValueError, match="limited to 20,000,000 pairs"):
        PME(0.5, (20, 20, 20), 0.9).compute(x + 20, q, [50, 50, 50])


@pytest.mark.parametrize("convert", [np.asarray, mx.array], ids=["numpy", "mlx"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch": None}, r"with batch \(structures, 3, 3\)"),
        ({"batch": np.zeros(7, int)}, r"batch must have shape \(8,\)"),
        ({"batch": np.arange(8)}, "batch names structure 7, but there are 2"),
        ({"batch": np.arange(8) % 2 - 1}, "batch names structure -1"),
        ({"batch": np.zeros(8)}, "batch must hold integer"),
        ({"box": np.stack([TRICLINIC, np.diag([2, 2, 0])])}, "structure 1: box is flat"),
        ({"box": np.stack([TRICLINIC, np.nan * TRICLINIC])}, "structure 1: box must be finite"),
        ({"charges": np.ones((7, 2))}, r"charges must have shape \(8,\) or \(8, channels\)"),
        ({"charges": changed(np.ones((8, 2)), (3, 1), np.inf)}, "charges: atom 3"),
        ({"exclusions": np.array([[0, 1]])}, "atoms 0 and 1, of different structures"),
        ({"exclusions": np.array([[0, 2], [4, 4]])}, "atom 4 with itself"),
        ({"exclusions": np.array([[0, 2], [8, 9]])}, "exclusions names atom 9"),
        ({"exclusions": np.array([[-1, -2]])}, "exclusions names atom -2"),
        ({"exclusions": np.array([[0, 2**32 + 2]])}, "exclusions names atom"),
        ({"positions": changed(X, (5, 1), np.nan)}, "positions: atom 5"),
        ({"positions": changed(X, 6, X[2])}, "atoms (2 and 6|6 and 2) coincide"),
        ({"positions": changed(X, 7, X[3])}, "atoms (3 and 7|7 and 3) coincide"),
    ],
)
def test_bad_batches(convert, arguments, message):
    good = GOOD | {"box": np.stack([TRICLINIC, np.zeros((3, 3))]), "batch": np.arange(8) % 2}
    given = {key: convert(v) for key, v in (good | arguments).items() if v is not None}
    for call in PME.energy, PME.potential:
        with pytest.raises(ValueError, match=message):
            call(PME(3.0, (8, 8, 8), 0.9), **given)


@pytest.mark.parametrize("solver", [lambda: PME(3.0, (8, 10, 6), 0.9), lambda: Ewald(3.0, 4, 0.9)])
@pytest.mark.parametrize(
    ("call", "shapes", "message"),
    [
        ("mesh", [(8, 3), (3, 3)], r"rows must have shape \(n, 4\)"),
        ("mesh", [(4, 8), (3, 3)], "rows must have shape"),
        ("mesh", [(32,), (3, 3)], "rows must have shape"),
        ("mesh", [(2, 4, 4), (3, 3)], "rows must have shape"),
        ("mesh", [(8, 4), (2, 3)], "box must be three lengths"),
        ("mesh", [(8, 4), (4, 4)], "box must be three lengths"),
        ("reciprocal_energy", [(3,), (3,), (3, 3)], "positions must have shape"),
        ("reciprocal_energy", [(8, 6), (8,), (3, 3)], "positions must have shape"),
        ("reciprocal_energy", [(8, 3), (1,), (3, 3)], "charges must have shape"),
        ("reciprocal_energy", [(8, 3), (8, 1), (3, 3)], "charges must have shape"),
        ("reciprocal_energy", [(8, 3), (8,), (1, 3)], "box must be three lengths"),
    ],
)
def test_the_lazy_calls_check_shapes(solver, call, shapes, message):
    with pytest.raises(ValueError, match=message):
        getattr(solver(), call)(*map(mx.ones, shapes))


@pytest.mark.parametrize("call", ["compute", "reciprocal", "energy", "constant_energy"])
def test_the_error_of_a_failed_computation_is_raised(call):
    pme = PME(3.0, (8, 10, 6), 0.9)
    with mx.stream(mx.cpu):
        charges = mx.linalg.inv(mx.zeros((8, 8))).sum(axis=0)
    given = (charges, 8.0) if call == "constant_energy" else (mx.array(X), charges, TRICLINIC)
    with pytest.raises(RuntimeError, match="LU factorization"):
        getattr(pme, call)(*given)
    with contextlib.suppress(RuntimeError):
        mx.synchronize(mx.default_stream(mx.cpu))
