"""Constant pressure, by Monte Carlo moves of the box. The device decides, so no host waits.

Chow and Ferguson, Comput. Phys. Commun. 91, 283 (1995), with moves that are uniform in the log of
each length. The surface term is that of Zhang, Feller, Brooks and Pastor, J. Chem. Phys. 103, 10252
(1995), and a flexible cell has the measure of Martyna, Tobias and Klein, ibid. 101, 4177 (1994).
"""

import dataclasses
import hashlib
import math
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from ... import _simt
from ...forces.geometry import volume
from ...forces.transfer import as_kernel_input
from ...model.arrays import Floats
from ...model.box import is_upright
from ...model.units import BAR, in_units
from ...system import System
from ..parts import choose
from ..state import State
from .interface import Move

# A move changes the log of the volume by at most this, so that it fits in a list's skin.
LARGEST_MOVE = 0.03
# Each trial makes the next of its kind this much larger or smaller in the logarithm, so that half
# are accepted. The effect on any one move is too small to disturb detailed balance measurably.
ADAPTATION = 0.02
# Its variable, with a row for each kind of move: the log of its amplitude, trials, and those
# accepted.
HISTORY, KINDS = "_barostat", 6
# Where each is among the numbers that are drawn for a move, as in volume_move.h.
_KIND, _SIZE, _LOG_UNIFORM, _STRETCH, _SHEAR, _POWER = 0, 1, 2, 3, 6, 9

_PROPOSE = _simt.Kernel(Path(__file__).parent / "propose_volume.h")
_DECIDE = _simt.Kernel(
    Path(__file__).parent / "decide_volume.h",
    defines={"ADAPTATION": ADAPTATION, "LOG_LARGEST_MOVE": math.log(LARGEST_MOVE)},
)


class Direction(NamedTuple):
    """One kind of move."""

    stretch: tuple[float, float, float] = (0, 0, 0)  # of the logs of x, y and z
    shear: tuple[float, float, float] = (0, 0, 0)  # x by y, x by z, and y by z
    power: float = 1  # the weight of a box is its volume to the molecules' number plus this

    def moves(self, axes: str) -> bool:
        return any(self.stretch["xyz".index(axis)] for axis in axes)


_X, _Y, _Z = (1, 0, 0), (0, 1, 0), (0, 0, 1)
_DIRECTIONS = {
    "isotropic": [Direction((1 / 3, 1 / 3, 1 / 3))],
    "semi_isotropic": [Direction((0.5, 0.5, 0)), Direction(_Z)],
    "anisotropic": [Direction(axis) for axis in (_X, _Y, _Z)],
    "flexible": [
        *(Direction(axis, power=power) for axis, power in ((_X, 3), (_Y, 1), (_Z, -1))),
        *(Direction(shear=shear) for shear in (_X, _Y, _Z)),
    ],
}


@dataclasses.dataclass(frozen=True)
class MonteCarloBarostat(Move):
    """Tries a change of the box at the thermostat's temperature, with molecules moving rigidly.

    By default all axes scale together. A molecule with a frozen atom stays where it is.

    Args:
        pressure: In bar.
        every: Steps between trials.
        semi_isotropic: x and y scale together, and z on its own, for a membrane in the xy plane.
            The first two box vectors must lie in that plane.
        anisotropic: Each axis scales on its own. The box must be rectangular, along x, y and z.
        flexible: The box's angles change too, as a crystal's may. The first box vector must lie
            along x, and the second in the xy plane.
        surface_tension: In bar nm, summed over all interfaces. It needs `semi_isotropic`.
        fixed_axes: Those of "x", "y" and "z" that keep their length. With `semi_isotropic`, "xy"
            holds a membrane's area and "z" the height. With `anisotropic`, any one or two.
    """

    pressure: float = 1.0
    every: int = 25
    semi_isotropic: bool = False
    anisotropic: bool = False
    flexible: bool = False
    surface_tension: float = 0.0
    fixed_axes: str = ""

    def __post_init__(self) -> None:
        for name, unit in ("pressure", "bar"), ("surface_tension", "bar nm"):
            value = float(in_units(getattr(self, name), unit))
            if not math.isfinite(value):
                raise ValueError(f"the {name.replace('_', ' ')} must be finite, not {value}")
            object.__setattr__(self, name, value)
        if not (isinstance(self.every, int | np.integer) and self.every > 0):
            raise ValueError(f"volume moves need a positive whole interval, not {self.every}")
        object.__setattr__(self, "every", int(self.every))
        if sum(map(bool, (self.semi_isotropic, self.anisotropic, self.flexible))) > 1:
            raise ValueError("choose one of semi_isotropic, anisotropic and flexible")
        if self.surface_tension and not self.semi_isotropic:
            raise ValueError("a surface tension needs a semi_isotropic barostat")
        allowed = ["xy", "z"] * self.semi_isotropic + [*"xyz", "xy", "xz", "yz"] * self.anisotropic
        if self.fixed_axes not in ("", *allowed):
            raise ValueError(
                'fixed axes are "xy" or "z" with semi_isotropic, or one or two of "xyz" with '
                f"anisotropic, not {self.fixed_axes!r}"
            )

    @property
    def name(self) -> str:
        return "barostat"

    def saved(self) -> dict[str, Any]:
        settings = dataclasses.asdict(self)
        if not self.fixed_axes:
            del settings["fixed_axes"]  # as in the checkpoints of earlier versions
        return settings

    def variables(self, system: System) -> Mapping[str, Any]:
        # The volume of liquid water fluctuates by 0.45 / sqrt(atoms) of itself.
        amplitude = math.log(min(0.6 / math.sqrt(system.atoms), LARGEST_MOVE))
        return {HISTORY: np.tile([amplitude, 0, 0, 0], (KINDS, 1))}

    def check(self, system: System, box: Floats | None, has_temperature: bool) -> None:
        if box is None:
            raise ValueError("a barostat needs a periodic box, and the system has none")
        if not has_temperature:
            raise ValueError("a barostat needs an integrator with a temperature")
        aligned = np.abs(box) <= 1e-6 * np.abs(box).max()
        scaled = [axis not in self.fixed_axes for axis in "xyz"]
        if not aligned[list(system.open_axes)][:, scaled].all():
            raise ValueError(
                "a barostat must leave the box vector of an open axis as it is: for a slab in the "
                'xy plane, give semi_isotropic=True and fixed_axes="z"'
            )
        if self.semi_isotropic and not aligned[:2, 2].all():
            need = "semi-isotropic barostat needs the first two box vectors in the xy plane"
        elif self.anisotropic and not (aligned | np.eye(3, dtype=bool)).all():
            need = "anisotropic barostat needs a rectangular box, along x, y and z"
        elif self.flexible and not is_upright(np.where(aligned, 0, box)):
            need = "flexible barostat needs the first box vector along x, and the second in xy"
        else:
            return
        raise ValueError(f"the {need}, not {box.round(4).tolist()}")

    def draw(self, seed: int, step: int) -> list[float]:
        key = hashlib.blake2b(struct.pack("<QQ", seed, step), digest_size=24, person=b"barostat")
        which, size, uniform = ((word >> 11) / 2**53 for word in struct.unpack("<3Q", key.digest()))
        mode = next((mode for mode in _DIRECTIONS if getattr(self, mode, False)), "isotropic")
        kinds = [n for n, each in enumerate(_DIRECTIONS[mode]) if not each.moves(self.fixed_axes)]
        kind = kinds[-1 - int(which * len(kinds))]
        stretch, shear, power = _DIRECTIONS[mode][kind]
        return [kind, 2 * size - 1, math.log1p(-uniform), *stretch, *shear, power]

    @property
    def in_kernels(self) -> bool:
        return True

    def apply(self, state: State) -> State:
        history, kernels = state.variables[HISTORY], state.lazy.dynamics.kernels
        strain = proposed_strain(state.drawn, history, kernels)
        trial = State(state.lazy.deformed(strain, by_barostat=True))
        decide = decide_with_kernel if kernels else decide_plain
        accepted, history = decide(self, state, trial.potential_energy_change(state))
        return choose(accepted, trial, state).with_variables(**{HISTORY: history})


def proposed_strain(drawn: mx.array, history: mx.array, kernels: bool) -> mx.array:
    if kernels:
        return _PROPOSE(9, drawn=drawn, history=history, strain=(3, 3))[0]
    size = _size(drawn, history)
    shears = mx.concatenate([mx.zeros(3), drawn[_SHEAR : _SHEAR + 1], mx.zeros(2)])
    shears = mx.concatenate([shears, drawn[_SHEAR + 1 : _POWER], mx.zeros(1)]).reshape(3, 3)
    diagonal = mx.arange(3)[:, None] == mx.arange(3)  # `mx.eye` takes seconds to compile on CUDA
    return mx.expm1(size * drawn[_STRETCH:_SHEAR]) * diagonal + size * shears


def decide_with_kernel(
    barostat: MonteCarloBarostat, before: State, energy_change: mx.array
) -> tuple[mx.array, mx.array]:
    """Whether the move is accepted, and the new history."""
    accepted, history = _DECIDE(
        KINDS,
        drawn=before.drawn,
        history=before.variables[HISTORY],
        energy_change=as_kernel_input(energy_change),
        box=before.box,
        settings=before.lazy.record.settings,
        clock=before.lazy.snapshot.clock,
        accepted=(8,),
        new_history=(KINDS, 4),
        molecules=before.molecule_count,
        pressure=BAR * barostat.pressure,
        tension=BAR * barostat.surface_tension,
    )
    return accepted[0, ...], history


def decide_plain(
    barostat: MonteCarloBarostat, before: State, energy_change: mx.array
) -> tuple[mx.array, mx.array]:
    drawn, history, box = before.drawn, before.variables[HISTORY], before.box
    stretches = _size(drawn, history) * drawn[_STRETCH:_SHEAR]
    of_area, of_volume = stretches[:2].sum(), stretches.sum()
    area = mx.abs(mx.linalg.cross(box[0, ...], box[1, ...])[2, ...])
    work = energy_change + BAR * barostat.pressure * volume(box) * mx.expm1(of_volume)
    work -= BAR * barostat.surface_tension * area * mx.expm1(of_area)
    gain = (before.molecule_count + drawn[_POWER, ...]) * of_volume - work / before.thermal_energy
    accepted = drawn[_LOG_UNIFORM, ...] < gain  # false for NaN
    outcome = mx.where(accepted, mx.array([ADAPTATION, 1, 1, 0]), mx.array([-ADAPTATION, 1, 0, 0]))
    limits = mx.array([math.log(LARGEST_MOVE), math.inf, math.inf, 0])
    return accepted, mx.minimum(history + _of_kind(drawn) * outcome, limits)


def _of_kind(drawn: mx.array) -> mx.array:
    return mx.arange(KINDS)[:, None] == drawn[_KIND, ...]


def _size(drawn: mx.array, history: mx.array) -> mx.array:
    return mx.exp((_of_kind(drawn) * history[:, :1]).sum()) * drawn[_SIZE, ...]
