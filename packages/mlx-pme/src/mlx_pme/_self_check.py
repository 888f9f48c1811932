"""The comparison of every kernel with plain MLX, on request."""

from collections.abc import Mapping

from . import _check
from ._whole import check


def self_check() -> Mapping[str, tuple[float, float]]:
    """Compare every kernel with plain MLX on a small case, on the default device.

    Returns:
        For each result by name, its relative error and the largest that is allowed.
    """
    return _check.every_kernel() | check.every_kernel()
