"""Extra points, such as the fourth site of OPC water, in the frames that sander gives them.

A prmtop holds only a bond from each point to the atom that carries it. The rest follows from that
atom's neighbours: Stone and Alderton, Mol. Phys. 56, 1047 (1985).
"""

import numpy as np
from numpy.typing import NDArray

from ...model.arrays import Floats, Indices
from ...model.topology import Names
from ...terms import BisectorSites, Bonds

Flags = NDArray[np.bool_]

_HALF_TETRAHEDRAL = np.radians(54.735)  # with sander's digits
# The origin and the two arms of a frame, from its atom, two more atoms, and a carbonyl's carbon.
_BETWEEN_NEIGHBOURS = [[1, 0, 0, 0], [-1, 1, 0, 0], [-1, 0, 1, 0]]
_ON_CARBONYL = np.array([[2, 0, 0, 0], [-2, 1, 0, 1], [-2, 0, 1, 1]]) / 2


def extra_points(
    is_point: Flags, types: Names, bonds: Bonds, to_hydrogen: Flags
) -> tuple[BisectorSites, Indices]:
    """The virtual sites, and (atoms,) the atom that carries each: for other atoms, themselves.

    Args:
        is_point: (atoms,) whether each is an extra point.
        types: (atoms,) AMBER's atom types.
        bonds: All those of the file, in its order.
        to_hydrogen: (bonds,) whether the file lists each as a bond to hydrogen.
    """
    atoms = len(is_point)
    hosts = np.arange(atoms, dtype=np.int32)
    if not is_point.any():
        return BisectorSites(), hosts
    ends = is_point[bonds.atoms]
    carrying = (ends.sum(axis=1) == 1) & ~to_hydrogen
    host, point = np.where(ends[:, :1], bonds.atoms[:, ::-1], bonds.atoms)[carrying].T
    if (loose := is_point & (np.bincount(point, minlength=atoms) != 1)).any():
        raise ValueError(f"the extra point {loose.argmax() + 1} is not bonded to one heavy atom")
    hosts[point] = host

    real = ~ends.any(axis=1)
    heavy, heavy_count = _neighbours(atoms, bonds.atoms[real & ~to_hydrogen])
    light, light_count = _neighbours(atoms, bonds.atoms[real & to_hydrogen])
    points, point_count = _neighbours(atoms, np.column_stack([host, point]))
    heavies, lights, carbon = heavy_count[host], light_count[host], heavy[host, 0]
    carbonyl = (heavies == 1) & (lights == 0)
    carbonyl &= (heavy_count[carbon] == 3) & (light_count[carbon] == 0)
    if (frameless := ((heavies + lights != 2) & ~carbonyl) | (point_count[host] > 2)).any():
        raise ValueError(
            f"AMBER has no frame for the extra point {point[frameless][0] + 1}: its atom must have "
            "two neighbours, or be a carbonyl oxygen, and carry no more than two points"
        )

    neighbours = np.column_stack([heavy[host, :2], light[host, :2]])
    arms = np.take_along_axis(neighbours, np.array([[2, 3], [0, 2], [0, 1]])[heavies], axis=1)
    around_carbon = heavy[carbon[carbonyl]]
    arms[carbonyl] = around_carbon[around_carbon != host[carbonyl, None]].reshape(-1, 2)
    directions = _directions(
        pair=point_count[host] == 2,
        side=np.where(points[host, 0] == point, 1, -1),
        water=heavies == 0,
        carbonyl=carbonyl,
        sulfur=np.isin(types[host], ("S", "SH")),
    )
    sites = BisectorSites(
        np.column_stack([point, host, arms, np.where(carbonyl, carbon, host)]),
        np.where(carbonyl[:, None, None], _ON_CARBONYL, _BETWEEN_NEIGHBOURS),
        directions * bonds.length[carrying, None],
    )
    if not carbonyl.any():  # three parents are quicker than four
        sites = BisectorSites(sites.atoms[:, :4], sites.weights[:, :, :3], sites.position)
    return sites, hosts


def _neighbours(atoms: int, bonds: Indices) -> tuple[Indices, Indices]:
    """(atoms, 3) each atom's first neighbours in the order of `bonds`, and how many it has."""
    atom, other = bonds.ravel(), bonds[:, ::-1].ravel()
    order, counts = np.argsort(atom, kind="stable"), np.bincount(atom, minlength=atoms)
    atom, other = atom[order], other[order]
    place = np.arange(len(atom)) - (np.cumsum(counts) - counts)[atom]
    table = np.zeros((atoms, 3), np.int32)
    table[atom[place < 3], place[place < 3]] = other[place < 3]
    return table, counts.astype(np.int32)


def _directions(pair: Flags, side: Indices, water: Flags, carbonyl: Flags, sulfur: Flags) -> Floats:
    """(points, 3) unit vectors in a frame whose x axis is between the arms, and z normal to them.

    One point lies on the bisector, away from the arms except in water. Two lie to either `side` of
    it: in the plane for a carbonyl, straight above and below for sulfur, and else tetrahedrally.
    """
    tilt = np.select([~pair, carbonyl, sulfur], [0, np.pi / 3, np.pi / 2], _HALF_TETRAHEDRAL)
    along, across = np.where(water & ~pair, 1, -np.cos(tilt)), side * np.sin(tilt)
    return np.column_stack([along, across * carbonyl, -across * ~carbonyl])
