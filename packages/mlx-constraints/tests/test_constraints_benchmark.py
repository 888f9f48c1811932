"""The calls of a step. Time them with `pytest --benchmark-enable -k benchmark`."""

import mlx.core as mx
import numpy as np
import pytest

import constraint_cases as cases
from mlx_constraints import _simt

SOLUTES = {"stars": [cases.star(3)] * 830, "chain": [cases.alkane(830)]}


@pytest.mark.parametrize("call", ["solve", "solve_velocities"])
@pytest.mark.parametrize("solute", SOLUTES)
def test_benchmark(benchmark, solute, call):
    case = cases.mixture(SOLUTES[solute] + [cases.water()] * 7023, shuffle=False)
    constraints, vectors = case.constraints(), case.thermal()
    assert constraints.route == "kernels"
    if call == "solve":
        vectors = 0.004 * case.exact_velocities(vectors)
    arrays = case.positions, case.positions - case.positions.astype(np.float32), vectors
    rows = [_simt.to_device(np.pad(array, ((0, 0), (0, 1)))) for array in arrays]
    box = _simt.to_device(cases.TRICLINIC)

    def project():
        result, status = getattr(constraints, call)(*rows, box)
        mx.eval(result, status)
        return status

    assert not _simt.to_host(benchmark(project)).any()
