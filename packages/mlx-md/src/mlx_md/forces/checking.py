"""What the self-checks of single forces share."""

from collections.abc import Callable

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike

from .. import _simt
from .._simt.route import Comparison
from ..model.arrays import Floats
from .interface import Configuration, Force, Lists


def on_both_routes(
    name: str, results: Callable[[bool], dict[str, np.ndarray]], limit: float
) -> Comparison:
    """Each of `results(kernels)`: on the device with kernels, against the CPU without."""
    fused = results(True)
    with mx.stream(mx.cpu):
        plain = results(False)
    return {f"{name}: {k}": (_simt.disagreement(fused[k], plain[k]), limit) for k in fused}


def configuration_for(
    force: Force, positions: Floats, box: Floats, images: ArrayLike | None = None
) -> Configuration:
    """With the force's first parameters, and no lists. `positions` and `images` are (atoms, 3)."""
    exact = np.pad(positions, [(0, 0), (0, 1)])
    coarse = np.round(exact, 2)  # so that a correction that goes unread shows
    cell, rows, corrections = (_simt.to_device(x) for x in (box, coarse, exact - coarse))
    crossings = _simt.to_device(0 * positions if images is None else images, np.int32)
    parameters = {name: mx.array(value, mx.float32) for name, value in force.parameters.items()}
    parameters |= force.derive(parameters)
    return Configuration(
        cell, parameters, None, rows, corrections, crossings, rows, Lists((), {}, {})
    )
