"""The rows of a log: the standard columns, and groups of further ones."""

import itertools
import math
import re
from collections.abc import Callable, Iterable
from time import perf_counter

import numpy as np

from ..errors import SimulationError
from ..files.log import LOG_COLUMNS
from ..model.box import lengths_and_angles
from ..model.units import temperature_of
from ..simulation import GRAMS_PER_ML, Simulation
from .pace import ns_per_day

# Gives a value for each of its columns, and always the same columns.
Columns = Callable[[Simulation], dict[str, float]]

# The tensor is symmetric. Each column's place in it:
_PRESSURE_TENSOR = {
    f"pressure_{a}{b}_bar": ("xyz".index(a), "xyz".index(b))
    for a, b in ("xx", "yy", "zz", "xy", "xz", "yz")
}


class LogRows:
    """`mass` is that of all atoms in amu, for the density, if the system lacks frozen atoms'.

    Attributes:
        extra: The names of the columns after the standard ones.
    """

    def __init__(
        self, simulation: Simulation, groups: Iterable[Columns], mass: float | None = None
    ) -> None:
        self._simulation, self._groups = simulation, list(groups)
        self._mass = mass or float(simulation.system.masses.sum())
        self.extra = list(self._extra_values())
        self._last_time, self._last_clock = simulation.time, perf_counter()

    def row(self) -> dict[str, float | None]:
        """At the simulation's step."""
        simulation = self._simulation
        step, potential = simulation.step, simulation.potential_energy()
        kinetic = simulation.kinetic_energy()
        if not math.isfinite(potential + kinetic):
            raise SimulationError(
                f"the energy at step {step} is not finite. The usual causes are overlapping atoms "
                "(minimize first) and too long a time step.",
                step,
            )
        time, clock = simulation.time, perf_counter()
        speed = ns_per_day(time - self._last_time, clock - self._last_clock)
        self._last_time, self._last_clock = time, clock
        volume = None if simulation.box is None else simulation.volume()
        row: dict[str, float | None] = {
            "step": step,
            "time_ps": time,
            "potential_kj_mol": potential,
            "kinetic_kj_mol": kinetic,
            "total_kj_mol": potential + kinetic,
            "temperature_k": temperature_of(kinetic, simulation.degrees_of_freedom),
            "volume_nm3": volume,
            "density_g_ml": volume and self._mass * GRAMS_PER_ML / volume,
            "ns_per_day": float(f"{speed:.4g}"),
        }
        return row | self._extra_values()

    def _extra_values(self) -> dict[str, float]:
        return {k: v for group in self._groups for k, v in group(self._simulation).items()}


def chosen_columns(
    *, pressure: bool, pressure_tensor: bool, conserved: bool, energy_terms: bool
) -> list[Columns]:
    def pressures(simulation: Simulation) -> dict[str, float]:
        tensor = simulation.pressure_tensor()
        values = {"pressure_bar": float(np.trace(tensor)) / 3} if pressure else {}
        if pressure_tensor:
            values |= {name: float(tensor[place]) for name, place in _PRESSURE_TENSOR.items()}
        return values

    wanted = [
        (pressures, pressure or pressure_tensor),
        (_conserved_columns, conserved),
        (term_columns, energy_terms),
    ]
    return [group for group, chosen in wanted if chosen]


def term_columns(simulation: Simulation) -> dict[str, float]:
    """Users name their forces as they like, so each name is made fit for a column of its own."""
    values: dict[str, float] = {}
    for term, energy in simulation.energy_terms().items():
        word = re.sub(r"\W+", "_", term, flags=re.ASCII).strip("_")
        word = word if word[:1].isalpha() else f"term_{word}"
        names = (f"{word}_{n}_kj_mol" if n > 1 else f"{word}_kj_mol" for n in itertools.count(1))
        taken = (*LOG_COLUMNS, "conserved_kj_mol", *values)
        values[next(name for name in names if name not in taken)] = energy
    return values


def box_columns(angles: bool) -> Columns:
    """The lengths of the box vectors, the area between the first two, and perhaps the angles."""

    def columns(simulation: Simulation) -> dict[str, float]:
        if (box := simulation.box) is None:
            return {}
        (a, b, c), (alpha, beta, gamma) = lengths_and_angles(box)
        area = a * b * math.sin(math.radians(gamma))
        values = {"box_a_nm": a, "box_b_nm": b, "box_c_nm": c, "area_nm2": area}
        if angles:
            values |= {"box_alpha_deg": alpha, "box_beta_deg": beta, "box_gamma_deg": gamma}
        return values

    return columns


def _conserved_columns(simulation: Simulation) -> dict[str, float]:
    variables = simulation.variables.items()
    scalars = {name: float(value) for name, value in variables if np.ndim(value) == 0}
    return {"conserved_kj_mol": simulation.conserved_energy(), **scalars}
