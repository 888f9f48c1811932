"""The two ways of giving Lennard-Jones parameters, in nm and kJ/mol."""

from dataclasses import dataclass

import numpy as np

from .arrays import Floats, Indices, floats, indices


@dataclass(frozen=True)
class MixedLennardJones:
    """Lennard-Jones parameters for each atom, for the energy 4 epsilon ((sigma/r)¹² - (sigma/r)⁶).

    A pair follows the Lorentz-Berthelot rules: it has the arithmetic mean of its atoms' sigma, and
    the geometric mean of their epsilon.

    Attributes:
        sigma: (atoms,) the distance at which the energy crosses zero, in nm.
        epsilon: (atoms,) the depth of the well, in kJ/mol.
    """

    sigma: Floats
    epsilon: Floats

    def __post_init__(self) -> None:
        floats(self, "sigma", (None,))
        floats(self, "epsilon", self.sigma.shape, minimum=0)


@dataclass(frozen=True)
class TabulatedLennardJones:
    """Lennard-Jones coefficients for each pair of atom types, for the energy c12/r¹² - c6/r⁶.

    This holds any combination rule, and exceptions to one, such as CHARMM's NBFIX.

    Attributes:
        types: (atoms,) each atom's type, counting from zero.
        c12: (types, types) symmetric, in kJ/mol nm¹².
        c6: (types, types) symmetric, in kJ/mol nm⁶.
    """

    types: Indices
    c12: Floats
    c6: Floats

    def __post_init__(self) -> None:
        count = len(self.c12)
        indices(self, "types", (None,), count)
        for name in ("c12", "c6"):
            floats(self, name, (count, count))
            table = getattr(self, name)
            if not np.allclose(table, table.T, rtol=1e-9, atol=0):
                raise ValueError(f"TabulatedLennardJones.{name} must be symmetric")
