"""Kernels and reads on the host: under MLX's transforms, and after a failed computation."""

import contextlib
import time

import mlx.core as mx
import numpy as np
import pytest

from mlx_neighbor import _simt


@pytest.fixture(scope="module")
def double(tmp_path_factory):
    path = tmp_path_factory.mktemp("kernel") / "twice.h"
    path.write_text(
        "KERNEL twice(Item i, IN(float) x, OUT(float) out) {\nout[i] = 2.f * x[i];\n}\n"
    )
    kernel = _simt.Kernel(path)
    return lambda x: kernel(x.size, x=x, out=x.shape)[0]


@pytest.fixture
def readers(double, monkeypatch):
    def as_on_cuda(x):
        monkeypatch.setattr(_simt.device, "backend", lambda: "cuda")
        return _simt.to_host(x)

    return {
        "as on CUDA": as_on_cuda,
        "to_host": _simt.to_host,
        "evaluate": _simt.evaluate,
        "staged": lambda x: _simt.read_staged(_simt.staged(x.reshape(-1)[:8])),
        "kernel": lambda x: _simt.to_host(double(x)),
    }


READERS = ["to_host", "as on CUDA", "evaluate", "staged", "kernel"]


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("when", ["lazy", "running", "finished", "under grad"])
@pytest.mark.parametrize("side", [3, 20])
def test_reads_raise_the_error_of_a_failed_computation(readers, reader, when, side):
    queued = reader in ("staged", "kernel") and when in ("running", "under grad")
    if queued and _simt.backend() == "cuda":
        pytest.skip("the failure is made on the CPU, and MLX does not pass it to queued CUDA work")
    with mx.stream(mx.cpu):
        slow = mx.ones((300, 300))
        failed = mx.linalg.inv(mx.zeros((side, side)) * (slow @ slow @ slow).sum())
    if when != "lazy":
        mx.async_eval(failed)
    if when == "finished":
        time.sleep(1)  # enough on a busy host; a wait through MLX would take the error away

    def read(x):
        readers[reader](failed)
        return x

    try:
        with pytest.raises(RuntimeError, match="LU factorization"):
            (mx.grad(read) if when == "under grad" else read)(mx.array(1.0))
    finally:  # or the next test would get the error
        with contextlib.suppress(RuntimeError):
            mx.synchronize(mx.default_stream(mx.cpu))


def forward(function):
    return lambda x: mx.jvp(function, [x], [mx.ones_like(x)])[1][0]


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("outer", [mx.grad, forward])
@pytest.mark.parametrize("inner", [mx.grad, forward])
def test_reads_cut_no_outer_gradient(readers, reader, outer, inner):
    def loss(weight):
        scaled = weight * weight * mx.ones(8)

        def energy(x):
            readers[reader](scaled * x)
            return (scaled * x * x).sum()

        total = sum(inner(energy)(mx.array(x)) for x in (1.0, 2.0, 3.0))
        readers[reader](total * scaled)
        return total  # 96 weight^2

    assert outer(loss)(mx.array(0.5)).item() == 96
    assert outer(outer(loss))(mx.array(0.5)).item() == 192


def test_in_transform():
    seen = []

    def look(x):
        seen.append(_simt.in_transform())
        return x.sum()

    for transform in mx.grad, forward, mx.vmap, mx.compile:
        transform(look)(mx.ones(2))
        look(mx.ones(2))
    assert seen == [True, False] * 4


@pytest.mark.parametrize("training", [False, True])
def test_reads_keep_no_history_alive(double, training):
    def loss(x):
        _simt.to_host(double(x))
        return (x * x).sum()

    x, used = mx.ones(50_000), []
    for _ in range(30):
        if training:
            value, slope = mx.value_and_grad(loss)(x)
            value.item()
            x = x - 0.01 * slope
        else:
            x = 0.5 * double(x)
            _simt.to_host(x)
        mx.synchronize()
        used.append(mx.get_active_memory())
    assert used[-1] - used[4] < 3 * x.nbytes


def squares(function):
    return lambda x: (function(x) * x).sum()


def summed(function):
    return lambda x: function(x).sum()


DERIVATIVES = {
    "grad": lambda f: mx.grad(squares(f)),
    "jvp": forward,
    "grad of grad": lambda f: mx.grad(summed(lambda x: mx.grad(lambda y: (y * f(x)).sum())(x))),
    "grad of vmap": lambda f: mx.grad(squares(mx.vmap(f))),
    "jvp of vmap": lambda f: forward(mx.vmap(f)),
    "vmap of grad": lambda f: mx.vmap(mx.grad(squares(f))),
    "vmap of jvp": lambda f: mx.vmap(forward(f)),
}


@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("context", [contextlib.nullcontext, _simt.vmappable])
def test_kernels_refuse_to_be_differentiated(double, derivative, context):
    with context(), pytest.raises(ValueError, match=r"differentiated|CustomKernel|\[eval\]"):
        DERIVATIVES[derivative](double)(mx.ones((2, 8)))


@pytest.mark.parametrize("context", [contextlib.nullcontext, _simt.vmappable])
@pytest.mark.parametrize(
    "transform",
    [mx.vmap, mx.compile, lambda f: mx.vmap(mx.vmap(f)), lambda f: mx.compile(mx.vmap(f))],
    ids=["vmap", "compile", "vmap of vmap", "compile of vmap"],
)
def test_mapped_and_compiled_kernels_are_right_or_raise(double, transform, context):
    x = np.arange(48, dtype=np.float32).reshape(2, 3, 8)
    try:
        with context():
            result = _simt.to_host(transform(lambda y: double(y))(mx.array(x)))
    except (ValueError, RuntimeError) as error:
        result = str(error)
    if isinstance(result, str):
        assert "[eval]" in result or "CustomKernel" in result
    else:
        np.testing.assert_array_equal(result, 2 * x)


def through_numpy(x):
    result = _simt.to_device(2 * _simt.to_host(x))
    return _simt.no_derivative("it has no derivative", {"x": result, "n": 1}, (x, None))["x"]


@pytest.mark.parametrize("derivative", ["grad", "jvp", "grad of grad"])
def test_no_derivative_raises(derivative):
    with pytest.raises(_simt.NotDifferentiable, match="it has no derivative"):
        DERIVATIVES[derivative](through_numpy)(mx.ones(8))


def test_no_derivative_allows_constants():
    def loss(x):
        return (x * through_numpy(mx.ones(8)) * through_numpy(mx.stop_gradient(x))).sum()

    assert mx.grad(loss)(mx.full(8, 3.0)).tolist() == [12] * 8
