"""A run of an integrator's parts, and its plain-MLX meaning."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import mlx.core as mx

from .frame import Frame, moved
from .noise import gaussian


class Part(NamedTuple):
    """`move` ends a drift that was constrained elsewhere: its arrays are before and after that.

    `note` records the `status` of such a solver in the velocities' w.
    """

    kind: Literal[
        "kick", "drift", "thermalize", "constrain_velocities", "constrain_positions", "move", "note"
    ]
    fraction: float = (
        0.0  # of the time step; for a position constraint or move, one over that drifted
    )
    purpose: int = 0  # which of a step's draws of noise this is
    by_atom: tuple[mx.array, ...] = ()
    by_slot: tuple[mx.array, ...] = ()
    status: mx.array | None = None


def run_plain(
    parts: Sequence[Part], frame: Frame, settings: mx.array, inverse_masses: mx.array, tick: bool
) -> tuple[Frame, mx.array]:
    """Apply parts that hold no constraint and no array by slot. Also returns the open drift."""
    xyz = mx.array([1.0, 1, 1, 0])
    timestep, friction, kt = (
        settings[0, ...],
        settings[1, ...],
        thermal_energy(settings, frame.clock),
    )
    v, drifted = frame.velocities, mx.zeros_like(frame.velocities)
    for part in parts:
        time = part.fraction * timestep
        if part.kind == "kick":
            v = v + time * inverse_masses * xyz * sum(part.by_atom)
        elif part.kind == "drift":
            drifted = drifted + time * xyz * v
        elif part.kind == "thermalize":
            kept = mx.exp(-friction * time)
            noise = gaussian(frame.clock, part.purpose, len(v), kernels=False)
            v = kept * v + mx.sqrt(kt * (1 - kept) * (1 + kept) * inverse_masses) * noise
        elif part.status is not None:
            v = mx.where(xyz > 0, v, mx.maximum(v, part.status.max()))
        else:
            before, after = part.by_atom
            v = v + (after - before) * part.fraction / timestep
            frame = moved(frame._replace(corrections=mx.zeros_like(v)), after + frame.corrections)
    return frame._replace(
        velocities=v, clock=_ticked(frame.clock) if tick else frame.clock
    ), drifted


def thermal_energy(settings: mx.array, clock: mx.array) -> mx.array:
    return settings[2, ...] + settings[3, ...] * clock[4, ...]


def _ticked(clock: mx.array) -> mx.array:
    step = (clock[:2].view(mx.uint64) + 1).view(mx.int32)
    return mx.concatenate([step, clock[2:4], mx.maximum(clock[4:5] - 1, 0), clock[5:]])
