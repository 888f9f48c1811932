"""CHARMM's lone pairs as virtual sites. The kind of each follows from its hosts and values."""

import math
from typing import Any

import numpy as np

from ...model.arrays import Floats, Indices
from ...terms import CenterSites, FrameSites, Table
from ..assembly import ANGSTROM
from ..reading import LineError
from .psf import LonePair

# The origin, the x axis and a vector in the xy plane, from the three hosts.
_RELATIVE = [[1, 0, 0], [-1, 1, 0], [0, -1, 1]]
_BISECTOR = [[1, 0, 0], [-1, 0.5, 0.5], [0, -0.5, 0.5]]


def lone_pair_sites(lone_pairs: list[LonePair], masses: Floats) -> tuple[dict[str, Table], Indices]:
    """The System's tables of sites, and (atoms,) whose exclusions each atom has.

    Those of a lone pair are its first host's, and any other atom has its own.
    """
    owners = np.arange(len(masses), dtype=np.int32)
    frames: list[tuple[Any, ...]] = []
    centers: list[tuple[Any, ...]] = []
    for site, hosts, by_mass, (distance, angle, dihedral), line in lone_pairs:
        if not hosts:
            raise LineError(line, "a lone pair that is FIXED in the box is not supported")
        if site in hosts or owners[site] != site:
            raise LineError(line, f"the lone pair {site + 1} is its own host, or is defined twice")
        owners[site] = hosts[0]
        if len(hosts) == 2 and (distance or angle):  # colinear, with a scale in the angle's place
            weights = [[1 + angle, -angle, 0], [1, -1, 0], [0, 0, 0]]
            frames.append(([site, *hosts, hosts[1]], weights, [distance * ANGSTROM, 0, 0]))
        elif len(hosts) == 3 and distance:
            position = _in_frame(abs(distance), angle, dihedral)
            frames.append(([site, *hosts], _RELATIVE if distance > 0 else _BISECTOR, position))
        else:
            centers += [([site, host], masses[host] if by_mass else 1.0) for host in hosts]
    for _ in range(len(masses).bit_length()):  # a host may be a lone pair too
        owners = owners[owners]
    tables: dict[str, Table] = {
        "frame_sites": FrameSites(*map(np.array, zip(*frames, strict=True))),
        "center_sites": CenterSites(*map(np.array, zip(*centers, strict=True))),
    }
    return tables, owners


def _in_frame(distance: float, angle: float, dihedral: float) -> list[float]:
    """In nm: the point at this angle to the x axis, and this dihedral from the xy plane."""
    angle, dihedral = math.radians(angle), math.radians(dihedral)
    across = math.sin(angle)
    direction = math.cos(angle), across * math.cos(dihedral), -across * math.sin(dihedral)
    return [round(part, 14) * distance * ANGSTROM for part in direction]
