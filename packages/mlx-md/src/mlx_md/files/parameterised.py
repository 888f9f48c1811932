"""What the readers of topologies take and give."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..model.modifiers import MODIFIERS

CONSTRAINTS = ("none", "hbonds", "allbonds")
LJ_MODIFIERS = (*MODIFIERS, "force-switch", "pme")
# Readers build periodic systems, but no term depends on the box. The real one, or none, follows.
STAND_IN_BOX = (100.0, 100.0, 100.0)


@dataclass(frozen=True)
class ForceFieldOptions:
    """None stands for what the file says, or else for the default: see `scheme.with_scheme`.

    Most are fields of `Nonbonded`. The others:

    Attributes:
        lj_modifier: One of `LJ_MODIFIERS`. "force-switch" is that of the format's own program, and
            "pme" is LJ-PME with the shift.
        lj_pme: LJ-PME, with the modifier "shift" unless that is given as "none".
        epsilon_rf: Zero stands for infinity, as in GROMACS.
        ewald_rtol: Sets alpha, as in GROMACS: the share of the Coulomb energy at the cutoff that
            is left in direct space. `ewald_tolerance` wins over it and the next three.
        lj_ewald_rtol: The same for LJ-PME.
        grid_spacing: The widest spacing of the meshes, in nm.
        grid: The points of the meshes along each box vector. A zero is taken from `grid_spacing`.
    """

    cutoff: float | None = None
    switch: float | None = None
    ewald_tolerance: float | None = None
    constraints: str | None = None
    flexible_water: bool = False
    lj_modifier: str | None = None
    lj_cutoff: float | None = None
    lj_pme: bool | None = None
    tail_correction: bool | None = None
    electrostatics: str | None = None
    epsilon_r: float | None = None
    epsilon_rf: float | None = None
    coulomb_shift: bool | None = None
    ewald_rtol: float | None = None
    lj_ewald_rtol: float | None = None
    grid_spacing: float | None = None
    grid: tuple[int, int, int] | None = None

    def __post_init__(self) -> None:
        for name in "cutoff", "lj_cutoff", "grid_spacing":
            if (value := getattr(self, name)) is not None and not 0 < value < np.inf:
                raise ValueError(f"{name} must be a positive length in nm, not {value}")
        # GROMACS's force switch starts from zero unless it is told otherwise.
        from_zero = self.switch == 0 and self.lj_modifier is not None
        if self.switch is not None and not (0 < self.switch < np.inf or from_zero):
            raise ValueError(f"switch must be a positive length in nm, not {self.switch}")
        for value in self.ewald_tolerance, self.ewald_rtol, self.lj_ewald_rtol:
            if value is not None and not 0 < value < 0.5:
                raise ValueError(f"the Ewald tolerance must be in (0, 0.5), not {value}")
        for name, choices in ("constraints", CONSTRAINTS), ("lj_modifier", LJ_MODIFIERS):
            if (value := getattr(self, name)) not in (None, *choices):
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")

    def for_openmm(self, periodic: bool = True) -> dict[str, Any]:
        """Arguments that every `createSystem` takes. `with_scheme` has the last word."""
        from openmm import app, unit

        cutoff = self.cutoff or 0.9
        constraints = {"none": None, "hbonds": app.HBonds, "allbonds": app.AllBonds}
        open_method = app.CutoffNonPeriodic if self.cutoff else app.NoCutoff
        return {
            "nonbondedMethod": app.PME if periodic else open_method,
            "nonbondedCutoff": cutoff * unit.nanometer,
            "switchDistance": self.switch if (self.switch or cutoff) < cutoff else None,
            "ewaldErrorTolerance": self.ewald_tolerance or 5e-4,
            "constraints": constraints[self.constraints or "hbonds"],
            "rigidWater": not self.flexible_water,
        }
