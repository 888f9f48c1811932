"""The units that solvers work in, as float32 cannot hold the fourth power of a bond in metres."""

import math

import mlx.core as mx
import numpy as np

from ._graph import Floats, Graph

# Within this factor of one, lengths and masses are used as they are, and a call scales nothing.
ORDINARY = 1e5
# Beyond this factor, float32 cannot hold the small corrections to a length, or a box around it.
EXTREME = 1e25


def scale_for(values: Floats) -> float:
    """A power of two, which rounds nothing, that brings the largest of `values` near one."""
    largest = float(np.abs(values).max(initial=0))
    if largest == 0 or 1 / ORDINARY <= largest <= ORDINARY:
        return 1.0
    return math.ldexp(1, -max(math.frexp(largest)[1], -1000))


def in_working_units(graph: Graph) -> tuple[Graph, float]:
    """The graph, and the factor on its lengths. Only the ratios of masses matter."""
    scale = scale_for(graph.lengths)
    if not 1 / EXTREME < scale < EXTREME:
        raise ValueError(f"lengths of {1 / scale:.0e} are beyond float32: choose another unit")
    mass_scale = scale_for(graph.inverse_masses[graph.pairs])
    if scale == mass_scale == 1:
        return graph, scale
    return Graph(graph.pairs, graph.lengths * scale, graph.masses / mass_scale), scale


def scaled(array: mx.array, scale: float) -> mx.array:
    """With the first three columns times `scale`."""
    return array if scale == 1 else array * mx.array([scale, scale, scale, 1][: array.shape[1]])
