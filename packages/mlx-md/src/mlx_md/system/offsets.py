"""Charges and Lennard-Jones values that follow parameters, such as an alchemical lambda."""

from dataclasses import dataclass, field

import numpy as np

from ..model.arrays import Floats, Indices, floats, indices
from ..terms.table import Table, empty


@dataclass(frozen=True)
class OffsetPairs(Table):
    """1-4 pairs whose values follow parameters. They are not also in `System.pairs_14`.

    Attributes:
        atoms: (pairs, 2), each among the exclusions.
        values: (pairs, 3) the charge product in e², sigma in nm and epsilon in kJ/mol, where all
            parameters are zero.
    """

    values: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(2)
        floats(self, "values", (len(self), 3))


@dataclass(frozen=True)
class Offsets:
    """What one parameter adds, times its value, to the nonbonded values of some atoms and pairs.

    Attributes:
        parameter: Its name in `Simulation.parameters`.
        value: Its first value.
        atoms: (n,) the atoms that it changes.
        scales: (n, 3) what a value of one adds to the charge, the sigma and the epsilon of each.
        pairs: (m,) the rows of `Nonbonded.offset_pairs` that it changes.
        pair_scales: (m, 3) the same for their charge product, sigma and epsilon.
        in_tail: Whether the tail correction follows it. If not, that stays as at its first value.
    """

    parameter: str
    value: float
    atoms: Indices = field(default_factory=empty)
    scales: Floats = field(default_factory=empty)
    pairs: Indices = field(default_factory=empty)
    pair_scales: Floats = field(default_factory=empty)
    in_tail: bool = True

    def __post_init__(self) -> None:
        if not (isinstance(self.parameter, str) and self.parameter):
            raise ValueError(f"offsets need the name of a parameter, not {self.parameter!r}")
        if not np.isfinite(self.value):
            raise ValueError(f"the value of '{self.parameter}' must be finite, not {self.value}")
        for rows, scales in ("atoms", "scales"), ("pairs", "pair_scales"):
            indices(self, rows, (None,))
            floats(self, scales, (len(getattr(self, rows)), 3))

    @property
    def changes_charges(self) -> bool:
        """Of any atom."""
        return bool(self.scales[:, 0].any())

    @property
    def changes_lennard_jones(self) -> bool:
        """The sigma or the epsilon of any atom."""
        return bool(self.scales[:, 1:].any())
