"""A system's virtual sites as OpenMM's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import openmm

from ...model.arrays import Floats
from ...system import System


def add_sites(target: Any, system: System, positions: Floats) -> None:
    """Make virtual sites of these particles of the `openmm.System`.

    OpenMM has no bisector site. Each becomes a frame site that is in the same place for as long as
    its arms have the lengths that they have in `positions`, as they do in a rigid molecule.
    """
    for site, definition in _definitions(system):
        target.setVirtualSite(site, definition)
    for (site, *parents), (origin, *arms), place in _bisectors(system):
        u, v = (arm / np.linalg.norm(arm @ positions[parents]) for arm in arms)
        target.setVirtualSite(site, _in_frame(parents, [origin, u + v, v - u], place))


def sites_alone(system: System) -> Any:
    """An `openmm.System` with no force, whose sites are exact in any geometry.

    For that, three further sites for each bisector site follow the system's atoms: at its origin,
    and at the tips of its arms' unit vectors.
    """
    target = openmm.System()
    for mass in system.masses.tolist():
        target.addParticle(mass)
    for site, definition in _definitions(system):
        target.setVirtualSite(site, definition)
    for (site, *parents), (origin, u, v), place in _bisectors(system):
        corners = [target.addParticle(0) for _ in range(3)]
        for corner, arm, length in zip(corners, (u, u, v), (0, 1, 1), strict=True):
            target.setVirtualSite(corner, _in_frame(parents, [origin, arm, 0 * u], [length, 0, 0]))
        target.setVirtualSite(site, _in_frame(corners, [[1, 0, 0], [-2, 1, 1], [0, -1, 1]], place))
    return target


def _definitions(system: System) -> Iterator[tuple[int, Any]]:
    """Of all but the bisector sites."""
    offsets, frames, centers = system.offset_sites, system.frame_sites, system.center_sites
    for (site, *parents), (b, c, cross) in zip(
        offsets.atoms.tolist(), offsets.weights, strict=True
    ):
        if cross:
            yield site, openmm.OutOfPlaneSite(*parents, b, c, cross)
        else:
            yield site, openmm.ThreeParticleAverageSite(*parents, 1 - b - c, b, c)
    for (site, *parents), *frame in zip(
        frames.atoms.tolist(), frames.weights, frames.position, strict=True
    ):
        yield site, _in_frame(parents, *frame)
    rows: dict[int, list[int]] = {}
    for row, site in enumerate(centers.atoms[:, 0].tolist()):
        rows.setdefault(site, [row]).append(row)  # the first twice, as OpenMM needs two parents
    for site, own in rows.items():
        weights = np.zeros((3, len(own)))
        weights[0, 1:] = centers.weights[own[1:]] / centers.weights[own[1:]].sum()
        yield site, _in_frame(centers.atoms[own, 1].tolist(), weights, [0, 0, 0])


def _bisectors(system: System) -> Iterator[tuple[list[int], Floats, Floats]]:
    table = system.bisector_sites
    return zip(table.atoms.tolist(), table.weights, table.position, strict=True)


def _in_frame(parents: list[int], weights: Any, place: Any) -> Any:
    sums = np.asarray(weights, float).tolist()
    return openmm.LocalCoordinatesSite(parents, *sums, openmm.Vec3(*map(float, place)))
