"""Kernels that are merged into one launch give what they give alone."""

import functools

import mlx.core as mx
import numpy as np
import pytest

from mlx_neighbor import _simt
from mlx_pme import _simt as other_copy

# Both define the same macro and the same function, with different meanings.
SPANS = """
#define FACTOR 2.f
FN vfloat scaled(vfloat x) { return x * FACTOR; }
KERNEL spans(Span first, vint lane, IN(float) x, SUM(float) out, int n, float shift) {
  const vint i = min(first + lane, vint(n - 1));
  add_rows(out, i & 3, vrow{scaled(gather(x, i)) + shift, 1.f, 0.f, 0.f}, first + lane < n);
}
"""
GROUPS = """
#define FACTOR 3.f
FN vfloat scaled(vfloat x) { return x - FACTOR; }
KERNEL groups(Group group, vint lane, Scratch scratch, IN(float) x, SUM(float) out) {
  store(scratch, lane, scaled(vfloat(x[group])));
  group_barrier();
  add_rows(out, vint(group), vrow{scratch[LANES - 1], 0.f, 0.f, 0.f}, lane == 0);
}
"""
PLAIN = "KERNEL plain(Item i, IN(float) x, OUT(float) out) {\n  out[i] = -x[i];\n}\n"
X = np.arange(101, dtype=np.float32)


@pytest.fixture
def calls(tmp_path):
    def kernel(simt, name, text, **options):
        (tmp_path / name).write_text(text)
        return simt.Kernel(tmp_path / name, **options)

    spans, plain = kernel(_simt, "spans.h", SPANS), kernel(_simt, "plain.h", PLAIN)
    groups, x = kernel(other_copy, "groups.h", GROUPS, scratch=32), mx.array(X)

    def negated(x):
        return plain(x.size, x=x, out=x.shape)[0]

    return {
        "spans": lambda shift=0.5, x=x: spans(101, x=x, out=(4, 4), n=101, shift=shift)[0],
        "groups": lambda: negated(groups(7, x=x, out=(28,))[0]),
        "plain": lambda: negated(x),
    }


@pytest.fixture
def launched(monkeypatch):
    names = []
    for simt in _simt, other_copy:

        def noting(kernel, *arguments, real=simt.Kernel._launcher):
            names.append(kernel.source.function)
            return real(kernel, *arguments)

        monkeypatch.setattr(simt.Kernel, "_launcher", noting)
    return names


def test_roles_of_two_packages_keep_their_own_names(calls, launched):
    spans, plain, groups = _simt.merged([calls["spans"], calls["plain"], calls["groups"]])
    assert launched == ["merged", "plain", "plain"]
    rows = np.arange(101) % 4
    expected = np.c_[np.bincount(rows, 2 * X + 0.5), np.bincount(rows), np.zeros((4, 2))]
    np.testing.assert_array_equal(spans, expected)
    np.testing.assert_array_equal(plain, -X)
    np.testing.assert_array_equal(groups.reshape(7, 4), np.c_[3 - X[:7], np.zeros((7, 3))])


def test_a_single_role_is_launched_as_it_is(calls, launched):
    assert _simt.merged([calls["spans"], lambda: "no launch"])[1] == "no launch"
    assert launched == ["spans"]


def test_roles_beyond_the_buffers_of_metal_are_launched_apart(calls, launched):
    results = _simt.merged([functools.partial(calls["spans"], k, mx.array(X)) for k in range(31)])
    assert launched == ["merged", "spans", "spans"]
    assert [float(each[:, 0].sum()) for each in results] == [10100 + 101 * k for k in range(31)]


def test_an_array_that_roles_share_takes_one_buffer(calls, launched):
    results = _simt.merged([functools.partial(calls["spans"], k) for k in range(31)])
    assert launched == ["merged"]
    assert [float(each[:, 0].sum()) for each in results] == [10100 + 101 * k for k in range(31)]


def test_a_function_that_launches_something_else_the_second_time_is_refused(calls):
    shifts = iter([1.0, 2.0])
    with pytest.raises(RuntimeError, match="spans was not repeated"):
        _simt.merged([lambda: calls["spans"](next(shifts)), calls["groups"]])
    assert calls["plain"]()[1].item() == -1
