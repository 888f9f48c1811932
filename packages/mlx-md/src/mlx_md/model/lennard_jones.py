"""The two ways of giving Lennard-Jones parameters, in nm and kJ/mol."""

from dataclasses import dataclass

import numpy as np

from .arrays import Floats, Indices, floats, indices


@dataclass(frozen=True)
class MixedLennardJones:
    """4 epsilon ((sigma/r)^12 - (sigma/r)^6), with the Lorentz-Berthelot rules."""

    sigma: Floats  # (atoms,)
    epsilon: Floats

    def __post_init__(self) -> None:
        floats(self, "sigma", (None,))
        floats(self, "epsilon", self.sigma.shape, minimum=0)


@dataclass(frozen=True)
class TabulatedLennardJones:
    """c12/r^12 - c6/r^6, with coefficients for each pair of types."""

    types: Indices  # (atoms,)
    c12: Floats  # (types, types)
    c6: Floats

    def __post_init__(self) -> None:
        count = len(self.c12)
        indices(self, "types", (None,), count)
        for name in ("c12", "c6"):
            floats(self, name, (count, count))
            table = getattr(self, name)
            if not np.allclose(table, table.T, rtol=1e-9, atol=0):
                raise ValueError(f"TabulatedLennardJones.{name} must be symmetric")
