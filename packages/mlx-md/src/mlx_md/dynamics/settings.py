"""The thermostat's settings and the clock, as kernels/settings.h reads them.

A step reads both from arrays, so that a change compiles nothing.
"""

from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _simt
from ..model.units import thermal_energy

# Where each is in its array. The step and the seed take two words each.
TIMESTEP, FRICTION, FINAL_KT, KT_PER_RAMP_STEP = range(4)
STEP, SEED, RAMP_STEPS = 0, 2, 4


class Settings(NamedTuple):
    timestep: float  # ps
    friction: float = 0.0  # 1/ps
    temperature: float = 0.0  # K, at the end of the ramp
    ramp_rate: float = 0.0  # how much higher it is for each step that is left of the ramp

    def temperature_with(self, ramp_steps: int) -> float:
        return self.temperature + self.ramp_rate * ramp_steps

    def on_device(self) -> mx.array:
        kt, rate = map(thermal_energy, (self.temperature, self.ramp_rate))
        return _simt.to_device([self.timestep, self.friction, kt, rate, 0, 0, 0, 0])


def new_clock(step: int, seed: int, ramp_steps: int) -> mx.array:
    """(8,) int32, from the number of the next step and the steps that are left of the ramp."""
    return _simt.to_device(np.array([step, seed, ramp_steps, 0], "<u8").view("<i4"), np.int32)


def present_kt(settings: mx.array, clock: mx.array) -> mx.array:
    return settings[FINAL_KT, ...] + settings[KT_PER_RAMP_STEP, ...] * clock[RAMP_STEPS, ...]


def step_number(clock: mx.array) -> mx.array:
    low, high = (clock[STEP + k, ...].astype(mx.int64) for k in (0, 1))
    return (low & 0xFFFFFFFF) + high * 2**32


def ticked(clock: mx.array) -> mx.array:
    step = (clock[STEP:SEED].view(mx.uint64) + 1).view(mx.int32)
    ramp_steps = mx.maximum(clock[RAMP_STEPS : RAMP_STEPS + 1] - 1, 0)
    return mx.concatenate([step, clock[SEED:RAMP_STEPS], ramp_steps, clock[RAMP_STEPS + 1 :]])
