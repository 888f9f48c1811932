"""mlx-pme reads mlx-neighbor's padded lists, though it does not import that package."""

import mlx.core as mx
import numpy as np
import pytest
from mlx.utils import tree_map

import mlx_neighbor
import mlx_pme
from mlx_pme._whole import pair_lists


@pytest.mark.parametrize("half", [True, False])
def test_stacked_lists_give_the_energy_or_nan_if_they_lack_pairs(monkeypatch, half):
    random = np.random.default_rng(0)
    box = mx.array([[0.8, 0, 0], [0.3, 2, 0], [0, 0.5, 2]])  # narrower than the cutoff
    x, q = mx.array(random.uniform(-2, 2, (20, 3))), mx.array(random.uniform(-1, 1, 20))
    pme = mlx_pme.PME.from_tolerance(box, 0.9, 1e-5)
    expected = pme.energy(x, q, box).item()

    def by_the_list(cutoff, capacity):
        """As under `mx.compile` on the CPU, without the time that takes."""
        pairs = mlx_neighbor.find_padded(x, cutoff, box, half=half, capacity=capacity)
        stacks = tree_map(lambda a: mx.stack([a, a]), (x, q, box, pairs))
        mx.eval(stacks)
        with monkeypatch.context() as patch, mx.stream(mx.cpu):
            patch.setattr(mlx_pme._simt.Route, "use_kernels", lambda _: False)
            patch.setattr(pair_lists, "readable", lambda *_: False)
            return mx.vmap(pme.energy)(*stacks).tolist()

    for cutoff in 0.9, 1.1:
        assert by_the_list(cutoff, 2048) == pytest.approx([expected] * 2, abs=1e-4)
    assert np.isnan([by_the_list(0.8, 2048), by_the_list(0.9, 64)]).all()
