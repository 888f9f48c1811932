"""Forces that are written as expressions, stated to OpenMM."""

from typing import Any

import numpy as np
import openmm

from ...expressions import TabulatedFunction


def stated_function(function: TabulatedFunction) -> Any:
    values, axes = function.values.ravel(order="F").tolist(), function.values.ndim
    sizes = function.values.shape if axes > 1 else ()
    if function.limits is None:
        return getattr(openmm, f"Discrete{axes}DFunction")(*sizes, values)
    kind = getattr(openmm, f"Continuous{axes}DFunction")
    return kind(*sizes, values, *np.ravel(function.limits).tolist(), function.periodic)
