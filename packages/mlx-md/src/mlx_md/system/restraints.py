"""Descriptions of restraints on positions, dihedrals and distances. Each object is one set."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ..model.arrays import atom_vectors, read_only
from ..model.units import in_units

SCALINGS = ("com", "all", "no")


@dataclass(frozen=True)
class Restraints:
    """Position restraints, with the energy ½ k |x - x0|² for each of `atoms`.

    Args:
        atoms: A selection, such as "protein and heavy", or atom indices.
        force_constant: k in kJ/mol/nm². One number; three for x, y and z, such as (0, 0, 1000) for
            z alone; or a row for each of `atoms`, (n, 1) or (n, 3).
        reference: x0 for all atoms of the system, (atoms, 3) in nm. By default, where the atoms are
            when the simulation is given these restraints.
        radius: Of a flat bottom, in nm: one number, or one for each of `atoms`. The energy is then
            ½ k (d - radius)² where the distance d from x0 is larger. Only axes with a force
            constant count for d, so two give a cylinder and one a layer. A negative radius keeps
            the atom out of that region instead.
        scaling: How x0 follows the box, as GROMACS's `refcoord-scaling`. With "com", the references
            of all restrained molecules move as one rigid body, and so keep their distances. With
            "all" each is scaled with the box, and with "no" they stay.

    An atom listed twice counts once, unless `force_constant` or `radius` has a row for each.
    """

    atoms: str | ArrayLike
    force_constant: float | ArrayLike = 1000.0
    reference: ArrayLike | None = None
    _: KW_ONLY
    radius: float | ArrayLike = 0.0
    scaling: Literal["com", "all", "no"] = "com"

    def __post_init__(self) -> None:
        _force_constant(self, "kJ/mol/nm^2")
        _numbers(self, "radius", "nm")
        if self.reference is not None:
            reference = atom_vectors(self.reference, "positions")
            object.__setattr__(self, "reference", read_only(reference, np.float64))
        if self.scaling not in SCALINGS:
            raise ValueError(f"the scaling must be one of {SCALINGS}, not {self.scaling!r}")


@dataclass(frozen=True)
class DihedralRestraints:
    """Restraints with the energy ½ k (|φ - angle| - half_width)² where that bracket is positive.

    φ - angle is taken the short way round the circle. Each number may be given once, or for each
    dihedral. Atoms of different molecules are taken in their nearest images.

    Args:
        atoms: (n, 4) atom indices. Or four selections of n atoms each, which are matched in order.
        force_constant: k, in kJ/mol/rad².
        angle: In radians, with zero for cis. By default, the dihedrals as they are when the
            simulation is given these restraints.
        half_width: Of the flat bottom, in radians.
    """

    atoms: Sequence[str] | ArrayLike
    force_constant: float | ArrayLike = 1000.0
    angle: float | ArrayLike | None = None
    half_width: float | ArrayLike = 0.0

    def __post_init__(self) -> None:
        _force_constant(self, "kJ/mol/rad^2")
        if self.angle is not None:
            _numbers(self, "angle", "rad")
        if (_numbers(self, "half_width", "rad") < 0).any():
            raise ValueError(f"the half width must not be negative, not {np.min(self.half_width)}")


@dataclass(frozen=True)
class DistanceRestraints:
    """Restraints with no energy from `lower` to `upper`, and ½ k (r - that bound)² outside.

    Each number may be given once, or for each pair. Atoms of different molecules are taken in their
    nearest images.

    Args:
        atoms: (n, 2) atom indices. Or two selections of n atoms each, which are matched in order.
        force_constant: k, in kJ/mol/nm².
        lower: In nm, GROMACS's r0.
        upper: In nm, GROMACS's r1.
        linear_from: In nm, GROMACS's r2: beyond it the force is constant. By default there is none.
        labels: (n,) whole numbers. Pairs with the same label are one restraint on the distance
            (Σ r⁻⁶)^(-1/6), and must agree in all other numbers. By default each pair is its own.
    """

    atoms: Sequence[str] | ArrayLike
    force_constant: float | ArrayLike = 1000.0
    _: KW_ONLY
    lower: float | ArrayLike = 0.0
    upper: float | ArrayLike
    linear_from: float | ArrayLike | None = None
    labels: ArrayLike | None = None

    def __post_init__(self) -> None:
        _force_constant(self, "kJ/mol/nm^2")
        names = ["lower", "upper"] + ([] if self.linear_from is None else ["linear_from"])
        bounds = np.broadcast_arrays(*(_numbers(self, name, "nm") for name in names))
        if (np.diff(bounds, axis=0) < 0).any():
            raise ValueError(f"a distance restraint must have {' <= '.join(names)}")


AnyRestraints = Restraints | DihedralRestraints | DistanceRestraints


def sets_of(restraints: AnyRestraints | Iterable[AnyRestraints] | None) -> tuple[Any, ...]:
    """No set, one or several, as a tuple."""
    if restraints is None:
        return ()
    several = isinstance(restraints, Iterable) and not isinstance(restraints, str)
    sets: tuple[Any, ...] = tuple(restraints) if several else (restraints,)  # type: ignore[arg-type]
    for each in sets:
        if not isinstance(each, AnyRestraints):
            raise ValueError(
                "restraints must be an mlx_md.Restraints, DihedralRestraints or "
                f"DistanceRestraints, or a list of them, not {type(each).__name__}"
            )
    return sets


def _force_constant(owner: Any, unit: str) -> None:
    values = np.asarray(in_units(owner.force_constant, unit), np.float64)
    if len(wrong := values[~((values >= 0) & (values < np.inf))]):
        raise ValueError(f"the force constant must be finite and not negative, not {wrong[0]}")
    _numbers(owner, "force_constant", unit)


def _numbers(owner: Any, name: str, unit: str) -> np.ndarray:
    """Make the field a finite float, or a read-only array of them."""
    values = read_only(in_units(getattr(owner, name), unit), np.float64)
    if len(wrong := values[~np.isfinite(values)]):
        raise ValueError(f"{type(owner).__name__}.{name} must be finite, not {wrong[0]}")
    object.__setattr__(owner, name, values if values.ndim else float(values))
    return values
