"""A CustomIntegrator's variables: in the user's object, on the host and on the device."""

from collections.abc import Callable
from typing import Any
from xml.etree.ElementTree import Element, SubElement

import mlx.core as mx
import numpy as np
import openmm

from ....files.from_openmm import UnsupportedError
from ....forces.transfer import as_array, as_numpy
from ....model.arrays import Floats
from ....simulation import Simulation
from .. import binding
from ..scheme import Scheme, parameter_of
from .program import Program

_GETTERS = "getPerDofVariable", "getPerDofVariableByName"
_SETTERS = "setPerDofVariable", "setPerDofVariableByName"
_CHANGES = (
    *("addGlobalVariable", "addPerDofVariable", "addComputeGlobal", "addComputePerDof"),
    *("addComputeSum", "addConstrainPositions", "addConstrainVelocities", "addUpdateContextState"),
    *("beginIfBlock", "beginWhileBlock", "endBlock"),
)
METHODS = (*_GETTERS, *_SETTERS, *_CHANGES)


class Variables:
    """The user's object always has the globals. Per-DOF values are fetched only when asked for.

    Attributes:
        on_host: The per-DOF variables that the host follows, (atoms, 3) each.
        dropped: Those whose last values were never computed.
        version: Goes up when one in `on_host` changes.
    """

    def __init__(self, scheme: Scheme, program: Program) -> None:
        self._scheme, self._program, self._integrator = scheme, program, scheme.integrator
        self._shape = scheme.host.system.atoms, 3
        self.on_host: dict[str, Floats] = {}
        self.dropped: set[str] = set()
        self.version = 0
        self._sent: dict[str, float] = {}  # the scalars that the device has
        for index, name in enumerate(program.per_dof):
            with binding.undiverted(self._integrator):
                given = np.array(self._integrator.getPerDofVariable(index))
            self.set_per_dof(name, given.repeat(self._shape[0], 0) if len(given) == 1 else given)
        for name in program.on_device.difference(program.per_dof):
            scheme.arrays[scheme.prefix + name] = as_array(0.0)

    def scalars(self, simulation: Simulation) -> dict[str, float]:
        """The globals and the parameters, which the device's own are made to agree with."""
        scheme, program = self._scheme, self._program
        values = {n: self._integrator.getGlobalVariable(k) for k, n in enumerate(program.globals)}
        for name in program.scalars[len(program.globals) :]:
            values[name] = parameter_of(scheme.host, simulation, name)
        for name in program.on_device.intersection(values):
            if self._sent.get(name) != values[name]:
                scheme.arrays[scheme.prefix + name] = as_array(values[name])
                self._sent[name] = values[name]
        return values

    def fetch(self, names: list[str]) -> None:
        """Those of these that are scalars, from the device, in one read."""
        scheme = self._scheme
        if names := [name for name in names if name in self._sent]:
            numbers = as_numpy(mx.stack([scheme.arrays[scheme.prefix + name] for name in names]))
            for name, number in zip(names, numbers.tolist(), strict=True):
                if np.float32(self._sent[name]) != number:
                    self.set_scalar(name, number)
                    self._sent[name] = number

    def set_scalar(self, name: str, value: float) -> None:
        if name in self._program.globals:
            self._integrator.setGlobalVariableByName(name, value)
        else:
            self._scheme.host.parameters[name] = value

    def per_dof(self, name: str) -> Floats:
        if name in self.on_host:
            return self.on_host[name]
        return as_numpy(self._scheme.arrays[self._scheme.prefix + name])

    def set_per_dof(self, name: str, values: Floats) -> None:
        if values.shape != self._shape:
            raise openmm.OpenMMException(
                f"the per-DOF variable '{name}' needs the shape {self._shape}, not {values.shape}"
            )
        self._scheme.arrays[self._scheme.prefix + name] = as_array(values)
        self.dropped.discard(name)
        if name not in self._program.on_device:
            self.on_host[name], self.version = values, self.version + 1

    def answer(self, method: str) -> Callable[..., Any]:
        """What stands for one of `METHODS`."""

        def name_of(index: int | None, name: str | None) -> str:
            if method.endswith("ByName"):
                name = name or str(index)
            else:
                name = str(self._integrator.getPerDofVariableName(index))
            if name not in self._program.per_dof:
                raise openmm.OpenMMException(f"Illegal per-DOF variable name: {name}")
            return name

        def get(index: Any = None, name: str | None = None) -> list[Any]:
            if (name := name_of(index, name)) in self.dropped:
                raise UnsupportedError(
                    f"reading the per-DOF variable '{name}' is not supported: it holds positions "
                    "before their constraints, which the fused step never computes"
                )
            return [openmm.Vec3(*row) for row in self.per_dof(name).tolist()]

        def set_to(index: Any = None, values: Any = None, name: str | None = None) -> None:
            name = name_of(index, name)
            if isinstance(values, np.ndarray):
                self.set_per_dof(name, values.astype(np.float64))
                return
            with binding.undiverted(self._integrator):  # OpenMM takes off any units
                self._integrator.setPerDofVariableByName(name, values)
                self.set_per_dof(name, np.array(self._integrator.getPerDofVariableByName(name)))

        def refuse(*_: Any, **__: Any) -> None:
            raise openmm.OpenMMException(
                "The integrator cannot be modified after it is bound to a context"
            )

        return get if method in _GETTERS else set_to if method in _SETTERS else refuse

    def release(self) -> None:
        """Write the per-DOF values into the user's object."""
        with binding.undiverted(self._integrator):
            for name in self._program.per_dof:
                self._integrator.setPerDofVariableByName(name, self.per_dof(name))

    def write(self, element: Element) -> None:
        element.set("version", "1")
        get = self._integrator.getGlobalVariableByName
        SubElement(element, "GlobalVariables", {n: repr(get(n)) for n in self._program.globals})
        per_dof = SubElement(element, "PerDofVariables")
        for name in self._program.per_dof:
            rows = SubElement(per_dof, name)
            for x, y, z in self.per_dof(name).tolist():
                SubElement(rows, "Value", x=repr(x), y=repr(y), z=repr(z))

    def read(self, element: Element) -> None:
        """As in OpenMM, the variables that the element names are set."""
        scalars = {k: float(v) for e in element.iterfind("GlobalVariables") for k, v in e.items()}
        per_dof = {
            rows.tag: np.array([[float(row.attrib[axis]) for axis in "xyz"] for row in rows])
            for rows in element.iterfind("PerDofVariables/*")
        }
        unknown = (scalars.keys() - self._program.globals) | (
            per_dof.keys() - self._program.per_dof
        )
        if unknown:
            raise openmm.OpenMMException(f"the integrator has no variables {sorted(unknown)}")
        for name, values in per_dof.items():
            self.set_per_dof(name, values)
        for name, value in scalars.items():
            self.set_scalar(name, value)
