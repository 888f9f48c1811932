"""Virtual sites. A parent may be a virtual site itself."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..model.arrays import Floats, floats
from .table import Table, empty


@dataclass(frozen=True)
class OffsetSites(Table):
    """Virtual sites at a + w0 (b - a) + w1 (c - a) + w2 cross(b - a, c - a).

    With w2 = 0 that is a weighted average of the parents a, b and c, as in four-site water. An
    average of two atoms names one of them twice.

    Attributes:
        atoms: (sites, 4) the site, then its parents a, b and c.
        weights: (sites, 3) w0 and w1, which have no unit, and w2 in 1/nm.
    """

    weights: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(4)
        floats(self, "weights", (len(self), 3))


@dataclass(frozen=True)
class CenterSites(Table):
    """Virtual sites at the weighted mean of any number of parents, such as their centre of mass.

    Attributes:
        atoms: (rows, 2) a site and one of its parents. A site has a row for each parent.
        weights: (rows,) those parents' weights, in any unit: each site's are divided by their sum.
    """

    weights: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(2, "weights")
        sites = self.atoms[:, 0]
        if len(weightless := sites[np.bincount(sites, self.weights)[sites] == 0]):
            raise ValueError(f"the weights of the virtual site {weightless[0]} sum to zero")


@dataclass(frozen=True)
class FrameSites(Table):
    """Virtual sites that are fixed in a local coordinate frame, as OpenMM's LocalCoordinatesSite.

    Three weighted sums of the parents' positions give the frame's origin, the direction of its x
    axis, and a vector in its xy plane. The frame is orthonormal.

    Attributes:
        atoms: (sites, 1 + parents) the site, then its parents. A site with fewer parents than the
            others repeats one, at zero weight.
        weights: (sites, 3, parents) the weights of the three sums. They add up to 1, 0 and 0.
        position: (sites, 3) the site's coordinates in the frame, in nm.
    """

    weights: Floats = field(default_factory=empty)
    position: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(None if len(self) else 4)
        floats(self, "weights", (len(self), 3, self.atoms.shape[1] - 1))
        floats(self, "position", (len(self), 3))
        wrong = np.abs(self.weights.sum(axis=2) - [1, 0, 0]).max(axis=1) > 1e-6
        if wrong.any():
            site = self.atoms[wrong.argmax(), 0]
            raise ValueError(f"the weights of the virtual site {site} must sum to 1, 0 and 0")

    @classmethod
    def _joined_columns(cls, parts: list[Any]) -> dict[str, Any]:
        width = max(part.atoms.shape[1] for part in parts)
        atoms, weights = [], []
        for part in parts:
            more = (0, width - part.atoms.shape[1])
            atoms.append(np.pad(part.atoms, [(0, 0), more], "edge"))
            weights.append(np.pad(part.weights, [(0, 0), (0, 0), more]))
        columns = {"atoms": atoms, "weights": weights, "position": [p.position for p in parts]}
        return {name: np.concatenate(values) for name, values in columns.items()}


@dataclass(frozen=True)
class BisectorSites(FrameSites):
    """Virtual sites in a frame that bisects an angle, as AMBER's extra points are.

    The columns are those of `FrameSites`. The second and third sums give the directions of the
    angle's arms, and with their unit vectors u and v, the x axis is along u + v and the y axis
    along v - u. So the frame does not turn when one arm stretches.
    """


def sites_toward(atoms: ArrayLike, distance: ArrayLike, along: ArrayLike = 0.0) -> FrameSites:
    """Sites at a fixed distance from a, toward b or a point of the line bc: GROMACS's 2fd and 3fd.

    Args:
        atoms: (sites, 3 or 4) the site, then a, b and perhaps c.
        distance: (sites,) in nm. A negative one is away from that point.
        along: (sites,) the point is b + along (c - b).
    """
    rows = np.asarray(atoms)
    weights, position = _frames_at_first_parent(len(rows), 3)
    weights[:, 1, 0], weights[:, 1, 1], weights[:, 1, 2] = -1, np.subtract(1, along), along
    position[:, 0] = distance
    return FrameSites(rows[:, [0, 1, 2, -1]], weights, position)


def sites_at_angle(atoms: ArrayLike, distance: ArrayLike, angle: ArrayLike) -> FrameSites:
    """Sites in the plane abc, at a fixed distance from a and angle to ab: GROMACS's 3fad.

    Args:
        atoms: (sites, 4) the site, then a, b and c.
        distance: (sites,) in nm.
        angle: (sites,) at a, in radians. From 0 to π, the site is on c's side of the line ab.
    """
    rows = np.asarray(atoms)
    weights, position = _frames_at_first_parent(len(rows), 3)
    weights[:, 1:] = [[-1, 1, 0], [0, -1, 1]]
    position[:, 0], position[:, 1] = distance * np.cos(angle), distance * np.sin(angle)
    return FrameSites(rows, weights, position)


def sites_on_normal(
    atoms: ArrayLike, distance: ArrayLike, to_c: ArrayLike, to_d: ArrayLike
) -> FrameSites:
    """Sites at a fixed distance from a, along the normal of a plane: GROMACS's 4fdn.

    The normal is cross(to_c (c - a) - (b - a), to_d (d - a) - (b - a)).

    Args:
        atoms: (sites, 5) the site, then a, b, c and d.
        distance: (sites,) in nm.
        to_c: (sites,) with no unit.
        to_d: (sites,) with no unit.
    """
    rows = np.asarray(atoms)
    weights, position = _frames_at_first_parent(len(rows), 4)
    weights[:, 1:, 1], weights[:, 1, 2], weights[:, 2, 3] = -1, to_c, to_d
    weights[:, 1:, 0] = -weights[:, 1:].sum(axis=2)
    position[:, 2] = distance
    return FrameSites(rows, weights, position)


def _frames_at_first_parent(sites: int, parents: int) -> tuple[Floats, Floats]:
    weights = np.zeros((sites, 3, parents))
    weights[:, 0, 0] = 1
    return weights, np.zeros((sites, 3))
