"""Lists for steps in which atoms go further than any skin reaches.

Such a step fails once, as its lists expire. It is run again with new lists at its jumps, and so are
the later steps that are expected to jump. All other steps keep the usual plan.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _simt
from ..errors import SimulationError
from ..model.arrays import Floats
from ..model.box import least_width, volume_of
from .lists import ListMaker, SearchPlan

# A search that is made to serve several boxes also serves those that are this much smaller.
SPARE = 0.97
# In a box of this many times the volume that it was made for, a search is too slow to keep.
OUTGROWN = 4


class Jumps(NamedTuple):
    """They are expected at step `first`, and if `every` is not zero, at that interval after it."""

    stops: tuple[str, ...] = ()  # at which lists have been seen to expire
    first: int = 0
    every: int = 0

    def steps_until(self, step: int) -> int:
        """From `step` to the next that is expected to jump, which may be that very one."""
        if self.stops and self.every:
            return (self.first - step) % self.every
        return 0 if self.stops and step == self.first else 2**63

    def with_one(self, step: int, stop: str) -> "Jumps":
        """With the longest interval that also takes in a jump at this step and stop."""
        if not self.stops:
            return Jumps((stop,), step)
        stops = self.stops if stop in self.stops else (*self.stops, stop)
        return Jumps(stops, self.first, math.gcd(self.every, step - self.first))


class Rebuilt(NamedTuple):
    """Of lists that were made within a step. Arrays have a first axis if replicas are stacked."""

    needed_words: list[mx.array]  # one, if there is a schedule
    overflows: dict[str, mx.array]
    box: mx.array


def prepare_search(maker: ListMaker, wanted: SearchPlan) -> bool:
    """Get `maker` ready for the jumps from that box. Returns whether its search has changed."""
    planned = maker.planned
    outgrown = planned is None or volume_of(wanted.box) > OUTGROWN * volume_of(planned.box)
    if planned is not None and planned.region == wanted.region and not outgrown:
        return False
    maker.plan_search(wanted)
    return True


def mend_search(maker: ListMaker, lists: Sequence[Rebuilt], step: int) -> bool:
    """Make the search serve every box and size that a failed step has met. False if it does.

    Args:
        maker: That made the `lists`.
        lists: Those that it made within that step.
        step: The last sound one.
    """
    if maker.make_room(each.overflows for each in lists):
        return True
    planned, words = maker.planned, [words for each in lists for words in each.needed_words]
    if planned is None or not words:
        return False
    needed = max(int(_simt.to_host(each[..., -1]).max()) for each in words)
    boxes = np.concatenate([_simt.to_host(each.box).reshape(-1, 3, 3) for each in lists])
    boxes = boxes[np.isfinite(boxes).all(axis=(1, 2))].astype(np.float64)
    if not boxes.any() or _least_stretch(planned.box, boxes) > 0.9999:
        if maker.suffices(planned.box, needed):
            return False
        maker.plan_search(planned._replace(room=needed))
        return True

    # A search serves any box in which no vector is shorter than in its own.
    for shape in planned.box, *(box for box in boxes if volume_of(box) > 0):
        scale = SPARE * _least_stretch(shape, boxes)
        if scale > 0 and (widest := maker.widest_skin(scale * shape)) > 0:
            maker.plan_search(
                SearchPlan(scale * shape, min(planned.skin, widest), 0, planned.region)
            )
            return True
    width = min(map(least_width, boxes))
    raise SimulationError(
        f"step {step + 1} failed: it tries a box that is too narrow for the cutoff, or too unlike "
        f"its other boxes, to search for pairs in. The narrowest is {width:.3f} nm wide",
        step,
    )


def _least_stretch(box: Floats, others: Floats) -> float:
    """No vector is shortened by more than this factor, as `box` turns into any of the `others`.

    It is the bound by which a list judges itself, from Gershgorin's discs.
    """
    deformations = np.linalg.inv(box) @ others
    twice = deformations + deformations.transpose(0, 2, 1)
    return float((np.diagonal(twice, axis1=1, axis2=2) - np.abs(twice).sum(axis=2) / 2).min())
