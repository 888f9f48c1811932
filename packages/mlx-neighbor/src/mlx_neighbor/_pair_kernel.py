"""A pair function of the user's own, run over a schedule."""

import mlx.core as mx

from ._check import VIRIAL
from ._pair_sums import PairSums, PairVariants
from ._schedule import Schedule


class PairKernel:
    """A pair function, compiled on first use into a kernel that sums it over a schedule.

    Args:
        source: Kernel source that defines
            `FN vfloat pair(vfloat r2, Left i, Right j, const DEVICE float* table,
            LOCAL vfloat* energy)`. That returns -(dE/dr) / r for the squared distance `r2`, and may
            set `energy[0]` to `energy[2]`. `i` and `j` have the members `w`, the atom's weight, and
            `a` and `b`, its parameters. It must be symmetric in them, and is also called beyond
            the cutoff and at zero distance, where its results are dropped.
        compact: Whether to drop atoms beyond the cutoff before calling the function. It changes
            only the speed, and pays unless the function is very cheap.
    """

    __slots__ = ("__weakref__", "_variants")

    def __init__(self, source: str, compact: bool = True) -> None:
        self._variants = PairVariants(source, compact)

    def __call__(
        self,
        schedule: Schedule,
        rows: mx.array,
        parameters: mx.array,
        table: mx.array | None = None,
        energy: bool = False,
        virial: bool = False,
    ) -> PairSums:
        """Sum the function over every pair within the cutoff. Lazy.

        Args:
            schedule: The pairs.
            rows: (slots, 4) positions and weights, from `schedule.pack`.
            parameters: (slots, 2), from `schedule.to_slots`: the function's `a` and `b`.
            table: Any float32 array, which the function reads as a flat `table`.
            energy: Whether to sum the energies too.
            virial: Whether to sum the virial tensor too.

        Returns:
            The forces by slot, how much of each skin is used, and what else was asked for.

        Raises:
            RuntimeError: If the virial fails its self-check, which runs on its first use.
        """
        if virial and not VIRIAL.use_kernels():
            raise RuntimeError("the pair kernel's virial is wrong on this device: use padded")
        return self._variants(schedule, rows, parameters, table, energy, virial)
