"""The forces' merged launch, which a GPU uses. Here it is switched on for any device."""

import numpy as np
import pytest

import mlx_md
from mlx_md import _simt
from mlx_md.engine import engine
from mlx_md.forces.interface import Wanted
from simulations import peptide, start


def running(monkeypatch, merging, steps=10):
    monkeypatch.setattr(engine, "is_undecided", lambda field, _: merging and not field.merges)
    simulation = start(peptide(), barostat=mlx_md.MonteCarloBarostat(every=4))
    for _ in range(steps):  # one at a time, as a replay has separate launches
        simulation.run(1)
    return simulation


def test_steps_are_those_of_separate_launches(monkeypatch):
    apart, merges, real = running(monkeypatch, merging=False), [], _simt.merged
    monkeypatch.setattr(_simt, "merged", lambda each: merges.append(len(each)) or real(each))
    merged = running(monkeypatch, merging=True)
    assert set(merges) == {3}
    assert len(merges) > 1  # the check, and steps, which a GPU traces once
    np.testing.assert_allclose(merged.positions, apart.positions, atol=2e-5)


def mixed_up(parts):
    return [parts[0], 1.01 * parts[1], parts[2]]


def refused(parts):
    raise ValueError("too many threads")


@pytest.mark.parametrize(("fault", "words"), [(mixed_up, "bonded forces"), (refused, "threads")])
def test_a_faulty_merged_launch_is_not_used(monkeypatch, fault, words):
    apart, real = running(monkeypatch, merging=False), _simt.merge._launch
    monkeypatch.setattr(_simt.merge, "_launch", lambda roles: fault(real(roles)))
    with pytest.warns(_simt.KernelsUnavailable, match=f"one by one.*{words}"):
        simulation = running(monkeypatch, merging=True)
    assert simulation.engine.field.merges == {Wanted(): False}
    np.testing.assert_allclose(simulation.positions, apart.positions, atol=2e-5)
