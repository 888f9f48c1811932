"""The part of a nearly empty box, or of open space, that a search lays its cells over."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._check_regions import REGIONS
from ._columns import Region, widths
from ._transfer import download

# On each side, this share of the search's work may lie outside a region before it is widened.
OUTSIDE = 0.005
# A region is wider than that by this part of itself, and by this many reaches.
MARGIN, REACHES = 0.3, 3.0
# A region must leave out all but this share of a box to be worth having. It is kept until it is
# this many times too large.
WORTHWHILE, TOO_LARGE = 0.2, 4.0


def occupied_region(
    positions: ArrayLike, box: ArrayLike | None, reach: float, earlier: Region | None = None
) -> Region | None:
    """Find the region that a `ScheduleBuilder` should sort these atoms in. This runs on the host.

    Args:
        positions: (atoms, 3), or (copies, atoms, 3) for copies that share a builder.
        box: (3, 3), the box vectors as rows, or None for open space.
        reach: The cutoff plus the skin.
        earlier: A region that is returned if it still serves, so that its builder can be kept.

    Returns:
        The region, or None if the atoms fill so much of the box that it needs none.

    Raises:
        RuntimeError: If the search in a region fails its self-check, which runs on its first use.
    """
    copies = np.nan_to_num(download(positions, "positions").astype(np.float64))
    copies = copies.reshape(-1, *copies.shape[-2:])
    cell = np.eye(3) if box is None else download(box, "box").astype(np.float64)
    fractions = copies @ np.linalg.inv(cell)
    in_reaches = reach / widths(cell)
    if box is not None:
        fractions %= 1
    crowds = np.concatenate([_crowds(each / in_reaches) for each in fractions])
    # The work for an atom grows with its crowd, and so does the harm of a poor cell for it.
    fractions, weights = fractions.reshape(-1, 3), np.square(crowds)
    if box is not None:
        middle = np.angle(weights @ np.exp(2j * np.pi * fractions)) / (2 * np.pi)
        fractions -= np.rint(fractions - middle)
    each_weight = np.broadcast_to(weights[:, None], fractions.shape)
    low, high = np.quantile(
        fractions, [OUTSIDE, 1 - OUTSIDE], axis=0, weights=each_weight, method="inverted_cdf"
    )
    center, size = (low + high) / 2, (1 + MARGIN) * (high - low) + REACHES * in_reaches
    if box is not None:
        size = np.minimum(size, 1)
        if size.prod() > WORTHWHILE * (1.5 if earlier else 1):
            return None
    if not REGIONS[box is None].use_kernels():
        raise RuntimeError("the search in a region is wrong on this device: use padded lists")
    volume = abs(np.linalg.det(cell))
    density = max(
        (crowds.mean() - 1) / (in_reaches.prod() * volume), copies.shape[1] / (size.prod() * volume)
    )
    if earlier and 0.5 < density / earlier.density < 2:
        off, room = center - earlier.center, np.array(earlier.size)
        if box is not None:
            off -= np.rint(off)
        holds = (2 * np.abs(off) + high - low + in_reaches <= room) | (room == 1) & (
            box is not None
        )
        if holds.all() and room.prod() < TOO_LARGE * size.prod():
            return earlier
    return Region(tuple(center.tolist()), tuple(size.tolist()), float(density))


def _crowds(cells: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each atom, the atoms in its cell. Cells that are a million apart count as one."""
    keys = (np.floor(cells) % 2**20).astype(np.int64) @ [1, 2**20, 2**40]
    _, which, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[which].astype(np.float64)
