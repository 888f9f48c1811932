"""Expressions over pairs of atoms, stated to OpenMM."""

import math
from typing import Any

import numpy as np
import openmm

from ...forces.implicit.description import OVER, CustomGBForce
from ...forces.pairs.description import CustomNonbondedForce, OverPairs
from ...system import System
from ..from_openmm.implicit import COMPUTATIONS
from .expressions import stated_function


def custom_nonbonded(description: CustomNonbondedForce, system: System) -> list[Any]:
    force = _filled(openmm.CustomNonbondedForce(description.expression), description, system)
    for name, text in description.computed.items():
        force.addComputedValue(name, text)
    for first, second in description.scope_in(system).groups:
        force.addInteractionGroup(first.tolist(), second.tolist())
    if description.switch is not None:
        force.setUseSwitchingFunction(True)
        force.setSwitchingDistance(description.switch)
    force.setUseLongRangeCorrection(description.tail_correction)
    return [force]


def custom_gb(description: CustomGBForce, system: System) -> list[Any]:
    force = _filled(openmm.CustomGBForce(), description, system)
    kinds = {word: getattr(force, kind) for kind, word in zip(COMPUTATIONS, OVER, strict=True)}
    for name, text, over in description.computed:
        force.addComputedValue(name, text, kinds[over])
    for text, over in description.energies:
        force.addEnergyTerm(text, kinds[over])
    return [force]


def _filled(force: Any, description: OverPairs, system: System) -> Any:
    scope, values = description.scope_in(system), description.values_in(system)
    force.setName(description.name)
    for name in values:
        force.addPerParticleParameter(name)
    for row in np.column_stack([np.empty((system.atoms, 0)), *values.values()]).tolist():
        force.addParticle(row)
    for name, value in description.parameters.items():
        force.addGlobalParameter(name, value)
    for name, function in description.functions.items():
        force.addTabulatedFunction(name, stated_function(function))
    for pair in scope.exclusions.tolist():
        force.addExclusion(*pair)
    if scope.cutoff < math.inf:
        force.setNonbondedMethod(
            force.CutoffPeriodic if scope.periodic else force.CutoffNonPeriodic
        )
        force.setCutoffDistance(scope.cutoff)
    return force
