"""The columns that a run's log has after the standard ones."""

from ..reporting.log_rows import Columns, box_columns, chosen_columns
from .settings import RunSettings


def extra_columns(settings: RunSettings) -> list[Columns]:
    groups = chosen_columns(
        pressure=settings.log_pressure,
        pressure_tensor=settings.log_pressure_tensor,
        conserved=settings.log_conserved,
        energy_terms=settings.log_energy_terms,
    )
    if settings.temperatures:
        groups.append(lambda simulation: {"thermostat_k": simulation.target_temperature})
    if settings.log_box:
        groups.append(box_columns(angles=settings.flexible_cell))
    return groups
