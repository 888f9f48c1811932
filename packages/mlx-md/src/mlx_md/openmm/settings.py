"""OpenMM's integrators, barostats and quantities as ours, exactly or not at all."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np
import openmm
from openmm import unit

from ..dynamics.integrators import Integrator, Langevin
from ..dynamics.moves.barostat import MonteCarloBarostat
from ..dynamics.parts import constrain_positions, drift, kick
from ..dynamics.state import State
from ..files.from_openmm import UnsupportedError, from_openmm
from ..files.from_openmm.reading import plain, refusal
from ..forces.libraries import CONSTRAINT_TOLERANCE
from ..system import System

# LangevinIntegrator is OpenMM's older name for the middle scheme.
LANGEVIN = (openmm.LangevinMiddleIntegrator, openmm.LangevinIntegrator)
BAROSTATS = (openmm.MonteCarloBarostat, openmm.MonteCarloMembraneBarostat)
MEMBRANE = openmm.MonteCarloMembraneBarostat


class Model(NamedTuple):
    """What is read once from an OpenMM System."""

    system: System
    barostat: Any  # a copy of OpenMM's force, or None
    groups: int  # a bit for each force group that holds energy


def read_model(system: Any) -> Model:
    if not isinstance(system, openmm.System):
        raise ValueError(f"expected an openmm.System, not {type(system).__name__}")
    barostat, groups, rest = None, 0, system
    for index, force in enumerate(system.getForces()):
        kind = type(force).__name__
        if "Barostat" in kind or "Thermostat" in kind:
            if barostat is not None and isinstance(force, BAROSTATS):
                raise refusal(force, "beside another barostat")
            _check_barostat(force)
            barostat, rest = copy.deepcopy(force), copy.deepcopy(system)
            rest.removeForce(index)
        elif kind != "CMMotionRemover":
            groups |= 1 << force.getForceGroup()
            if kind == "NonbondedForce" and force.getReciprocalSpaceForceGroup() >= 0:
                groups |= 1 << force.getReciprocalSpaceForceGroup()
    return Model(from_openmm(rest), barostat, groups)


def read_integrator(integrator: Any, model: Model) -> Integrator:
    kind = type(integrator)
    if kind not in (*LANGEVIN, openmm.VerletIntegrator):
        raise UnsupportedError(
            f"{kind.__name__} is not supported: use LangevinMiddleIntegrator or VerletIntegrator, "
            "or compose an mlx_md.Integrator"
        )
    check_groups("setIntegrationForceGroups", integrator.getIntegrationForceGroups(), model)
    check_tolerance("setConstraintTolerance", integrator.getConstraintTolerance(), model)
    timestep = plain(integrator.getStepSize())
    if kind is openmm.VerletIntegrator:
        return Integrator(leapfrog, timestep)
    return Langevin(timestep, plain(integrator.getTemperature()), plain(integrator.getFriction()))


def leapfrog(state: State) -> State:
    return constrain_positions(drift(kick(state)))


def read_seed(integrator: Any, model: Model) -> int | None:
    """One seed from the integrator's and the barostat's. OpenMM's zero asks for a fresh one."""
    seed = integrator.getRandomNumberSeed() if isinstance(integrator, LANGEVIN) else 0
    other = model.barostat.getRandomNumberSeed() if model.barostat else 0
    return int(seed % 2**32 + (other % 2**31 << 32)) if seed else None


def default_parameters(barostat: Any) -> dict[str, float]:
    if barostat is None:
        return {}
    parameters = {
        barostat.Pressure(): plain(barostat.getDefaultPressure()),
        barostat.Temperature(): plain(barostat.getDefaultTemperature()),
    }
    if isinstance(barostat, MEMBRANE):
        parameters[barostat.SurfaceTension()] = plain(barostat.getDefaultSurfaceTension())
    return parameters


def read_barostat(force: Any, parameters: dict[str, float]) -> MonteCarloBarostat | None:
    if force is None or force.getFrequency() == 0:
        return None
    membrane = isinstance(force, MEMBRANE)
    if membrane and parameters[force.SurfaceTension()] != 0:
        raise refusal(force, f"with a {force.SurfaceTension()} other than zero")
    return MonteCarloBarostat(parameters[force.Pressure()], force.getFrequency(), membrane)


def check_temperatures(force: Any, parameters: dict[str, float], integrator: Integrator) -> None:
    """Our barostat works at the thermostat's temperature."""
    name = force.Temperature()
    if integrator.temperature is None:
        raise refusal(force, "with VerletIntegrator, which has no temperature")
    if not math.isclose(parameters[name], integrator.temperature, rel_tol=1e-6):
        raise refusal(
            force,
            f"at {parameters[name]:g} K beside an integrator at {integrator.temperature:g} K: "
            f"call context.setParameter('{name}', {integrator.temperature:g}) too",
        )


def check_groups(name: str, groups: int | set[int], model: Model) -> None:
    mask = sum(1 << group for group in groups) if isinstance(groups, set) else int(groups)
    if model.groups & ~mask:
        raise UnsupportedError(f"{name} is not supported with only some of the force groups")


def check_tolerance(name: str, tolerance: float, model: Model) -> None:
    if tolerance < CONSTRAINT_TOLERANCE and len(model.system.constraint_pairs):
        raise UnsupportedError(
            f"{name}({tolerance:g}) is not supported: constraints are solved in float32, to "
            f"{CONSTRAINT_TOLERANCE:g}"
        )


def in_unit(value: Any, wanted: Any) -> Any:
    """Numbers from a Quantity, or from nested lists of them. Bare numbers are in that unit."""
    if unit.is_quantity(value):
        return value.value_in_unit(wanted)
    if isinstance(value, list | tuple):
        return [in_unit(item, wanted) for item in value]
    return np.asarray(value, np.float64)


def _check_barostat(force: Any) -> None:
    if not isinstance(force, BAROSTATS):
        raise refusal(force)
    if not force.getScaleMoleculesAsRigid():
        raise refusal(force, "with setScaleMoleculesAsRigid(False)")
    if isinstance(force, MEMBRANE):
        if force.getXYMode() != force.XYIsotropic:
            raise refusal(force, "with an XY mode other than XYIsotropic")
        if force.getZMode() != force.ZFree:
            raise refusal(force, "with a Z mode other than ZFree")
    read_barostat(force, default_parameters(force))
