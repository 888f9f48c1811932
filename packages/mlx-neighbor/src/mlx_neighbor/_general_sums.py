"""The launches of a general pair function, over a schedule or over all pairs."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import mlx.core as mx

from . import _simt
from ._all_pairs import AllPairs, tile_arrays
from ._columns import BLOCK
from ._pair_sums import STACK, VIRIAL_PARTS, list_launch, summed_virial
from ._schedule import KERNELS, LEFT_WORDS, Schedule, check_array

# Eight atoms' values must fit in scratch, and a lane's sums should fit in registers.
MAX_VALUES, MAX_SUMS, MAX_TOTALS = 512, 64, 256


class GeneralSums(NamedTuple):
    """What a general pair function adds up, in its own units.

    A *place* is a slot of a schedule, or an atom of `AllPairs`. If a schedule has expired or
    overflowed, all but `skin_used` hold NaN.

    Attributes:
        columns: Arrays of shape (places, 4), which side by side hold the three components of the
            force, unless the kernel has none, and then the sums of each place.
        totals: Arrays of shape (shares, 4), which side by side hold shares of each total.
        virial: (3, 3) if asked for, as in `PairSums`. An atom's own terms have no part in it.
        skin_used: As in `PairSums`, or None for `AllPairs`.
    """

    columns: tuple[mx.array, ...]
    totals: tuple[mx.array, ...]
    virial: mx.array | None
    skin_used: mx.array | None

    @property
    def forces(self) -> mx.array:
        """(places, 4): the first of `columns`."""
        return self.columns[0]


@dataclass(frozen=True)
class GeneralVariants:
    """The kernels of one function. `GeneralPairKernel` says what the fields mean."""

    source: str
    values: int
    sums: int = 0
    totals: int = 0
    forces: bool = True
    own_terms: bool = False
    with_excluded: bool = False
    compact: bool = True
    unroll: bool = True
    _kernels: dict[object, _simt.Kernel] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name, most in ("values", MAX_VALUES), ("sums", MAX_SUMS), ("totals", MAX_TOTALS):
            if getattr(self, name) not in range(most + 1):
                raise ValueError(f"{name} must be from 0 to {most}, not {getattr(self, name)!r}")

    def __call__(
        self,
        pairs: Schedule | AllPairs,
        rows: mx.array,
        inputs: Mapping[str, mx.array],
        virial: bool = False,
        corrections: mx.array | None = None,
        box: mx.array | None = None,
    ) -> GeneralSums:
        if isinstance(pairs, AllPairs):
            places, arguments = pairs.atoms, _tile_arguments(pairs, rows, corrections, box)
            if self.own_terms and not pairs.complete:
                raise ValueError("atoms have their own terms only in `AllPairs` of all atoms")
            groups = shares = len(tile_arrays(pairs)["tiles"])
            file, output = "all_pair_sums.h", "out"
            kind = pairs.cutoff < math.inf, box is not None, corrections is not None
        else:
            if corrections is not None or box is not None:
                raise ValueError("a schedule has its own box, and takes corrections in `pack`")
            places, (groups, arguments) = len(pairs.atoms), list_launch(pairs)
            arguments["atoms"] = pairs.atoms
            shares, file, output = places // BLOCK, "listed_pair_sums.h", "skins"
            kind = True, False, False
        check_array("rows", rows, (places, 4))
        planes, skins = -(-(3 * self.forces + self.sums) // 4), output == "skins"
        sizes = [shares] * skins + [places] * planes + [shares] * -(-self.totals // 4)
        sizes += [3 * VIRIAL_PARTS] * virial
        arguments |= {f"in_{name}": array for name, array in inputs.items()}
        arguments |= {"rows": rows, output: (sum(sizes), 4)}
        key = file, tuple(inputs), virial, *kind
        if key not in self._kernels:
            self._kernels[key] = self._kernel(file, tuple(inputs), virial, *kind)
        (out,) = self._kernels[key](groups, **arguments)
        parts = list(mx.split(out, list(accumulate(sizes[:-1])))) if len(sizes) > 1 else [out]
        tensor = summed_virial(parts.pop()) if virial else None
        skin_used = parts.pop(0) if skins else None
        return GeneralSums(tuple(parts[:planes]), tuple(parts[planes:]), tensor, skin_used)

    def _kernel(
        self,
        file: str,
        names: tuple[str, ...],
        virial: bool,
        limited: bool,
        nearest_image: bool,
        corrected: bool,
    ) -> _simt.Kernel:
        for name in names:
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
                raise ValueError(f"an input's name must be one that C++ takes, not {name!r}")
        stack = STACK if self.compact else 32
        walk = LEFT_WORDS + 5 * stack if file == "listed_pair_sums.h" else 0
        return _simt.Kernel(
            KERNELS / file,
            defines={
                "VALUES": self.values,
                "SUMS": self.sums,
                "TOTALS": self.totals,
                "FORCES": self.forces,
                "OWN_TERMS": self.own_terms,
                "WITH_EXCLUDED": self.with_excluded,
                "VIRIAL_PARTS": VIRIAL_PARTS if virial else 0,
                "LIMITED": limited,
                "NEAREST_IMAGE": nearest_image,
                "CORRECTED": corrected,
                "COMPACT": self.compact,
                "UNROLLED": self.unroll,
                "STACK": stack,
            },
            fragments={
                "pair": self.source,
                "members": "".join(f"  const DEVICE float* {name};\n" for name in names),
                "parameters": "".join(f"IN(float) in_{name}, " for name in names),
                "inputs": f"  const Inputs in = {{{', '.join(f'in_{name}' for name in names)}}};",
            },
            scratch=walk + BLOCK * ((self.values + 6) // 4 * 4),
            members=1,
        )


def _tile_arguments(
    pairs: AllPairs, rows: mx.array, corrections: mx.array | None, box: mx.array | None
) -> dict[str, object]:
    if corrections is not None:
        check_array("corrections", corrections, (pairs.atoms, 4))
    if box is not None:
        check_array("box", box, (3, 3))
        if pairs.cutoff == math.inf:
            raise ValueError("pairs in a periodic box need a cutoff")
    arrays = tile_arrays(pairs)
    return {
        **arrays,
        "corrections": rows if corrections is None else corrections,
        "box": rows if box is None else box,
        "atoms": pairs.atoms,
        "count": len(arrays["tiles"]),
        "cutoff": pairs.cutoff,
    }


def widened(source: str, energy: bool) -> GeneralVariants:
    """A `PairKernel`'s function as a general one, whose inputs are `parameters` and `table`."""
    adapter = (KERNELS / "narrow_pair.h").read_text().replace('#include "narrow"', source)
    return GeneralVariants(adapter, values=3, totals=3 * energy)
