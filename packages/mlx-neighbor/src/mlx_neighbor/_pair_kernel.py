"""Pair functions of the user's own, run over a schedule or over all pairs."""

from collections.abc import Mapping

import mlx.core as mx

from ._all_pairs import AllPairs
from ._check import VIRIAL
from ._check_general import require_kernels
from ._general_sums import GeneralSums, GeneralVariants, widened
from ._pair_sums import PairSums, PairVariants
from ._schedule import Schedule, check_array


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

    __slots__ = ("__weakref__", "_variants", "_wide")

    def __init__(self, source: str, compact: bool = True) -> None:
        self._variants = PairVariants(source, compact)
        self._wide = widened(source, False), widened(source, True)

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

    def all_pairs(
        self,
        pairs: AllPairs,
        rows: mx.array,
        parameters: mx.array,
        table: mx.array | None = None,
        energy: bool = False,
        virial: bool = False,
        corrections: mx.array | None = None,
        box: mx.array | None = None,
    ) -> GeneralSums:
        """Sum the function over pairs that need no search. Lazy.

        Args:
            pairs: The pairs.
            rows: (atoms, 4) positions and weights.
            parameters: (atoms, 2): the function's `a` and `b`.
            table: Any float32 array, which the function reads as a flat `table`.
            energy: Whether to sum the energies too, as the first three columns of `totals[0]`.
            virial: Whether to sum the virial tensor too.
            corrections: (atoms, 4): what float32 lost of the positions.
            box: (3, 3) row vectors, for the nearest images. It must be two cutoffs wide.

        Returns:
            The forces by atom, and what else was asked for.

        Raises:
            RuntimeError: If the kernel fails its self-check, which runs on its first use.
        """
        check_array("parameters", parameters, (pairs.atoms, 2))
        require_kernels(pairs)
        inputs = {"parameters": parameters, "table": parameters if table is None else table}
        return self._wide[bool(energy)](pairs, rows, inputs, bool(virial), corrections, box)


class GeneralPairKernel:
    """A pair function with any number of values an atom, which need not be symmetric, and may give
    sums for each atom and totals beside its force. docs/schedule.md has an example.

    Args:
        source: Kernel source that defines `atom_values`, `pair_terms` and perhaps `own_terms`.
        values: How many values `atom_values` gives for an atom.
        sums: How many sums each atom has.
        totals: How many sums there are over all pairs, such as an energy and its derivatives.
        forces: Whether to sum the forces.
        own_terms: Whether to call `own_terms`, once for each atom.
        with_excluded: Whether excluded pairs are met too. The function is told which they are.
        compact: As for `PairKernel`.
        unroll: Whether the kernel has eight copies of the function. That makes a short one faster,
            and a long one slower, and slow to compile.
    """

    __slots__ = ("__weakref__", "_variants")

    def __init__(
        self,
        source: str,
        values: int,
        *,
        sums: int = 0,
        totals: int = 0,
        forces: bool = True,
        own_terms: bool = False,
        with_excluded: bool = False,
        compact: bool = True,
        unroll: bool = True,
    ) -> None:
        if not (sums or totals or forces):
            raise ValueError("a pair kernel needs forces, sums or totals")
        flags = map(bool, (forces, own_terms, with_excluded, compact, unroll))
        self._variants = GeneralVariants(source, values, sums, totals, *flags)  # type: ignore[arg-type]

    def __call__(
        self,
        pairs: Schedule | AllPairs,
        rows: mx.array,
        inputs: Mapping[str, mx.array],
        virial: bool = False,
        corrections: mx.array | None = None,
        box: mx.array | None = None,
    ) -> GeneralSums:
        """Sum the function over every pair within the cutoff. Lazy.

        Args:
            pairs: The pairs.
            rows: (slots, 4) from `schedule.pack`, or for `AllPairs`, (atoms, 4): positions, and a
                number of your own.
            inputs: Up to 22 float32 arrays, which the source reads flat as `in.name`. Nothing
                checks the indices that it reads them with.
            virial: Whether to sum the virial tensor too.
            corrections: For `AllPairs`, (atoms, 4): what float32 lost of the positions.
            box: For `AllPairs`, (3, 3) row vectors, for the nearest images. It must be two cutoffs
                wide.

        Returns:
            The forces, sums and totals.

        Raises:
            RuntimeError: If the kernel fails its self-check, which runs on its first use.
        """
        require_kernels(pairs)
        return self._variants(pairs, rows, inputs, bool(virial), corrections, box)
