"""The check that a padded list has all its pairs."""

import math

import mlx.core as mx

from mlx_neighbor import LIST_INVALID, POSITION_LOST, PaddedPairs

from .. import _simt
from .geometry import inverse, times
from .interface import Configuration, Contribution


def has_expired(result: Contribution) -> bool:
    """Whether its list did not reach. This waits for the device."""
    return result.skin_used is not None and not _simt.to_host(result.skin_used[:, :2].max()) <= 1


def with_own_check(
    result: Contribution, at: Configuration, pairs: PaddedPairs, cutoff: float, periodic: bool
) -> Contribution:
    """With `skin_used` as a pair kernel gives it, and with NaN if the `pairs` are not all there.

    `cutoff` is the longest of the padded lists', in nm.
    """
    assert pairs.needed is not None
    used = _skin_used(at, cutoff, periodic) if at.lists.made_at else 0.0
    used = mx.where(pairs.needed < 0, POSITION_LOST, used)
    used = mx.where(pairs.needed > len(pairs.i), LIST_INVALID, used)
    spoilt = mx.where(used <= 1, 0, math.nan)
    skin_used = used * mx.ones((2, 4))
    if result.skin_used is not None:
        skin_used = mx.concatenate([result.skin_used, skin_used])
    return result._replace(
        forces=result.forces + spoilt,
        energies=None if result.energies is None else result.energies + spoilt,
        skin_used=skin_used,
    )


def _skin_used(at: Configuration, cutoff: float, periodic: bool) -> mx.array:
    """Where no schedule's check vouches for the padded lists."""
    reference, box, skin = at.lists.made_at
    limit = skin / 2
    if periodic:
        strain = times(inverse(box), at.box - box)
        reference = reference + times(reference, strain)
        limit = limit - mx.sqrt(mx.square(strain).sum()) * (cutoff + skin) / 2
    moved = mx.sqrt(mx.square(at.positions - reference).sum(axis=1).max())
    used = mx.where(limit > 0, mx.minimum(moved / limit, POSITION_LOST), LIST_INVALID)
    return mx.where(mx.isnan(moved), POSITION_LOST, used)
