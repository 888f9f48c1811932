"""Umbrella sampling and metadynamics, along a distance, an angle or a dihedral."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from ..dynamics.state import State
from ..forces.bias.description import Bias
from ..forces.bias.force import CENTERS, ON_GRID, Group, Well
from ..forces.bias.grid import Grid
from ..forces.force_field import ForceField
from ..forces.interface import Description
from ..model.arrays import Floats
from ..model.units import thermal_energy
from ..system import System
from .method import (
    MOST_STATES,
    Method,
    as_group,
    check_distance,
    reduced_columns,
    set_numbers,
    set_positive,
)

# In kJ/mol. From this energy on, an umbrella or a wall pulls no harder. No sample gets there at
# equilibrium, and a window that starts far from its centre is drawn to it gently.
HARMONIC_UP_TO = 125.0
# In widths of a hill: the spacing of the grid, and how far it goes past a wall.
NODES_PER_WIDTH, MARGIN, MOST_NODES = 4, 8, 100_000
WALL = 10.0  # kJ/mol, of a wall's energy at one width of a hill


@dataclass(frozen=True)
class AlongCoordinate(Method):
    groups: Sequence[Group]

    def __post_init__(self) -> None:
        if isinstance(self.groups, str) or len(self.groups) not in (2, 3, 4):
            raise ValueError("a distance has two groups of atoms, an angle three, a dihedral four")
        object.__setattr__(self, "groups", tuple(map(as_group, self.groups)))

    @property
    def coordinate(self) -> str:
        """The name of its column: "distance_nm", "angle_rad" or "dihedral_rad"."""
        return ("distance_nm", "angle_rad", "dihedral_rad")[len(self.groups) - 2]

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value that may be asked for."""
        return ((0, math.inf), (0, math.pi), (-2 * math.pi, 2 * math.pi))[len(self.groups) - 2]

    @property
    def span(self) -> tuple[float, float]:
        """Of the profile."""
        raise NotImplementedError

    def prepared(self, system: System) -> System:
        if len(self.groups) == 2:
            check_distance(self.span[1], system)
        return system

    def measure(
        self, field: ForceField, near_box: mx.array, box: mx.array, constants: Mapping[str, Any]
    ) -> mx.array:
        force: Any = field.forces["bias"]
        values: mx.array = force.values(near_box, box)
        return values

    def _well(self, center: float, k: float, half_width: float = 0.0) -> Well:
        return Well(
            self.groups, center, k, half_width, math.sqrt(2 * HARMONIC_UP_TO / max(k, 1e-9))
        )

    def _described(self, low: float, high: float) -> str:
        name = self.coordinate.partition("_")[0]
        if name == "distance":
            return f"a distance from {low:g} to {high:g} nm"
        article = "an" if name == "angle" else "a"
        return f"{article} {name} from {math.degrees(low):g} to {math.degrees(high):g} degrees"


@dataclass(frozen=True)
class Umbrella(AlongCoordinate):
    """Windows with the energy k (x - centre)² / 2, which exchange with their neighbors.

    Args:
        groups: Two, three or four selections or lists of indices. x is the distance in nm, or the
            angle or dihedral in radians, of their centres of mass.
        centers: Of the windows, rising.
        force_constant: k, in kJ/mol/nm² or kJ/mol/rad². By default, a window's standard deviation
            at 300 K would be half the widest spacing on a flat profile.
    """

    centers: Sequence[float]
    force_constant: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        set_numbers(self, "centers", *self.limits)
        spacings = np.diff(self.centers)
        if not (0 < len(spacings) < MOST_STATES and (spacings > 0).all()):
            raise ValueError(f"an umbrella takes 2 to {MOST_STATES} centres, each above the last")
        if len(self.groups) == 4 and spacings.sum() > 2 * math.pi:
            raise ValueError("the centres of a dihedral go round more than once; use radians")
        if self.force_constant is None:
            stiffness = thermal_energy(300) / (spacings.max() / 2) ** 2
            object.__setattr__(self, "force_constant", stiffness)
        set_positive(self, "force_constant")

    @property
    def states(self) -> int:
        """The number of windows."""
        return len(self.centers)

    @property
    def span(self) -> tuple[float, float]:
        """From the first centre to the last, or all round if a dihedral's windows go so."""
        low, high = self.centers[0], self.centers[-1]
        gap = low + 2 * math.pi - high
        closed = len(self.groups) == 4 and gap < 1.01 * np.diff(self.centers).max()
        return (-math.pi, math.pi) if closed else (low, high)

    @property
    def forces(self) -> tuple[Description, ...]:
        return (Bias((self._window(0),)),)

    @property
    def columns(self) -> tuple[str, ...]:
        return *reduced_columns(self.states), self.coordinate

    def parameters(self, state: int) -> Mapping[str, Any]:
        """The centre of this window, for `simulation.parameters.update`."""
        return {CENTERS: np.array([self.centers[state]])}

    def values(self, recorded: Floats, states: NDArray[np.int64], kt: float) -> Floats:
        x = recorded[:, 0, 0]
        return np.column_stack([*(self._window(k).energy(x) / kt for k in range(self.states)), x])

    def describe(self) -> list[str]:
        along = self._described(self.centers[0], self.centers[-1])
        unit = self.coordinate.partition("_")[2]
        return [
            f"{self.states} umbrellas on {along}, k = {self.force_constant:.5g} kJ/mol/{unit}^2"
        ]

    def _window(self, state: int) -> Well:
        return self._well(self.centers[state], self.force_constant or 0.0)


@dataclass(frozen=True)
class Metadynamics(AlongCoordinate):
    """Well-tempered metadynamics: Barducci, Bussi and Parrinello, Phys. Rev. Lett. 100, 020603
    (2008). Each sample adds a hill. Each replica builds a bias of its own, on the device.

    Args:
        groups: As for `Umbrella`.
        temperature: The thermostat's, in K.
        bounds: Walls hold the coordinate between these two. A distance needs them.
        height: Of the first hill, in kJ/mol.
        width: A hill's standard deviation. By default a thirtieth of the range.
        bias_factor: How many times lower barriers become in the end. It is above 1.
    """

    temperature: float
    bounds: Sequence[float] | None = None
    height: float = 1.0
    width: float | None = None
    bias_factor: float = 10.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bounds is not None:
            set_numbers(self, "bounds", *self.limits)
            most = 2 * math.pi if len(self.groups) == 4 else math.inf
            if len(self.bounds) != 2 or not 0 < self.bounds[1] - self.bounds[0] <= most:
                raise ValueError(f"the bounds must be a lower and an upper, not {self.bounds}")
        elif len(self.groups) == 2:
            raise ValueError("metadynamics along a distance needs bounds")
        if self.width is None:
            object.__setattr__(self, "width", (self.span[1] - self.span[0]) / 30)
        set_positive(self, "temperature", "height", "width", "bias_factor")
        if self.bias_factor <= 1:
            raise ValueError(f"the bias factor must be above 1, not {self.bias_factor:g}")
        if self.grid.nodes > MOST_NODES:
            raise ValueError(f"hills of width {self.width:g} are too narrow for this range")

    @property
    def span(self) -> tuple[float, float]:
        """The `bounds`, or else all of an angle or dihedral."""
        low, high = self.bounds or (-math.pi * (len(self.groups) == 4), math.pi)
        return low, high

    @property
    def grid(self) -> Grid:
        """Of the parameter "bias_grid"."""
        (low, high), width, period = self.span, self.width or 0.0, 0.0
        low, high = low - MARGIN * width, high + MARGIN * width
        if len(self.groups) == 4:
            low, high, period = -math.pi, math.pi, 2 * math.pi
        cells = max(math.ceil(NODES_PER_WIDTH * (high - low) / width), 8)
        return Grid(low, (high - low) / cells, cells + 1, period)

    @property
    def forces(self) -> tuple[Description, ...]:
        (low, high), width = self.span, self.width or 0.0
        walls = self._well((low + high) / 2, 2 * WALL / width**2, (high - low) / 2)
        return (Bias((walls,), self.grid),)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.coordinate, "height_kj_mol"

    def sample(self, state: State) -> tuple[State, mx.array]:
        state, values = super().sample(state)
        force: Any = state.lazy.dynamics.forces.forces["bias"]
        tempering = (self.bias_factor - 1) * thermal_energy(self.temperature)
        on_grid, hill = self.grid.with_hill(
            state.parameters[ON_GRID],
            values,
            self.width or 0.0,
            self.height,
            tempering,
            force.kernels,
        )
        return state.with_parameters(**{ON_GRID: on_grid}), hill

    def values(self, recorded: Floats, states: NDArray[np.int64], kt: float) -> Floats:
        return recorded[:, 0, :2]

    def describe(self) -> list[str]:
        width = self.width or 0.0
        wide = f"{width:.3g} nm" if len(self.groups) == 2 else f"{math.degrees(width):.3g} degrees"
        return [
            f"well-tempered metadynamics on {self._described(*self.span)}",
            f"hills of {self.height:g} kJ/mol and {wide}, bias factor {self.bias_factor:g}",
        ]
