"""MLX's operations within a recording give what MLX gives, or the recording is refused."""

import mlx.core as mx
import numpy as np
import pytest

import gpu_sources
from mlx_md import _simt
from mlx_md._simt import cuda, recording, replay

pytestmark = pytest.mark.skipif(not _simt.can_replay(), reason="this device has no graphs")
UNARY = (
    "exp expm1 log log2 log10 log1p sin cos tanh erf floor ceil round sqrt rsqrt abs sign square"
)
BINARY = """add subtract multiply divide power arctan2 maximum minimum less less_equal greater
    greater_equal equal not_equal logical_and logical_or"""
SPECIAL = [0.0, 1.0, -1.0, 0.5, 2.5, -1.5, np.inf, -np.inf, np.nan]


def assert_as_mlx(function, *arguments, rtol=2e-6):
    found = replay.replayed_or_none(function)(*(_simt.to_device(a, a.dtype) for a in arguments))
    assert found is not None
    found = list(map(_simt.to_host, found))
    with mx.stream(mx.cpu):
        expected = list(map(np.array, function(*map(mx.array, arguments))))
    for result, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=rtol, atol=1e-6, strict=True)


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, shape).astype(np.float32)


def one_of(results, which):
    """As one expression, and so one kernel, whose row k is result k."""
    total = results[0]
    for k, result in enumerate(results):
        total = mx.where(which == k, result, total)
    return total


def test_every_elementwise_operation_also_at_special_values():
    def function(a, b, which):
        results = [getattr(mx, name)(a) for name in UNARY.split()]
        results += [getattr(mx, name)(a, b) for name in BINARY.split()]
        results += [-a, ~(a > 0), (a > 0) & (b > 0), (a > 0) | (b > 0), (a > 0) ^ (b > 0)]
        return [one_of([result.astype(mx.float32) for result in results], which)]

    a, b = (
        np.r_[v.ravel(), numbers(50, seed=k)] for k, v in enumerate(np.meshgrid(*[SPECIAL] * 2))
    )
    # MLX's sine and cosine of infinity are not NaN on every device.
    a = np.where(np.isinf(a), np.sign(a) * 80, a)
    which = np.arange(39, dtype=np.int32)[:, None]
    assert_as_mlx(function, a.astype(np.float32), b.astype(np.float32), which, rtol=2e-5)


def test_whole_numbers_stay_exact():
    def function(n, x):
        return [
            mx.where(x > 0, mx.maximum(n + 1, 7), abs(-n) - (x * 3).astype(mx.int32)) & 0x7FFFFFF0
        ]

    assert_as_mlx(function, np.arange(2**30, 2**30 + 40, dtype=np.int32), numbers(40), rtol=0)


VIEWS = [
    lambda a: a.T.T[::-1],
    lambda a: a[:, 1:2] * mx.ones_like(a),
    lambda a: a.T.reshape(a.shape),
    lambda a: mx.broadcast_to(a[2, ...], a.shape),
    lambda a: mx.split(a[None], 2, axis=2)[1].reshape(-1)[5, ...] + a,
    lambda a: a - a.mean(axis=0),
    lambda a: (a * a)[1, 2, ...] * a,
]


@pytest.mark.parametrize("seed", range(4))
def test_random_views_of_what_is_not_yet_computed(seed):
    def function(*arrays):
        random, arrays = np.random.default_rng(seed), list(arrays)
        for number in random.permutation(len(VIEWS)):
            first, second = (VIEWS[k] for k in (number, random.integers(len(VIEWS))))
            arrays.append(first(arrays[-1]) * 0.5 + second(arrays[random.integers(len(arrays))]))
        return [arrays[-1], arrays[-2][1:, 2]]

    def stacked(*arrays):
        return mx.vmap(function)(*arrays)

    if seed % 2:
        assert_as_mlx(stacked, numbers(3, 7, 4), numbers(3, 7, 4, seed=1), rtol=1e-5)
    else:
        assert_as_mlx(function, numbers(7, 4), numbers(7, 4, seed=1), rtol=1e-5)


@pytest.mark.parametrize("axis", [None, 0, (0, 2)])
def test_reductions_of_one_round_and_of_several(axis):
    def function(a):
        results = [a.sum(axis), a.max(axis), a.min(axis), (a > 0.9).sum(axis)]
        return [*results, (a > 2.999).any(axis) * 1, (a > -0.999).all(axis) * 1]

    assert_as_mlx(function, numbers(1500, 3, 5) + 1, rtol=1e-5)


@pytest.mark.parametrize(
    "function",
    [mx.sort, lambda a: a % 2, lambda a: a > 0, lambda a: (a.astype(mx.float16) * a) + 1],
    ids=["sort", "remainder", "a result of bytes", "half precision"],
)
def test_other_operations_are_refused(function):
    assert replay.replayed_or_none(lambda a: [function(a)])(_simt.to_device(numbers(9))) is None


def test_an_argument_of_bytes_is_refused():
    replayed = replay.replayed_or_none(lambda a, mask: [mx.where(mask[1:], a[1:], 0)])
    assert replayed(_simt.to_device(numbers(9)), mx.array(numbers(9) > 0)) is None


def test_steps_that_are_kept_apart_share_one_kernel_of_any_size():
    def function(a):
        for _ in range(30):
            a = _simt.kept_apart(a * 0.9 + mx.sin(a))
        return [a]

    each = [recording.record(function, [mx.zeros(n)], lambda: True).calls for n in (10, 999)]
    assert list(map(len, each)) == [30, 30]
    (source,) = {call.source for calls in each for call in calls}
    if gpu_sources.NVRTC:
        assert gpu_sources._compile_cuda(cuda.translation_unit(source)) == []


def test_wrong_operations_are_left_to_mlx(monkeypatch):
    monkeypatch.setitem(_simt.operations._FLOAT_FORMS, ("Expm1",), "{0}")
    monkeypatch.setattr(replay._OPERATIONS, "_usable", {})
    with pytest.warns(_simt.KernelsUnavailable, match="replayed operations"):
        assert replay.replayed_or_none(lambda a: [a + 1])(_simt.to_device(numbers(9))) is None
