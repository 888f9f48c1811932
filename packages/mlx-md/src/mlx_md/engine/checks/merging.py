"""The merged launch of several forces against their separate launches.

Its source depends on all of them, so a simulation checks it on its own system.
"""

import math
import warnings

import mlx.core as mx

from ... import _simt
from ..._simt.route import Comparison, problem_in
from ...forces.bonded.force import Bonded
from ...forces.force_field import ForceField
from ...forces.interface import Configuration, Wanted
from ...forces.libraries import Libraries
from ...forces.nonbonded.mesh import Mesh
from .sample_liquid import Variant
from .steps import sample_state

LIMIT = 1e-4
# With more atoms the host keeps up anyway, and separate kernels use the GPU better.
MOST_ATOMS = 120_000


def is_undecided(field: ForceField, wanted: Wanted) -> bool:
    """Whether a merged launch would pay, and has not been checked."""
    pays = _simt.backend() != "host" and field.system.atoms <= MOST_ATOMS
    return pays and field.kernels and len(field.mergeable) > 1 and wanted not in field.merges


def decide_on_merging(field: ForceField, at: Configuration, wanted: Wanted) -> None:
    """Let the field merge its launches if that gives the same. A clash leaves it undecided."""
    found: dict[str, tuple[float, float]] = {}

    def compare() -> Comparison:
        found.update(compare_merged(field, at, wanted))
        return found

    if problem := problem_in(compare):
        message = f"mlx-md launches its forces one by one, which is slower: {problem}"
        warnings.warn(message, _simt.KernelsUnavailable, stacklevel=2)
    if problem or found:
        field.merges[wanted] = not problem


def compare_on_sample() -> Comparison:
    state = sample_state(Variant(), kernels=True).lazy
    system, direct = state.dynamics.forces.system, state.dynamics.forces.forces["direct"]
    assert system.box is not None
    mesh = Mesh(system, system.box, Libraries(), lambda grid: None)
    field = ForceField(system, [direct, mesh, Bonded(system, mesh.splitting.alpha, True)], True)
    return compare_merged(field, state.configuration(), Wanted())


def compare_merged(field: ForceField, at: Configuration, wanted: Wanted) -> Comparison:
    """Empty if the separate launches give what is not finite, as they may for a clash."""
    names, sizes = [], []
    for group, merged in field.evaluate_merged(field.mergeable, at, wanted).items():
        apart = field.evaluate(group, at, wanted)
        for what in "forces", "energies", "skin_used":
            if (expected := getattr(apart, what)) is not None:
                # A new list has used next to none of its skin, so that is compared with 1.
                difference = mx.abs(getattr(merged, what) - expected).max()
                sizes += [difference, mx.maximum(mx.abs(expected).max(), 1)]
                names.append(f"merged launch, {group} {what.replace('_', ' ')}")
    differences, scales = _simt.to_host(mx.stack(sizes)).reshape(-1, 2).T.tolist()
    if not math.isfinite(sum(scales)):
        return {}
    return {n: (d / s, LIMIT) for n, d, s in zip(names, differences, scales, strict=True)}
