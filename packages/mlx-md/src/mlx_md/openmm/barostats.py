"""OpenMM's Monte Carlo barostats, which have a temperature of their own."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import mlx.core as mx
import numpy as np
import openmm

from ..dynamics.moves import barostat
from ..dynamics.parts import choose
from ..dynamics.settings import Settings
from ..dynamics.state import State
from ..files.from_openmm.reading import plain, refusal
from ..forces.geometry import times
from ..model.arrays import Floats
from ..model.units import BAR
from ..system import System

ANISOTROPIC, MEMBRANE = openmm.MonteCarloAnisotropicBarostat, openmm.MonteCarloMembraneBarostat
KINDS = openmm.MonteCarloBarostat, ANISOTROPIC, MEMBRANE, openmm.MonteCarloFlexibleBarostat
BATH = "_barostat's bath"  # the variable with its temperature, whose change then compiles nothing
_EXCESS = 10  # the place of an axis's further pressure among the numbers that are drawn


@dataclasses.dataclass(frozen=True)
class Barostat(barostat.MonteCarloBarostat):
    """Ours, with the choices that only OpenMM's have.

    Attributes:
        excess: For each axis of an anisotropic one, its pressure less `pressure`, in bar.
        constant_volume: Whether z makes up for a change of the area.
        further_points: If atoms are scaled one by one, how many more they are than the molecules.
        groups: Whose energy counts.
    """

    excess: tuple[float, ...] = (0, 0, 0)
    constant_volume: bool = False
    further_points: int = 0
    groups: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        """A surface tension may also go with x and y that scale apart."""

    def check(self, system: System, box: Floats | None, has_temperature: bool) -> None:
        """OpenMM's boxes are upright, which suits every kind of move."""

    def variables(self, system: System) -> Mapping[str, Any]:
        return {**super().variables(system), BATH: np.zeros(8)}

    def draw(self, seed: int, step: int) -> list[float]:
        kind, size, uniform, x, y, z, *shear, power = super().draw(seed, step)
        excess = BAR * self.excess[int(kind)] if self.anisotropic else 0
        z = -x - y if self.constant_volume else z
        return [kind, size, uniform, x, y, z, *shear, power + self.further_points, excess]

    def apply(self, state: State) -> State:
        kernels = state.lazy.dynamics.kernels
        strain = barostat.proposed_strain(state.drawn, state.variables[barostat.HISTORY], kernels)
        trial = State(state.lazy.deformed(strain, by_barostat=True))
        if self.further_points:
            trial = trial.with_positions(state.positions + times(state.positions, strain))
        work = trial.potential_energy_change(state, *self.groups) if self.groups else mx.array(0.0)
        if any(self.excess):  # only one axis has changed
            work = work + state.drawn[_EXCESS, ...] * state.volume * mx.trace(strain)
        decide = barostat.decide_with_kernel if kernels else barostat.decide_plain
        accepted, history = decide(self, _in_own_bath(state), work)
        return choose(accepted, trial, state).with_variables(**{barostat.HISTORY: history})


def _in_own_bath(state: State) -> State:
    lazy = copy.copy(state.lazy)
    lazy.record, lazy.dynamics = (
        copy.copy(lazy.record),
        lazy.dynamics._replace(has_temperature=True),
    )
    lazy.record.settings = state.variables[BATH]
    return State(lazy)


def bath_at(temperature: float) -> mx.array:
    """The value of the variable `BATH`."""
    return Settings(0, temperature=temperature).on_device()


def default_parameters(force: Any) -> dict[str, float]:
    pressures = np.ravel(plain(force.getDefaultPressure())).tolist()
    parameters = dict(zip(_pressure_names(force), pressures, strict=True))
    parameters[force.Temperature()] = plain(force.getDefaultTemperature())
    if isinstance(force, MEMBRANE):
        parameters[force.SurfaceTension()] = plain(force.getDefaultSurfaceTension())
    return parameters


def check_barostat(force: Any, system: System) -> None:
    if system.box is None:
        raise openmm.OpenMMException("A barostat cannot be used with a non-periodic system")
    if isinstance(force, ANISOTROPIC) and _fixed_axes(force) == "xyz":
        raise openmm.OpenMMException("MonteCarloAnisotropicBarostat scales no axis")
    is_held = system.has_frozen_atoms or len(system.constraint_pairs)
    if force.getFrequency() and is_held and not force.getScaleMoleculesAsRigid():
        raise refusal(force, "with setScaleMoleculesAsRigid(False) and constraints or frozen atoms")


def read_barostat(
    force: Any, parameters: Mapping[str, float], system: System, groups: tuple[str, ...]
) -> Barostat | None:
    """With the context's `parameters`. None if it is switched off."""
    if not force.getFrequency():
        return None
    pressures = [parameters[name] for name in _pressure_names(force)]
    kind: dict[str, Any] = {"flexible": isinstance(force, openmm.MonteCarloFlexibleBarostat)}
    if isinstance(force, ANISOTROPIC):
        excess = tuple(pressure - pressures[0] for pressure in pressures)
        kind = {"anisotropic": True, "fixed_axes": _fixed_axes(force), "excess": excess}
    elif isinstance(force, MEMBRANE):
        kind = {
            "semi_isotropic" if force.getXYMode() == force.XYIsotropic else "anisotropic": True,
            "fixed_axes": "" if force.getZMode() == force.ZFree else "z",
            "constant_volume": force.getZMode() == force.ConstantVolume,
            "surface_tension": parameters[force.SurfaceTension()],
        }
    if not force.getScaleMoleculesAsRigid():
        molecules = int(system.molecules.max()) + 1
        kind["further_points"] = system.atoms - len(system.site_atoms) - molecules
    return Barostat(pressures[0], force.getFrequency(), groups=groups, **kind)


def _pressure_names(force: Any) -> list[str]:
    if isinstance(force, ANISOTROPIC):
        return [force.PressureX(), force.PressureY(), force.PressureZ()]
    return [force.Pressure()]


def _fixed_axes(force: Any) -> str:
    return "".join(axis for axis in "xyz" if not getattr(force, f"getScale{axis.upper()}")())
