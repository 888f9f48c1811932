"""The columns that options add to a run's log."""

import numpy as np

from ..simulation import Simulation
from .settings import RunSettings

# The tensor is symmetric. Each column's place in it:
_PRESSURE_TENSOR = {
    f"pressure_{a}{b}_bar": ("xyz".index(a), "xyz".index(b))
    for a, b in ("xx", "yy", "zz", "xy", "xz", "yz")
}


def extra_columns(simulation: Simulation, settings: RunSettings) -> list[str]:
    columns = []
    if settings.log_pressure:
        columns.append("pressure_bar")
    if settings.log_pressure_tensor:
        columns.extend(_PRESSURE_TENSOR)
    if settings.log_conserved:
        columns.extend(["conserved_kj_mol", *_scalar_variables(simulation)])
    if settings.temperatures:
        columns.append("thermostat_k")
    return columns


def extra_values(simulation: Simulation, settings: RunSettings) -> dict[str, float]:
    """For each of `extra_columns`, at the simulation's step."""
    values = {}
    if settings.log_pressure or settings.log_pressure_tensor:
        tensor = simulation.pressure_tensor()
        if settings.log_pressure:
            values["pressure_bar"] = float(np.trace(tensor)) / 3
        if settings.log_pressure_tensor:
            values |= {name: float(tensor[place]) for name, place in _PRESSURE_TENSOR.items()}
    if settings.log_conserved:
        values["conserved_kj_mol"] = simulation.conserved_energy()
        values |= _scalar_variables(simulation)
    if settings.temperatures:
        values["thermostat_k"] = simulation.target_temperature
    return values


def _scalar_variables(simulation: Simulation) -> dict[str, float]:
    variables = simulation.variables.items()
    return {name: float(value) for name, value in variables if np.ndim(value) == 0}
