"""The comparison with plain MLX that decides whether a device uses the kernel."""

import functools
import shutil

import pytest

import mlx_constraints
from mlx_constraints import Constraints, _check, _kernels, _simt


def test_self_check():
    comparison = mlx_constraints.self_check()
    assert {"SETTLE positions", "factored velocities", "iterated positions"} <= set(comparison)
    assert all(error <= limit for error, limit in comparison.values()), comparison


def test_plain_route_takes_over_from_a_wrong_kernel(monkeypatch):
    wrong = _simt.Route("mlx-constraints", lambda: {"SETTLE positions": (1.0, 1e-3)})
    monkeypatch.setitem(_check.ROUTES, True, wrong)
    with pytest.warns(RuntimeWarning, match="SETTLE positions is off"):
        assert Constraints([(0, 1)], [0.1], [1, 1]).route == "plain"


def test_the_check_sees_a_fault_in_each_solver(monkeypatch, tmp_path):
    """The kernel is spoilt in one place at a time, which the tolerance selects."""
    folder = shutil.copytree(_kernels.FOLDER, tmp_path / "kernels")
    spoilt = {
        "project.h": ("with_w(x[k], fourth[k])", "with_w(x[k] * SPOIL(kind), fourth[k])"),
        "coupled.h": (
            "bin.starts[INCOMPLETE] != 0) conj",
            # It stops after one pass with no solve. Further passes would still converge on a ring.
            "SPOIL(6 + bin.starts[INCOMPLETE]) > 1.f) {"
            " push(w, bin, y, vectors, true, p.result); return 0.f; }"
            " else if (bin.starts[INCOMPLETE]) conj",
        ),
    }
    for name, (old, new) in spoilt.items():
        text = (folder / name).read_text()
        assert old in text
        macro = "#define SPOIL(n) (to_int(p.tolerance * 1e7f + 0.5f) == 10 + (n) ? 1.01f : 1.f)\n"
        (folder / name).write_text(macro + text.replace(old, new))
    monkeypatch.setattr(_kernels, "FOLDER", folder)
    monkeypatch.setattr(_kernels, "_kernel", functools.cache(_kernels._kernel.__wrapped__))

    solvers = [
        "SETTLE",
        "SETTLE",
        *(f"SHAKE of {n} atoms" for n in range(2, 6)),
        "factored",
        "iterated",
    ]
    for kind, solver in enumerate(solvers):
        monkeypatch.setattr(_check, "TOLERANCE", (10 + kind) * 1e-7)
        for complete in (False, True)[: 1 + (kind < 6)]:
            results = _check._compare(complete).items()
            failed = [name for name, (error, limit) in results if not error <= limit]
            assert sum(name.startswith(solver) for name in failed) == 2, (kind, failed)
