"""`updateParametersInContext`, which keeps the simulation wherever it can take the new values."""

from typing import Any

import numpy as np
import openmm

from ..files.from_openmm.nonbonded import UPDATE
from .loaded import Loaded
from .model import copy_of
from .nonbonded_changes import NonbondedChanges, same_values
from .runner import Runner
from .term_values import TermValues

_SETTINGS = """ForceGroup ReciprocalSpaceForceGroup EnergyFunction NonbondedMethod CutoffDistance
    UseSwitchingFunction SwitchingDistance UseDispersionCorrection UseLongRangeCorrection
    ReactionFieldDielectric SoluteDielectric SolventDielectric SurfaceAreaEnergy EwaldErrorTolerance
    PMEParameters LJPMEParameters IncludeDirectSpace ExceptionsUsePeriodicBoundaryConditions"""


def take_term_values(runner: Runner, index: int, changed: Any) -> bool:
    """The quick way, if no more than those need to change. Steps that wait may go on waiting."""
    if not TermValues.suits(own := runner.contents.forces[index]):
        return False
    if (values := runner.term_values.get(index)) is None or values.force is not own:
        values = runner.term_values[index] = TermValues(own)
    if np.array_equal(table := values.read(changed), values.table):
        return True
    names = runner.term_parameters(index)
    if not names or (columns := values.follow(changed, table, names)) is None:
        return False
    runner.apart.add(index)
    runner.replace_force(index, own, lambda loaded: loaded.take_columns(index, columns))
    return True


def update(runner: Runner, index: int, changed: Any) -> None:
    """From the script's own force. As in OpenMM, a CustomCVForce hands on only its tables."""
    old = runner.contents.forces[index]
    if isinstance(old, openmm.CustomCVForce):
        for k in range(old.getNumTabulatedFunctions()):
            table = old.getTabulatedFunction(k)
            parts = changed.getTabulatedFunction(k).getFunctionParameters()
            is_one = isinstance(table, openmm.Discrete1DFunction)
            table.setFunctionParameters(*[parts] if is_one else parts)
        runner.replace_force(index, old, lambda loaded: loaded.take_tables(index))
    elif isinstance(old, openmm.NonbondedForce):
        _update_nonbonded(runner, index, changed)
    else:
        replace(runner, index, _checked_copy(changed, old))


def replace(runner: Runner, index: int, force: Any) -> None:
    runner.apart.add(index)  # where its values can change, should it have to be made again
    runner.replace_force(index, force, lambda loaded: loaded.take_values(index))


def _update_nonbonded(runner: Runner, index: int, changed: Any) -> None:
    """The first update may be the only one, and so must not leave steps slower by offsets."""
    changes = runner.nonbonded_changes.get(index)
    first = changes.first if changes else runner.contents.forces[index]
    _check_counts(changed, first)
    if not changes and same_values(changed, first):
        return
    can_follow = not runner.contents.is_open_nonbonded(index)
    if changes and can_follow and (values := changes.follow(changed)) is not None:

        def take(loaded: Loaded) -> bool:
            parameters = loaded.simulation.parameters
            if has_all := all(name in parameters for name in values):
                parameters.update(values)
            return has_all

        runner.replace_force(index, changes.force, take)
    else:
        new = _checked_copy(changed, first)
        runner.nonbonded_changes[index] = NonbondedChanges(new, f"{UPDATE}{index}")
        runner.replace_force(index, new, lambda _: False)


def _check_counts(changed: Any, old: Any) -> None:
    for count in (name for name in dir(old) if name.startswith("getNum")):
        if getattr(changed, count)() != getattr(old, count)():
            raise openmm.OpenMMException(
                f"updateParametersInContext: {count}() has changed: call reinitialize"
            )


def _checked_copy(changed: Any, old: Any) -> Any:
    """With the settings and the global parameters of the old one, which an update leaves."""
    _check_counts(changed, old)
    new = copy_of(changed)
    for name in (name for name in _SETTINGS.split() if hasattr(old, f"set{name}")):
        value = getattr(old, f"get{name}")()
        getattr(new, f"set{name}")(*value if name.endswith("PMEParameters") else [value])
    if hasattr(old, "setUsesPeriodicBoundaryConditions"):
        new.setUsesPeriodicBoundaryConditions(old.usesPeriodicBoundaryConditions())
    if hasattr(old, "getNumGlobalParameters"):
        for k in range(old.getNumGlobalParameters()):
            new.setGlobalParameterName(k, old.getGlobalParameterName(k))
            new.setGlobalParameterDefaultValue(k, old.getGlobalParameterDefaultValue(k))
    return new
