"""The arrays that a step reads and replaces, and their float64 meaning on the host."""

import math
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _simt
from ..model.arrays import Floats, Indices
from ..system import BOLTZMANN, COULOMB, System
from ..system.molecules import middle_atoms, molecule_means


class Frame(NamedTuple):
    """Atoms are in the system's order, and molecules are whole and near the box."""

    positions: mx.array  # (atoms, 4): w is the charge, times the root of Coulomb's constant
    corrections: mx.array  # (atoms, 4): what float32 lost of each position
    velocities: mx.array  # (atoms, 4): w turns from 0 to 1 + an atom whose constraint failed
    clock: mx.array  # (8,) int32: step and seed in two words each, then the ramp's steps left
    images: mx.array  # (atoms, 3) int32: unwrapped positions are these times the box further on
    box: mx.array  # (3, 3)
    rows: mx.array  # (slots, 4): the positions as the pair list orders and wraps them
    forces: dict[str, mx.array]  # those already known at these positions, by group


class Snapshot(NamedTuple):
    """The part of a frame from which a list can be made again."""

    positions: mx.array
    corrections: mx.array
    box: mx.array


def snapshot_of(frame: Frame) -> Snapshot:
    return Snapshot(frame.positions, frame.corrections, frame.box)


class Settings(NamedTuple):
    """What may change in mid-run. The step reads it from an array, so nothing is compiled again."""

    timestep: float
    friction: float = 0.0
    temperature: float = 0.0  # at the end of the ramp
    ramp_rate: float = 0.0  # how much higher it is for each step left of the ramp
    restraint: float = 0.0
    pressure: float = 0.0

    def on_device(self) -> mx.array:
        thermal = self._replace(
            temperature=BOLTZMANN * self.temperature, ramp_rate=BOLTZMANN * self.ramp_rate
        )
        return _simt.to_device([*thermal, 0, 0])


def clock(step: int, seed: int, ramp_steps: int) -> mx.array:
    words = np.array([step, seed, ramp_steps, 0], "<u8").view("<i4")
    return _simt.to_device(words, np.int32)


def scaled_charges(system: System) -> Floats:
    return system.nonbonded.charges * math.sqrt(COULOMB)


def new_frame(
    system: System,
    positions: Floats,
    images: Floats,
    velocities: Floats,
    box: Floats,
    clock: mx.array,
) -> Frame:
    """`positions` are those near the box. The frame's rows are not yet set."""
    high = positions.astype(np.float32).astype(np.float64)
    rows = rows_of(high, scaled_charges(system))
    return Frame(
        positions=rows,
        corrections=rows_of(positions - high),
        velocities=rows_of(velocities),
        clock=clock,
        images=_simt.to_device(images, np.int32),
        box=_simt.to_device(box),
        rows=rows,
        forces={},
    )


def unwrapped(frame: Frame) -> mx.array:
    """(atoms, 3): the positions that users see, in which no atom jumps by a box vector."""
    return frame.positions[:, :3] + times(frame.images.astype(mx.float32), frame.box)


def rows_of(values: Floats, w: Floats | float = 0.0) -> mx.array:
    return _simt.to_device(np.column_stack([values, np.broadcast_to(w, len(values))]))


def vectors_of(rows: mx.array) -> Floats:
    return _simt.to_host(rows)[:, :3].astype(np.float64)


def moved(frame: Frame, displacement: mx.array) -> Frame:
    """Add (atoms, 4), with w zero, without loss (Knuth's two-sum). The rows go stale."""
    total = frame.positions + displacement
    taken = total - frame.positions
    lost = (frame.positions - (total - taken)) + (displacement - taken)
    return frame._replace(positions=total, corrections=frame.corrections + lost, forces={})


def times(vectors: mx.array, matrix: mx.array) -> mx.array:
    """`vectors[:, :3] @ matrix`, which as a matmul would keep only three digits on some GPUs."""
    return (
        vectors[:, 0:1] * matrix[0, ...]
        + vectors[:, 1:2] * matrix[1, ...]
        + vectors[:, 2:3] * matrix[2, ...]
    )


def inverse(box: mx.array) -> mx.array:
    cofactors = mx.linalg.cross(mx.roll(box, -1, 0), mx.roll(box, -2, 0))
    return cofactors.T / (cofactors[0, ...] * box[0, ...]).sum()


class Molecules:
    """Each molecule is wrapped, and scaled by the barostat, by one atom near its middle."""

    def __init__(self, system: System, positions: Floats) -> None:
        self._of = of = system.molecules
        self.count = int(of.max()) + 1
        self.set_anchors(middle_atoms(of, positions))

    def set_anchors(self, anchors: Indices) -> None:
        self.anchors, self.anchors_on_device = anchors, _simt.to_device(anchors, np.int32)

    def means(self, values: Floats, weights: Floats | None = None) -> Floats:
        """For each atom, the mean of (atoms, 3) `values` over its molecule."""
        return molecule_means(self._of, values, weights)

    def images(self, positions: Floats, box: Floats) -> Floats:
        """For each atom, the periodic image that its molecule is in."""
        images: Floats = np.floor(positions[self.anchors] @ np.linalg.inv(box))
        return images

    def wrapped(self, frame: Frame) -> Frame:
        """Bring back molecules that have left the box, and count that in the images."""
        fractions = times(frame.positions[self.anchors_on_device], inverse(frame.box))
        crossings = mx.clip(mx.floor(fractions), -2, 2)  # so that each product is exact
        vectors = mx.pad(frame.box, [(0, 0), (0, 1)])
        for axis in range(3):
            frame = moved(frame, -crossings[:, axis : axis + 1] * vectors[axis, ...])
        return frame._replace(images=frame.images + crossings.astype(mx.int32))


def summed(*shares: mx.array) -> list[Floats]:
    """Each array's column sums, finished in float64. A GPU's pairwise sums keep reads small."""
    if _simt.backend() == "host":
        mx.eval(shares)
        return [np.asarray(array).sum(axis=0, dtype=np.float64) for array in shares]
    partials = []
    for array in shares:
        rows, columns = array.shape
        runs = 32 // columns
        partials.append(
            mx.pad(array.T, [(0, 0), (0, -rows % runs)]).reshape(columns, runs, -1).sum(2)
        )
    copies = _simt.read_staged(*map(_simt.staged, partials))
    return [
        copy[: partial.size].reshape(partial.shape).sum(axis=1, dtype=np.float64)
        for copy, partial in zip(copies, partials, strict=True)
    ]
