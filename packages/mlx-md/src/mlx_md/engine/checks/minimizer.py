"""The minimizer's two kernels against plain MLX."""

import mlx.core as mx
import numpy as np

from ... import _simt
from ..._simt.route import Comparison
from ...dynamics.lbfgs import VECTORS, Scaling

ATOMS = 75


def compare() -> Comparison:
    random = np.random.default_rng(0)
    stiffness = random.uniform(1, 20, ATOMS) * (np.arange(ATOMS) != 3)
    # The last two are a step's moves and accelerations. Some atoms go further than they may.
    rows = _simt.to_device(random.normal(size=(VECTORS + 2, ATOMS, 4)) * [1, 1, 1, 0])
    weights = _simt.to_device(np.append(random.normal(0, 0.01, VECTORS), 0.5))
    results = []
    for kernels in True, False:
        with mx.stream(mx.default_device() if kernels else mx.cpu):
            scaling, vectors = Scaling(stiffness, kernels), rows[:VECTORS]
            remembered = scaling.remember(vectors, rows[-2, ...], rows[-1, ...])
            results.append(
                [*map(_simt.to_host, (scaling.direction(vectors, weights), *remembered))]
            )
    return {
        f"minimizer's {name}": (_simt.disagreement(fused, plain), 1e-5)
        for name, fused, plain in zip(("direction", "history", "sums"), *results, strict=True)
    }


ROUTE = _simt.Route("mlx-md", compare)
