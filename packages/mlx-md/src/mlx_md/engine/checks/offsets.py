"""The kernels of parameter offsets against plain MLX."""

import functools
from dataclasses import replace

import mlx.core as mx
import numpy as np

from ... import _simt
from ..._simt.route import Comparison
from ...forces.bonded.force import Bonded
from ...forces.force_field import ForceField
from ...forces.interface import Wanted
from ...forces.libraries import Libraries
from ...forces.nonbonded.offset_forces import OffsetDirect
from ...forces.nonbonded.pair_function import Splitting
from ...system import OffsetPairs, Offsets, System
from .sample_liquid import Variant, sample_liquid
from .steps import LIMIT, brute_force_pairs, state_of

_SPLITTING = Splitting(alpha=3.0)


def compare(slopes: bool) -> Comparison:
    """On the sample liquid. With `slopes`, of the derivative, which takes another pair kernel."""
    system, positions = sample_liquid(Variant(alpha=_SPLITTING.alpha))
    system = _with_offsets(system)
    wanted = Wanted(derivatives=("lambda",) if slopes else ())
    results = []
    for kernels in True, False:
        assert system.nonbonded is not None
        direct = OffsetDirect(system.nonbonded, _SPLITTING, True, kernels)
        direct.plain.fixed = brute_force_pairs(system, positions)
        forces = [direct, Bonded(system, _SPLITTING.alpha, kernels)]
        with mx.stream(mx.default_device() if kernels else mx.cpu):
            field = ForceField(system, forces, kernels)
            state = state_of(field, positions, Libraries(), scale=1).lazy
            found = state.contributions(field.groups, wanted)
            if slopes:
                result = found["direct"].derivatives["lambda"]
            else:
                result = field.sum_forces({g: r.forces for g, r in found.items()}, state.lists)
            results.append(_simt.to_host(result if slopes else result[:, :3]))
    name = "derivative by an offset" if slopes else "forces with offsets"
    return {name: (_simt.disagreement(*results), LIMIT)}


def _with_offsets(system: System) -> System:
    nonbonded, random = system.nonbonded, np.random.default_rng(0)
    assert nonbonded is not None
    atoms, rows = np.arange(0, system.atoms, 3, dtype=np.int32), np.arange(20, dtype=np.int32)
    scales, pair_scales = (random.uniform(0, 0.05, (len(n), 3)) for n in (atoms, rows))
    offsets = Offsets("lambda", 0.7, atoms, scales, rows, pair_scales)
    pairs = OffsetPairs(nonbonded.exclusions[rows], pair_scales[::-1])
    return replace(system, nonbonded=replace(nonbonded, offsets=(offsets,), offset_pairs=pairs))


ROUTE, SLOPE_ROUTE = (
    _simt.Route("mlx-md", functools.partial(compare, slopes)) for slopes in (False, True)
)
