"""Constant pressure."""

import math
from dataclasses import dataclass

import numpy as np

from .model.units import in_units


@dataclass(frozen=True)
class MonteCarloBarostat:
    """Tries a volume move every `every` steps, at `pressure` bar and the thermostat's temperature.

    Molecules move rigidly. With `semi_isotropic`, x and y scale together and z on its own, as a
    membrane in the xy plane needs.
    """

    pressure: float = 1.0
    every: int = 25
    semi_isotropic: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "pressure", float(in_units(self.pressure, "bar")))
        if not math.isfinite(self.pressure):
            raise ValueError(f"the pressure must be finite, not {self.pressure}")
        if not (isinstance(self.every, int | np.integer) and self.every > 0):
            raise ValueError(f"volume moves need a positive whole interval, not {self.every}")
        object.__setattr__(self, "every", int(self.every))
