"""The kernels of decoupled molecules against plain MLX, on the sample liquid."""

import functools
from dataclasses import replace

import mlx.core as mx
import numpy as np

from ... import _simt
from ..._simt.route import Comparison
from ...forces.bonded.force import Bonded
from ...forces.decoupling.direct import LAMBDAS, DecoupledDirect
from ...forces.decoupling.mesh import scaled
from ...forces.force_field import ForceField
from ...forces.interface import Wanted
from ...forces.libraries import Libraries
from ...forces.nonbonded.pair_function import Splitting
from ...model.box import NO_BOX
from ...system.decoupling import decoupled
from .sample_liquid import Variant, sample_liquid
from .steps import LIMIT, brute_force_pairs, state_of


@functools.cache
def route(variant: Variant) -> _simt.Route:
    return _simt.Route("mlx-md", functools.partial(compare, variant))


def compare(variant: Variant = Variant()) -> Comparison:  # noqa: B008  (immutable)
    fused = _results(variant, kernels=True)
    with mx.stream(mx.cpu):
        plain = _results(variant, kernels=False)
    return {f"decoupling: {k}": (_simt.disagreement(fused[k], plain[k]), LIMIT) for k in fused}


def _results(variant: Variant, kernels: bool) -> dict[str, np.ndarray]:
    system, positions = sample_liquid(variant._replace(kinds=(0,)))
    assert system.nonbonded is not None
    nonbonded = replace(system.nonbonded, dispersion=variant.periodic, rf_exclusions=False)
    solute = np.flatnonzero(np.isin(system.molecules, [0, 1, 63])).astype(np.int32)
    system = decoupled(replace(system, nonbonded=nonbonded), solute)
    assert system.nonbonded is not None
    box, libraries = NO_BOX if system.box is None else system.box, Libraries()
    alpha = libraries.long_range(system, box).alpha if nonbonded.is_ewald_sum else 0.0
    direct = DecoupledDirect(system.nonbonded, Splitting(alpha), variant.periodic, kernels)
    direct.parameters = dict(zip(LAMBDAS, (0.7, 0.4), strict=True))
    if not kernels:
        direct.plain.fixed = brute_force_pairs(system, positions)
    field = ForceField(system, [direct, Bonded(system, alpha, kernels)], kernels)
    state = state_of(field, positions, libraries, variant.scale).lazy
    found = state.contributions(field.groups, Wanted(energies=True))
    near_box, shares = state.snapshot.near_box, found["direct"].energies
    assert shares is not None
    lambdas = _simt.to_device(np.pad([[0.7, 0.4], [1.0, 1.0], [0.2, 0.0]], [(0, 0), (0, 2)]))
    marks = _simt.to_device(system.molecules[:, None] % 2)
    arrays = {
        "pair forces": field.total_force({"direct": found["direct"].forces}, state.configuration()),
        "exclusions": found["bonded"].forces,
        "energies of states": direct.solute_energies(near_box, state.snapshot.box, lambdas, None),
    }
    results = {name: _simt.to_host(array)[:, :3] for name, array in arrays.items()}
    results["scaled charges"] = _simt.to_host(scaled(near_box, marks, lambdas.reshape(-1), kernels))
    # The Coulomb shares nearly cancel, so their sum would tell little.
    results["pair energies"] = _simt.to_host(shares).sum(axis=0, dtype=np.float64)[[0, 2]]
    return results
