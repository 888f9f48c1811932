"""The two ways of giving Lennard-Jones parameters, in nm and kJ/mol."""

from dataclasses import dataclass

import numpy as np

from .arrays import Floats, Indices, floats, indices

# A table grows with the square of this. Real force fields use under a hundred types.
MAX_TYPES = 2048
# A table this close to the Lorentz-Berthelot rules is the same one in float32.
MIXING_TOLERANCE = 5e-8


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

    def __len__(self) -> int:
        """The number of atoms."""
        return len(self.sigma)

    def coefficients(self, i: Indices, j: Indices) -> tuple[Floats, Floats]:
        """c12 in kJ/mol nm¹² and c6 in kJ/mol nm⁶, between the atoms `i` and the atoms `j`."""
        sigma6 = ((self.sigma[i] + self.sigma[j]) / 2) ** 6
        c6 = 4 * np.sqrt(self.epsilon[i] * self.epsilon[j]) * sigma6
        return c6 * sigma6, c6


@dataclass(frozen=True)
class TabulatedLennardJones:
    """Lennard-Jones coefficients for each pair of atom types, for the energy c12/r¹² - c6/r⁶.

    This holds any combination rule, and exceptions to one, such as CHARMM's NBFIX.

    Attributes:
        types: (atoms,) each atom's type, counting from zero.
        c12: (types, types) symmetric, in kJ/mol nm¹².
        c6: (types, types) symmetric, in kJ/mol nm⁶.
        c4: (types, types) symmetric, in kJ/mol nm⁴, for the term -c4/r⁴ of 12-6-4 ions. It is cut
            off as the other two are, but has no tail correction. None if there is no such term.
    """

    types: Indices
    c12: Floats
    c6: Floats
    c4: Floats | None = None

    def __post_init__(self) -> None:
        count = len(self.c12)
        indices(self, "types", (None,), count)
        for name in ("c12", "c6") if self.c4 is None else ("c12", "c6", "c4"):
            floats(self, name, (count, count))
            table = getattr(self, name)
            if not np.allclose(table, table.T, rtol=1e-9, atol=0):
                raise ValueError(f"TabulatedLennardJones.{name} must be symmetric")

    def __len__(self) -> int:
        """The number of atoms."""
        return len(self.types)

    def coefficients(self, i: Indices, j: Indices) -> tuple[Floats, Floats]:
        """c12 in kJ/mol nm¹² and c6 in kJ/mol nm⁶, between the atoms `i` and the atoms `j`."""
        pair = self.types[i], self.types[j]
        return self.c12[pair], self.c6[pair]

    def simplified(self) -> "LennardJones":
        """The same terms in their fastest form: for each atom, if the Lorentz-Berthelot rules
        hold, and otherwise as a table with no type that is unused or repeats another."""
        used, of_atoms = np.unique(self.types, return_inverse=True)
        tables = [t[np.ix_(used, used)] for t in (self.c12, self.c6, self.c4) if t is not None]
        if len(tables) == 3 and not tables[2].any():
            tables.pop()
        _, kept, merged = np.unique(
            np.hstack(tables), axis=0, return_index=True, return_inverse=True
        )
        types, tables = (
            merged.ravel().astype(np.int32)[of_atoms],
            [t[np.ix_(kept, kept)] for t in tables],
        )
        if len(tables) == 2:
            of_types = mixed_like(*(table.diagonal() for table in tables))
            if np.allclose(all_coefficients(of_types), tables, rtol=MIXING_TOLERANCE, atol=0):
                return MixedLennardJones(of_types.sigma[types], of_types.epsilon[types])
        if len(kept) > MAX_TYPES:
            raise ValueError(too_many_types(len(kept)))
        return TabulatedLennardJones(types, *tables)


LennardJones = MixedLennardJones | TabulatedLennardJones


def too_many_types(count: int) -> str:
    return f"a Lennard-Jones table of {count} types is not supported: the limit is {MAX_TYPES}"


def mixed_like(c12: Floats, c6: Floats) -> MixedLennardJones:
    """The sigma and epsilon that give these coefficients. Both are zero where there is no well."""
    well = (c12 > 0) & (c6 > 0)
    sigma6 = np.divide(c12, c6, out=np.zeros(len(well)), where=well)
    epsilon = np.divide(c6, 4 * sigma6, out=np.zeros(len(well)), where=well)
    return MixedLennardJones(sigma6 ** (1 / 6), epsilon)


def all_coefficients(lj: MixedLennardJones) -> tuple[Floats, Floats]:
    """(atoms, atoms) c12 and c6, for a few atoms that stand for types."""
    atoms = np.arange(len(lj), dtype=np.int32)
    return lj.coefficients(atoms[:, None], atoms[None])


def own_coefficients(lj: LennardJones) -> tuple[Floats, Floats]:
    """(atoms,) c12 and c6 between each atom and another of its kind."""
    atoms = np.arange(len(lj), dtype=np.int32)
    return lj.coefficients(atoms, atoms)


def mesh_coefficients(lj: LennardJones) -> Floats:
    """(atoms,) the roots of the atoms' own c6. Their products are the c6 of LJ-PME's mesh."""
    return np.sqrt(np.maximum(own_coefficients(lj)[1], 0))
