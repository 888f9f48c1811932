"""Says what went wrong in a step that no list can mend."""

import numpy as np

from .. import _simt
from ..dynamics.snapshot import Snapshot
from ..errors import SimulationError
from ..model.arrays import Floats
from ..model.box import least_width

# A run stops in a box under two cutoffs wide. Under this many, its energy could not even be read.
NARROWEST = 1.5

CAUSES = (
    "The usual causes are overlapping atoms (minimize first) and too long a time step "
    "(4 fs needs a hydrogen mass of 1.5 or more)."
)


def useless_box(box: Floats, cutoff: float, step: int) -> SimulationError | None:
    """The error, if the step after `step` has ended in a box that must not be kept."""
    if np.isfinite(box).all() and least_width(box) >= NARROWEST * cutoff:
        return None
    return SimulationError(
        f"step {step + 1} failed: the box has become {box.round(3).tolist()}, and must be finite "
        "and twice the cutoff wide",
        step,
    )


def instability(before: Snapshot, after: Snapshot, step: int) -> SimulationError:
    velocities = _simt.to_host(after.velocities).astype(np.float64)
    speeds = np.linalg.norm(velocities[:, :3], axis=1)
    lost = ~np.isfinite(speeds)
    unmet = np.unique(velocities[velocities[:, 3] > 0, 3]).astype(int) - 1

    if lost.sum() > len(lost) / 2:
        # One bad position has spoilt every force, so look at the step before.
        earlier = np.linalg.norm(_simt.to_host(before.velocities)[:, :3], axis=1)
        what, atoms = "velocities are no longer finite; the fastest were", np.argsort(-earlier)[:3]
    elif len(unmet):
        what, atoms = "a constraint could not be met or a position is lost, at", unmet
    elif lost.any():
        what, atoms = "the force is not finite on", np.flatnonzero(lost)
    else:
        what, atoms = f"speeds have reached {speeds.max():.3g} nm/ps, at", np.argsort(-speeds)[:2]
    named = ", ".join(map(str, atoms[:8])) + (" and more" if len(atoms) > 8 else "")
    message = f"step {step + 1} failed: {what} atoms {named} (counted from 0). {CAUSES}"
    return SimulationError(message, step, atoms.tolist())
