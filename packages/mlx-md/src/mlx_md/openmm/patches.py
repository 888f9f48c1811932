"""Sends OpenMM's calls to us.

Its classes are changed in place, so a script may have imported them under any names.
Methods that are given a context go to us from the import of this package, if the context is ours.
"""

import functools
import inspect
from collections.abc import Callable
from multiprocessing import spawn
from typing import Any

import openmm
from openmm import app

from . import force_methods
from .context import Context
from .minimizer import minimize
from .platforms import LISTED, Platform, find_platform
from .python_force import FUNCTIONS, Remembered
from .simulation import simulate

_FORCE_METHODS = (
    force_methods.updateParametersInContext,
    force_methods.getCollectiveVariableValues,
    force_methods.getInnerContext,
    force_methods.getPMEParametersInContext,
    force_methods.getLJPMEParametersInContext,
    force_methods.computeCurrentPressure,
    force_methods.computeStressTensor,
)
_OUR_LOOKUPS: dict[str, Callable[..., Any]] = {
    "getPlatform": find_platform,
    "getPlatformByName": lambda name: find_platform(name),
    "getNumPlatforms": lambda: len(LISTED),
    "findPlatform": lambda kernelNames: Platform(),
}
_THEIR_LOOKUPS = {name: getattr(openmm.Platform, name) for name in _OUR_LOOKUPS}
_PREPARATION = spawn.get_preparation_data


def install() -> None:
    """From now on, every `openmm.Context` and `app.Simulation` of this process runs on mlx-md.

    Every platform that is looked up stands for "MLX". OpenMM may have been imported already. The
    same holds in the processes that `multiprocessing` starts.
    """
    spawn.get_preparation_data = lambda name: _PREPARATION(name) | {"mlx-md": _Installer()}
    _choose(_OUR_LOOKUPS, Context)


def uninstall() -> None:
    """Give new contexts and the platforms back to OpenMM. A context that is ours stays so."""
    spawn.get_preparation_data = _PREPARATION
    _choose(_THEIR_LOOKUPS, openmm.Context)


class _Installer:
    """Calls `install` where it is unpickled, which a new process does before all else."""

    def __reduce__(self) -> tuple[Any, ...]:
        return install, ()


def _choose(lookups: dict[str, Callable[..., Any]], chosen: type) -> None:
    def new(kind: type, *_: Any, **__: Any) -> Any:
        if chosen is Context and not issubclass(kind, Context):
            kind = Context if kind is openmm.Context else type(kind.__name__, (kind, Context), {})
        return object.__new__(kind)

    openmm.Context.__new__ = staticmethod(new)
    for name, function in lookups.items():
        setattr(openmm.Platform, name, staticmethod(function))


def _divert(owner: type, name: str, ours: Callable[..., Any]) -> None:
    theirs = getattr(owner, name)

    @functools.wraps(theirs)
    def either(*arguments: Any, **keywords: Any) -> Any:
        given = (getattr(each, "context", each) for each in (*arguments, *keywords.values()))
        chosen = ours if any(isinstance(each, Context) for each in given) else theirs
        return chosen(*arguments, **keywords)

    is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
    setattr(owner, name, staticmethod(either) if is_static else either)


def _divert_all() -> None:
    _divert(openmm.LocalEnergyMinimizer, "minimize", minimize)
    _divert(app.Simulation, "_simulate", simulate)
    for kind in vars(openmm).values():
        if isinstance(kind, type) and issubclass(kind, openmm.Force):
            for method in (each for each in _FORCE_METHODS if each.__name__ in vars(kind)):
                _divert(kind, method.__name__, method)
    made = openmm.PythonForce.__init__

    @functools.wraps(made)
    def remembering(force: Any, function: Any, *arguments: Any) -> None:
        if isinstance(function, openmm.PythonForce):  # which is to be copied
            made(force, function, *arguments)
        else:
            made(force, remembered := Remembered(function), *arguments)
            FUNCTIONS[int(force.this)] = remembered

    openmm.PythonForce.__init__ = remembering


_divert_all()
