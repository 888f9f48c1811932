"""The kernel dialect against NumPy, on the default device and at each host vector width."""

import os
import platform
import subprocess
import sys

import mlx.core as mx
import numpy as np
import pytest

from mlx_neighbor import _simt

on_host = pytest.mark.skipif(_simt.backend() != "host", reason="concerns the CPU back end")


@pytest.fixture
def kernel(tmp_path):
    def make(signature, body, **options):
        path = tmp_path / "probe.h"
        path.write_text(f"KERNEL probe({signature}) {{\n{body}\n}}\n")
        return _simt.Kernel(path, **options)

    return make


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def test_dialect_arithmetic(kernel):
    probe = kernel(
        "Span first, vint lane, IN(float) x, OUT(float) out, int n, float scale",
        """
        const vfloat a = load(x + first, lane), positive = abs(a) + 0.1f;
        const vfloat results[8] = {
            rsqrt(positive), sqrt(positive), floor(a), rint(a), fma(a, a, vfloat(scale)),
            where((a > 0.f) & !(a > 1.f), a, vfloat(-1.f)), clamp(a + not_a_number(), -2.f, 2.f),
            to_float(to_int(to_uint(to_int(a) + first + lane + 8) >> 1))};
        for (int k = 0; k < 8; k++) store(out + k * n + first, lane, results[k]);""",
    )
    x = normal(2048) * 2
    (out,) = probe(x.size, x=mx.array(x), out=(8, x.size), n=x.size, scale=0.3)
    positive = np.abs(x) + np.float32(0.1)
    expected = [positive**-0.5, positive**0.5, np.floor(x), np.rint(x), x * x + 0.3]
    expected += [np.where((x > 0) & (x <= 1), x, -1), np.full(x.size, -2)]
    expected += [(x.astype(int) + np.arange(x.size) + 8) // 2]
    np.testing.assert_allclose(out, expected, rtol=4e-7)


def test_dialect_across_lanes(kernel):
    probe = kernel(
        "Group group, vint lane, Scratch scratch, IN(float) x, OUT(float) out, OUT(int) ranks",
        """
        const vfloat a = load(x + group * LANES, lane);
        const vbool keep = a > 0.f;
        const int bits = ballot(keep);
        append_loosely(scratch, lane, a, keep, bits);
        group_barrier();
        const vfloat results[6] = {
            lane_sum(a), lane_min(a), lane_max(a), from_lane(a, 3),
            where(lane < popcount(bits), load_scratch(scratch, lane), vfloat(0.f)),
            where(bit_of_lane(bits, lane), a, vfloat(0.f))};
        for (int k = 0; k < 6; k++) store(out + (6 * group + k) * LANES, lane, results[k]);
        const vint ones = where(keep, vint(1), vint(0));
        store(ranks + group * LANES, lane, lane_prefix_sum(ones, lane));""",
        scratch=32,
    )
    x = normal(70, _simt.lanes())
    out, ranks = probe(len(x), x=mx.array(x), out=(len(x), 6, x.shape[1]), ranks=x.shape)
    for a, result in zip(x, np.array(out), strict=True):
        kept = np.pad(a[a > 0], (0, (a <= 0).sum()))
        expected = np.broadcast_arrays(a.sum(), a.min(), a.max(), a[3], kept, np.maximum(a, 0))
        np.testing.assert_allclose(result, expected, atol=2e-6)
    np.testing.assert_array_equal(ranks, np.cumsum(x > 0, axis=1))


def test_dialect_rows(kernel):
    probe = kernel(
        "Span first, vint lane, IN(float) rows, IN(float) twos, IN(int) index, SUM(float) sums, "
        "SUM(float) eights, OUT(float) moved",
        """
        const vint i = load(index + first, lane);
        vrow r = gather_rows(rows, i);
        r.x = gather_twos(twos, i).y, r.y = load_rows(rows, first, lane).y, r.z = gather(rows, i);
        scatter_rows(moved, first + lane, r, lane >= 0);
        add_rows(sums, i, r, (i & 1) == 0);
        vfloat x[8], y[8], z[8];
        UNROLL for (int k = 0; k < 8; k++) x[k] = r.x * float(k), y[k] = r.y, z[k] = r.w;
        add_eight_lane_sums(eights, 1, lane, x, y, z);""",
    )
    rows, twos = normal(4096, 4), normal(4096, 2)
    index = np.random.default_rng(1).integers(4096, size=4096, dtype=np.int32)
    arrays = {"rows": mx.array(rows), "twos": mx.array(twos), "index": mx.array(index)}
    sums, eights, moved = probe(4096, **arrays, sums=(4096, 4), eights=(9, 4), moved=(4096, 4))
    expected = np.stack([twos[index, 1], rows[:, 1], rows.ravel()[index], rows[index, 3]], axis=1)
    np.testing.assert_array_equal(moved, expected)
    total = np.zeros((4096, 4))
    np.add.at(total, index[index % 2 == 0], expected[index % 2 == 0])
    np.testing.assert_allclose(sums, total, atol=1e-5)
    x, y, _, w = expected.sum(0, np.float64)
    np.testing.assert_allclose(eights, [[0] * 4] + [[k * x, y, w, 0] for k in range(8)], atol=2e-3)


def test_dialect_teams_share_scratch(kernel):
    probe = kernel(
        "Team team, int member, vint lane, Scratch scratch, IN(float) x, OUT(float) out",
        """
        for (int k = member * LANES; k < 256; k += MEMBERS * LANES)
          store(scratch + k, lane, load(x + 256 * team + k, lane));
        team_barrier();
        for (int k = member * LANES; k < 256; k += MEMBERS * LANES)
          store(out + 256 * team + k, lane, load_scratch(scratch + (k + 96) % 256, lane));""",
        scratch=256,
    )
    x = normal(5, 256)
    np.testing.assert_array_equal(probe(5, x=mx.array(x), out=x.shape)[0], np.roll(x, -96, 1))


@on_host
@pytest.mark.skipif(platform.machine() != "x86_64", reason="narrows an x86 processor")
@pytest.mark.parametrize("flag", ["-mno-avx512f", "-mno-avx"])
def test_narrower_vectors(flag):
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "test_dialect"]
    run = subprocess.run(command, env=os.environ | {"CXXFLAGS": flag}, capture_output=True)
    assert run.returncode == 0, run.stdout.decode()


@pytest.mark.parametrize("n", [0, 1, 2, 7, 8, 33])
def test_short_and_strided_arrays(kernel, n):
    probe = kernel("Item i, IN(float) x, OUT(float) out", "out[i] = 2.f * x[i];")
    (out,) = probe(n, x=mx.arange(2.0 * n)[::2], out=(n,))
    np.testing.assert_array_equal(out, 4 * np.arange(n))


def test_atomic_ranks(kernel):
    probe = kernel(
        "Item i, IN(int) key, ATOMIC(int) counts, OUT(int) rank",
        "rank[i] = atomic_add(counts + key[i], 1);",
    )
    counts, rank = probe(5000, key=mx.arange(5000) % 10, counts=(10,), rank=(5000,))
    assert counts.tolist() == [500] * 10
    assert sorted(rank[3::10].tolist()) == list(range(500))


def test_at_most_31_buffers(kernel):
    def with_inputs(count):
        names = [f"x{k}" for k in range(count)]
        signature = "".join(f"IN(float) {name}, " for name in names)
        body = f"out[i] = {' + '.join(f'{name}[i]' for name in names)};"
        probe = kernel(f"Item i, {signature}OUT(float) out", body)
        return probe(8, **dict.fromkeys(names, mx.ones(8)), out=(8,))[0]

    assert with_inputs(29).tolist() == [29] * 8
    with pytest.raises(ValueError, match="31 arrays, but Metal allows 31 buffers"):
        with_inputs(30)


@on_host
@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
@pytest.mark.parametrize(("role", "words"), [("OUT", 250_000_000), ("SUM", 60_000_000)])
def test_lack_of_memory_is_an_error(kernel, role, words):
    """Under the limit, the first output does not fit, nor do eight copies of the second."""
    probe = kernel(f"Item i, IN(float) x, {role}(float) out", "")
    script = f"""
import pathlib, resource, mlx.core as mx
from mlx_neighbor import _simt
probe = _simt.Kernel(pathlib.Path({str(probe.path)!r}))
probe(9999, x=mx.ones(8), out=(8,))
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (3 << 29),) * 2)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
probe(9999, x=mx.ones(8), out=({words},))
"""
    environment = os.environ | {"OMP_NUM_THREADS": "8"}
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert b"MemoryError: not enough memory for the kernel probe" in run.stderr


@on_host
def test_many_threads_leave_nothing_of_one_sum_in_the_next(kernel, monkeypatch):
    monkeypatch.setattr(_simt.host, "threads", lambda: 7)
    probe = kernel(
        "Item i, IN(int) place, SUM(float) first, SUM(float) second",
        "add(first + place[i], 1.f), add(second + place[i] / 2, 2.f);",
    )
    rng = np.random.default_rng(0)
    for _ in range(40):
        size, count = rng.integers(8, 50_000, 2).tolist()
        # Each slice adds to only a part of the outputs.
        places = np.sort(rng.integers(rng.integers(size), size, count))
        sums = probe(count, place=mx.array(places, mx.int32), first=(size,), second=(size,))
        np.testing.assert_array_equal(sums[0], np.bincount(places, minlength=size))
        np.testing.assert_array_equal(sums[1], 2 * np.bincount(places // 2, minlength=size))


@pytest.mark.parametrize("n", [0, 3, 64, 1000])
def test_transfers(n):
    values = normal(n)
    np.testing.assert_array_equal(_simt.to_host(_simt.to_device(values)), values)


@pytest.mark.parametrize("failure", ["build", "disagreement"])
def test_plain_route_takes_over_and_says_so(kernel, failure, request):
    def compare():
        if failure == "build":
            probe = kernel("Item i, IN(float) x, OUT(float) out", "out[i] = nonsense;")
            try:
                mx.eval(probe(8, x=mx.ones(8), out=(8,)))
            finally:
                request.getfixturevalue("launches").clear()
        return {"forces": (float("nan"), 1e-5)}

    route = _simt.Route("probe", compare)
    with pytest.warns(_simt.KernelsUnavailable, match="nonsense|forces is off"):
        assert not route.use_kernels()
    assert not route.use_kernels()


def test_cache_that_others_can_write_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert _simt.cache.cached("a", "key", lambda out: out.write_text("x")).read_text() == "x"
    assert (tmp_path / "mlx-md").stat().st_mode & 0o077 == 0
    (tmp_path / "mlx-md").chmod(0o777)
    with pytest.raises(_simt.BuildError, match="other users"):
        _simt.cache.cached("a", "key", print)


def test_vmap_is_one_launch_over_stacked_and_shared_arrays(kernel):
    probe = kernel(
        "Item i, IN(float) x, IN(float) y, OUT(float) out, OUT(int) own, float scale",
        "out[i] = scale * x[i] + y[i], own[i] = i;",
    )
    x, y = normal(40, 3), normal(40)

    def one(column):
        return probe(40, x=column, y=mx.array(y), out=(40,), own=(40,), scale=0.3)

    with _simt.vmappable():
        out, own = mx.vmap(one, in_axes=1)(mx.array(x))
    np.testing.assert_allclose(out, 0.3 * x.T + y, atol=1e-6)
    np.testing.assert_array_equal(own, [range(40)] * 3)
