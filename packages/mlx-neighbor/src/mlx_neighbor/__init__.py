"""Neighbor lists for MLX: any cell, on Metal, CUDA or the CPU."""

from . import _simt  # noqa: F401  (first, as it explains a missing back end)
from ._all_pairs import AllPairs
from ._ase import neighbor_list
from ._builder import ScheduleBuilder
from ._check import route, self_check
from ._columns import Region
from ._exclusions import Exclusions
from ._find import find_padded, find_pairs
from ._general_sums import GeneralSums
from ._joined import Structures, join_structures
from ._list import NeighborList
from ._nearest import find_nearest
from ._pair_kernel import GeneralPairKernel, PairKernel
from ._pair_sums import LIST_INVALID, POSITION_LOST, PairSums
from ._pairs import PaddedPairs, Pairs, padded_size
from ._region import occupied_region
from ._schedule import SCHEDULE_FRAGMENT, SCHEDULE_VERSION, BlockList, Schedule
from ._scheduled import PairResult, Scheduled
from ._simt import DIALECT_VERSION, vmappable
from ._tiles import Tiles
from ._triplets import Triplets, find_triplets

__all__ = [
    "DIALECT_VERSION",
    "LIST_INVALID",
    "POSITION_LOST",
    "SCHEDULE_FRAGMENT",
    "SCHEDULE_VERSION",
    "AllPairs",
    "BlockList",
    "Exclusions",
    "GeneralPairKernel",
    "GeneralSums",
    "NeighborList",
    "PaddedPairs",
    "PairKernel",
    "PairResult",
    "PairSums",
    "Pairs",
    "Region",
    "Schedule",
    "ScheduleBuilder",
    "Scheduled",
    "Structures",
    "Tiles",
    "Triplets",
    "find_nearest",
    "find_padded",
    "find_pairs",
    "find_triplets",
    "join_structures",
    "neighbor_list",
    "occupied_region",
    "padded_size",
    "route",
    "self_check",
    "vmappable",
]
