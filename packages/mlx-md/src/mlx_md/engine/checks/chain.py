"""The kernel of a Nose-Hoover chain against plain MLX."""

import mlx.core as mx
import numpy as np

from ... import _simt
from ..._simt.route import Comparison
from ...dynamics.chain import Chain, chain_rows
from ...dynamics.settings import Settings, new_clock


def compare() -> Comparison:
    rows = chain_rows(np.array([0.1, -0.2, 0.3]), np.array([3.0, -20, 10]))
    settings, clock = Settings(0.004, 20, 300).on_device(), new_clock(0, 0, 0)
    results = []
    for kernels in True, False:
        with mx.stream(mx.default_device() if kernels else mx.cpu):
            chain = Chain(30, [1.35, -1.7, 1.35], kernels)
            results.append(
                [*map(_simt.to_host, chain.propagated(rows, mx.array(60.0), settings, clock))]
            )
    return {
        f"Nose-Hoover chain's {name}": (_simt.disagreement(fused, plain), 1e-4)
        for name, fused, plain in zip(("beads", "scaling"), *results, strict=True)
    }


ROUTE = _simt.Route("mlx-md", compare)
