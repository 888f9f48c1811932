"""An `openmm.State` that holds our arrays."""

import functools
from collections.abc import Mapping
from typing import Any
from xml.etree.ElementTree import Element, fromstring, tostring

import openmm
from openmm import unit

from ..model.arrays import Floats

# For each kind of per-atom vector: its flag and its unit.
KINDS = {
    "Positions": (openmm.State.Positions, unit.nanometer),
    "Velocities": (openmm.State.Velocities, unit.nanometer / unit.picosecond),
    "Forces": (openmm.State.Forces, unit.kilojoule_per_mole / unit.nanometer),
}
ITEMS = {"Positions": "Position", "Velocities": "Velocity", "Forces": "Force"}


class State(openmm.State):  # type: ignore[misc]
    """From Python, only XML can fill OpenMM's own State, and that is slow for many atoms.

    So the per-atom getters answer from arrays, and the others from a State without atoms. The
    full one is made only if OpenMM's C++ asks for it, as `XmlSerializer` and `setState` do.
    """

    def __init__(
        self,
        step: int,
        time: float,
        box: Floats,
        vectors: Mapping[str, Floats],
        energies: tuple[float, float] | None,
        parameters: Mapping[str, float] | None,
        derivatives: Mapping[str, float] | None = None,
        integrator: str = "",
    ) -> None:
        """`integrator` is the XML element of the integrator's parameters."""
        self._vectors, self._derivatives, self.integrator_xml = vectors, derivatives, integrator
        self._parameters = None if parameters is None else dict(parameters)
        edges = "".join(_elements(name, row[None]) for name, row in zip("ABC", box, strict=True))
        self._opening = (
            f'<State stepCount="{step}" time="{float(time)!r}" type="State" version="1">'
            f"<PeriodicBoxVectors>{edges}</PeriodicBoxVectors>"
        )
        if energies is not None:
            kinetic, potential = map(float, energies)
            self._opening += (
                f'<Energies KineticEnergy="{kinetic!r}" PotentialEnergy="{potential!r}"/>'
            )
        self._scalars = openmm.XmlSerializer.deserialize(f"{self._opening}</State>")

    @functools.cached_property
    def this(self) -> Any:
        """The attribute in which OpenMM's wrapper looks for the C++ object."""
        parts = [f"<{k}>{_elements(ITEMS[k], v)}</{k}>" for k, v in self._vectors.items()]
        if self._parameters is not None:
            values = {name: repr(float(value)) for name, value in self._parameters.items()}
            parts.append(tostring(Element("Parameters", values), "unicode"))
        text = f"{self._opening}{''.join(parts)}{self.integrator_xml}</State>"
        return openmm.XmlSerializer.deserialize(text).this

    def getPositions(self, asNumpy: bool = False) -> Any:
        return self._per_atom("Positions", asNumpy)

    def getVelocities(self, asNumpy: bool = False) -> Any:
        return self._per_atom("Velocities", asNumpy)

    def getForces(self, asNumpy: bool = False) -> Any:
        return self._per_atom("Forces", asNumpy)

    def getDataTypes(self) -> int:
        flags = [KINDS[kind][0] for kind in self._vectors]
        flags += [self.Parameters] * (self._parameters is not None)
        flags += [self.ParameterDerivatives] * (self._derivatives is not None)
        flags += [self.IntegratorParameters] * bool(self.integrator_xml)
        return int(self._scalars.getDataTypes() + sum(flags))

    def getStepCount(self) -> Any:
        return self._scalars.getStepCount()

    def getTime(self) -> Any:
        return self._scalars.getTime()

    def getPeriodicBoxVectors(self, asNumpy: bool = False) -> Any:
        return self._scalars.getPeriodicBoxVectors(asNumpy)

    def getPeriodicBoxVolume(self) -> Any:
        return self._scalars.getPeriodicBoxVolume()

    def getKineticEnergy(self) -> Any:
        return self._scalars.getKineticEnergy()

    def getPotentialEnergy(self) -> Any:
        return self._scalars.getPotentialEnergy()

    def getParameters(self) -> Any:
        if self._parameters is None:
            raise openmm.OpenMMException("this State was made without parameters")
        return openmm.mapstringdouble(self._parameters)

    def getEnergyParameterDerivatives(self) -> Any:
        if self._derivatives is None:
            raise openmm.OpenMMException("this State was made without parameter derivatives")
        return openmm.mapstringdouble(dict(self._derivatives))

    def __reduce__(self) -> tuple[Any, ...]:
        return openmm.State, (), self.__getstate__()

    def _per_atom(self, kind: str, as_numpy: bool) -> Any:
        if kind not in self._vectors:
            raise openmm.OpenMMException(f"this State was made without {kind.lower()}")
        values = self._vectors[kind]
        return unit.Quantity(
            values.copy() if as_numpy else [openmm.Vec3(*row) for row in values.tolist()],
            KINDS[kind][1],
        )


def integrator_element(state: Any) -> Element | None:
    """The integrator's parameters, if this state of ours or of OpenMM's has them."""
    if not state.getDataTypes() & openmm.State.IntegratorParameters:
        return None
    if isinstance(state, State):
        return fromstring(state.integrator_xml)
    return fromstring(openmm.XmlSerializer.serialize(state)).find("IntegratorParameters")


def _elements(tag: str, rows: Floats) -> str:
    return f'<{tag} x="%r" y="%r" z="%r"/>' * len(rows) % tuple(rows.ravel().tolist())
