"""A force loss over several structures, with pairs from mlx-neighbor and energies from mlx-pme."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_neighbor
import mlx_pme


@pytest.mark.parametrize("reach", [0.9, 0.5], ids=["a whole list", "a model's shorter list"])
def test_the_gradient_counts_every_structure(reach):
    random = np.random.default_rng(0)
    structures = [
        (mx.array(random.uniform(0, side, (n, 3))), mx.array(np.resize([1.0, -1.0], n)), [side] * 3)
        for n, side in [(6, 2.0), (20, 2.6), (12, 2.2)]
    ]
    pme = mlx_pme.PME.from_tolerance([2.0] * 3, 0.9)

    def loss(weight):
        total = 0
        for x, signs, box in structures:

            def energy(x, signs=signs, box=box):
                return pme.energy(x, weight * signs, box, mlx_neighbor.find_pairs(x, reach, box))

            total += mx.square(mx.grad(energy)(x)).mean() / squares(x, signs, box)
        return total

    def squares(*structure):
        return np.square(pme.compute(*structure).forces).mean().item()

    # Each structure adds the fourth power of the weight.
    assert mx.grad(loss)(mx.array(2.0)).item() == pytest.approx(3 * 4 * 2.0**3, rel=1e-4)
