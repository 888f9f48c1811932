"""Neighbor lists for MLX: any cell, on Metal, CUDA or the CPU."""

from . import _simt  # noqa: F401  (first, as it explains a missing back end)
from ._builder import ScheduleBuilder
from ._exclusions import Exclusions
from ._pair_kernel import PairKernel, PairSums
from ._schedule import SCHEDULE_FRAGMENT, SCHEDULE_VERSION, BlockList, Schedule

__all__ = [
    "SCHEDULE_FRAGMENT",
    "SCHEDULE_VERSION",
    "BlockList",
    "Exclusions",
    "PairKernel",
    "PairSums",
    "Schedule",
    "ScheduleBuilder",
]
