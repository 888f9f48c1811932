"""A run of an integrator's parts, and its plain-MLX meaning."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import mlx.core as mx

from .noise import gaussian
from .settings import FRICTION, TIMESTEP, present_kt, ticked
from .snapshot import Snapshot

Kind = Literal[
    "kick",
    "drift",
    "thermalize",
    "constrain_velocities",
    "constrain_positions",
    "set_velocities",
    "place",  # moves the atoms by its vectors, and leaves the velocities
    # Ends a drift that a solver outside has constrained. Its arrays are the drift before, unless
    # that is among these parts, and after.
    "move",
    "note",  # records the `status` of such a solver in the velocities' last column
]


class Part(NamedTuple):
    kind: Kind
    # Of the time step. For a constraint of positions or a move, one over the steps drifted.
    fraction: float = 0.0
    purpose: int = 0  # which of a step's draws of noise this is
    by_atom: tuple[mx.array, ...] = ()  # (atoms, 4) each
    by_slot: tuple[mx.array, ...] = ()  # (slots, 4)
    vectors: tuple[mx.array, ...] = ()  # (atoms, 3)
    status: mx.array | None = None

    @property
    def arrays(self) -> tuple[mx.array, ...]:
        return self.by_atom + self.by_slot + self.vectors

    @property
    def moves(self) -> bool:
        """Whether it changes the positions."""
        return self.kind in ("drift", "place")


def run_plain(
    parts: Sequence[Part],
    snapshot: Snapshot,
    settings: mx.array,
    inverse_masses: mx.array,
    ends_step: bool,
) -> tuple[Snapshot, mx.array]:
    """Apply parts that hold no constraint and no array by slot. Also returns the open drift."""
    xyz = (mx.arange(4) < 3).astype(mx.float32)  # made on the device; see _simt.device
    timestep, friction = settings[TIMESTEP, ...], settings[FRICTION, ...]
    v, drifted = snapshot.velocities, mx.zeros_like(snapshot.velocities)
    for part in parts:
        time = part.fraction * timestep
        given = [mx.where(inverse_masses > 0, mx.pad(a, [(0, 0), (0, 1)]), 0) for a in part.vectors]
        if part.kind == "kick":
            v = v + time * inverse_masses * xyz * sum(part.by_atom)
        elif part.kind == "drift":
            drifted = drifted + time * xyz * v
        elif part.kind == "thermalize":
            kept, kt = mx.exp(-friction * time), present_kt(settings, snapshot.clock)
            noise = gaussian(snapshot.clock, part.purpose, len(v), kernels=False)
            spread = mx.sqrt(kt * (1 - kept) * (1 + kept) * inverse_masses)
            v = mx.where(xyz > 0, kept * v + spread * noise, v)
        elif part.kind == "set_velocities":
            v = mx.where(xyz > 0, given[0], v)
        elif part.kind == "place":
            snapshot = snapshot.moved(given[0])
            v = mx.where(mx.isfinite(given[0]), v, mx.nan)
        elif part.status is not None:
            v = mx.where(xyz > 0, v, mx.maximum(v, part.status.max()))
        else:
            before, after = part.by_atom if len(part.by_atom) == 2 else (drifted, part.by_atom[0])
            drifted = mx.zeros_like(drifted)
            v = v + (after - before) * part.fraction / timestep
            owed = after + snapshot.corrections
            snapshot = snapshot._replace(corrections=mx.zeros_like(v)).moved(owed)
    clock = ticked(snapshot.clock) if ends_step else snapshot.clock
    return snapshot._replace(velocities=v, clock=clock), drifted
