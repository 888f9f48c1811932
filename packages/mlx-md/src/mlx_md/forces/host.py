"""For forces that are computed on the host, in float64."""

import numpy as np

from ..model.arrays import Floats
from .interface import Configuration, Contribution
from .transfer import as_array, as_numpy, vectors_of


def positions_and_box(at: Configuration) -> tuple[Floats, Floats]:
    """The unwrapped positions, with the digits that float32 has lost, and the box, in nm."""
    box = as_numpy(at.box)
    return vectors_of(at.near_box) + vectors_of(at.corrections) + as_numpy(at.images) @ box, box


def contribution(forces: Floats, energy: float, virial: Floats) -> Contribution:
    """Two shares keep the digits of a large energy, as a quantum chemical one is."""
    rounded = float(np.float32(energy))
    shares = np.array([rounded, energy - rounded])
    return Contribution(as_array(forces), as_array(shares), as_array(virial))
