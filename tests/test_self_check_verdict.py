"""A kernel that fails in any way is reported, and the plain route takes over."""

import math

import mlx.core as mx
import numpy as np
import pytest

from mlx_md import _simt
from mlx_md.engine.checks import report as check


@pytest.mark.parametrize("kind", [RuntimeError, ValueError, OSError])
def test_a_refused_launch_is_a_failed_check(kind, monkeypatch):
    def refused():
        raise kind("Thread group size (1024) is greater than the maximum")

    with pytest.warns(_simt.KernelsUnavailable, match="Thread group size"):
        assert not _simt.Route("probe", refused).use_kernels()
    monkeypatch.setattr(check, "CHECKS", {"first": refused, "second": lambda: {"x": (0.0, 1.0)}})
    text, passed = check.report()
    assert not passed
    assert "FAILED  Thread group size" in text
    assert "ok      x" in text


@pytest.mark.parametrize(
    ("result", "reference", "expected"),
    [
        ([1, 2.5], [1, 2], 0.25),
        ([0, 0], [0, 0], 0),
        ([0, 1e-9], [0, 0], math.inf),
        ([1, math.nan], [1, 2], math.inf),
        ([1, 2], [1, math.nan], math.inf),
        ([1, 2], [1, math.inf], math.inf),
        ([1], [1, 1], math.inf),
        ([[1], [1]], [1, 1], math.inf),
        ([], [1], math.inf),
    ],
)
def test_disagreement(result, reference, expected):
    assert _simt.disagreement(mx.array(result), np.array(reference)) == expected


def test_disagreement_raises_the_error_of_a_failed_computation():
    with mx.stream(mx.cpu):
        slow = mx.sort(mx.sin(mx.arange(2e6)))[0]
        failing = mx.linalg.inv(mx.zeros((4, 4)) * slow)
        mx.async_eval(failing)
    with pytest.raises(RuntimeError, match="LU factorization"):
        _simt.disagreement(failing, np.ones((4, 4)))
