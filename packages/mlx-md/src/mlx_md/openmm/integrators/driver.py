"""Runs a simulation as the user's OpenMM integrator says."""

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import openmm

from ...dynamics.integrators import Integrator, Step, checked_temperature, leapfrog, not_negative
from ...dynamics.moves.center_of_mass import StopCenterOfMass
from ...files.from_openmm import UnsupportedError
from ...simulation import Simulation
from . import andersen, binding
from .custom import Custom, masks_of
from .nose_hoover import NoseHoover
from .scheme import Host, Scheme, Stretch, integration_mask
from .standard import Brownian, LangevinMiddle, Leapfrog
from .variable_step import VariableLangevin, VariableLeapfrog

ELEMENT = "IntegratorParameters"
SCHEMES: dict[type, type[Scheme]] = {
    openmm.LangevinMiddleIntegrator: LangevinMiddle,
    openmm.LangevinIntegrator: LangevinMiddle,  # OpenMM's older name for it
    openmm.VerletIntegrator: Leapfrog,
    openmm.BrownianIntegrator: Brownian,
    openmm.NoseHooverIntegrator: NoseHoover,
    openmm.VariableVerletIntegrator: VariableLeapfrog,
    openmm.VariableLangevinIntegrator: VariableLangevin,
    openmm.CustomIntegrator: Custom,
}


def force_masks(integrator: Any) -> set[int]:
    """The bit masks of OpenMM's force groups whose forces or energy a step takes by themselves."""
    members = _members(integrator)
    named = (masks_of(each) for each in members if isinstance(each, openmm.CustomIntegrator))
    return {integration_mask(member) for member in members}.union(*named)


class Driver:
    """Binds an integrator to a context, in the place of any earlier driver of that context.

    Args:
        integrator: The user's object.
        thermostats: The system's `AndersenThermostat`s, whose settings are context parameters.
        host: The context, which is held weakly.

    Attributes:
        stops_center_of_mass: Whether each step starts with that. As a move, it would keep a GPU
            from compiling several steps as one.

    Raises:
        UnsupportedError: With every cause, one to a line.
    """

    stops_center_of_mass = False

    def __init__(self, integrator: Any, thermostats: Sequence[Any], host: Host) -> None:
        members = _members(integrator)
        earlier = {binding.owner_of(each) for each in (integrator, *members)} - {None}
        if any(driver.host() not in (None, host) for driver in earlier):
            raise openmm.OpenMMException("This Integrator is already bound to a context")
        for driver in earlier:
            driver.release()
        self._integrator, self.host = integrator, weakref.ref(host)
        self._is_compound = isinstance(integrator, openmm.CompoundIntegrator)
        self._schemes: list[Scheme] = []
        self._asked: Scheme | None = None  # a member whose own `step` is being called
        self._last: tuple[Scheme, Stretch]  # that was run
        self._after_stop = functools.cache(_after_stop)
        causes = ["a second AndersenThermostat is not supported"] if thermostats[1:] else []
        for index, member in enumerate(members):
            try:
                self._schemes.append(_scheme(member)(member, weakref.proxy(host), f"_{index} "))
            except UnsupportedError as error:
                causes.append(str(error))
        if causes:
            raise UnsupportedError("\n".join(causes))
        self._andersen = andersen.Andersen(host.system) if thermostats else None
        seeded = [each for each in (*members, *thermostats) if hasattr(each, "getRandomNumberSeed")]
        seeds = [each.getRandomNumberSeed() % 2**32 for each in seeded]
        self.seed: int = functools.reduce(lambda a, b: (31 * a + b) % 2**32, seeds, 0)
        binding.bind(integrator, self, ("step",))
        for scheme in self._schemes:
            binding.bind(scheme.integrator, self, ("step", *scheme.methods))

    @property
    def updates_context(self) -> bool:
        """Whether barostats act. A CustomIntegrator must ask for that."""
        return self._current.updates_context

    def integrator(self) -> Integrator:
        """To make a simulation with. It has the variables, and `run` sets all else."""
        variables: dict[str, Any] = {k: v for s in self._schemes for k, v in s.arrays.items()}
        if self._andersen:
            variables[andersen.VARIABLE] = np.zeros(2)
        return Integrator(leapfrog, 0.001, temperature=0, variables=variables)

    def run(self, simulation: Simulation, steps: int) -> None:
        """Like OpenMM, this reads the integrator's settings anew at each call."""
        scheme, end = self._current, simulation.step + steps
        while (start := simulation.step) < end:
            stretch = scheme.stretch(simulation, end - start)
            self._prepare(simulation, scheme, stretch)
            self._last = scheme, stretch
            try:
                _run(simulation, stretch)
            finally:
                scheme.finish(simulation, simulation.step - start)

    def settings(self, simulation: Simulation) -> object:
        """While these are as after the last `run`, `go_on` does the same. None if it does not."""
        scheme = self._current
        if scheme is not self._last[0] or (own := scheme.settings(simulation)) is None:
            return None
        tolerance = self._integrator.getConstraintTolerance()
        return own, scheme.timestep, tolerance, integration_mask(scheme.integrator)

    def go_on(self, simulation: Simulation, steps: int) -> None:
        """As in the last `run`, whatever the script has set since."""
        scheme, stretch = self._last
        try:
            _run(simulation, stretch._replace(steps=steps))
        finally:
            scheme.keep_arrays(simulation)

    @property
    def has_plain_kinetic_energy(self) -> bool:
        return self._current.has_plain_kinetic_energy

    def kinetic_energy(self, simulation: Simulation) -> float:
        """As OpenMM reports it, in kJ/mol, with that of the centre of mass."""
        return self._current.kinetic_energy(simulation)

    def parameters_xml(self) -> str:
        """The element of a State that holds the integrator's variables, as OpenMM writes it."""
        root = Element(ELEMENT)
        if self._is_compound:
            root.set("currentIntegrator", str(self._integrator.getCurrentIntegrator()))
            root.set("version", "1")
        for scheme in self._schemes:
            scheme.write(SubElement(root, ELEMENT) if self._is_compound else root)
        return tostring(root, "unicode")

    def set_parameters_xml(self, element: Element) -> None:
        """Go on from such an element, which OpenMM may have written."""
        if self._is_compound and len(element) != len(self._schemes):
            raise openmm.OpenMMException("this state was saved with another integrator")
        for scheme, own in zip(
            self._schemes, element if self._is_compound else [element], strict=True
        ):
            scheme.read(own)
        if self._is_compound:
            self._integrator.setCurrentIntegrator(int(element.attrib["currentIntegrator"]))

    def release(self) -> None:
        """Write into the user's integrator whatever only the device has."""
        self._catch_up()
        for scheme in self._schemes:
            scheme.release()

    def answer(self, integrator: Any, method: str, original: Callable[..., Any]) -> Any:
        """What stands for this method of the integrator or of a member."""
        own = binding.address(integrator)
        scheme = next((s for s in self._schemes if binding.address(s.integrator) == own), None)
        if method == "step":
            host = self.host()
            return original if host is None else functools.partial(self._step, host, scheme)
        assert scheme is not None
        self._catch_up()
        return scheme.answer(method, original)

    @property
    def _current(self) -> Scheme:
        index = self._integrator.getCurrentIntegrator() if self._is_compound else 0
        return self._asked or self._schemes[index]

    def _catch_up(self) -> None:
        if (host := self.host()) is not None:
            host.catch_up()

    def _step(self, host: Host, scheme: Scheme | None, steps: int) -> None:
        self._asked = scheme
        try:
            host.advance(steps)
        finally:
            self._asked = None

    def _prepare(self, simulation: Simulation, scheme: Scheme, stretch: Stretch) -> None:
        engine, step, variables = simulation.engine, stretch.step, dict(scheme.arrays)
        timestep = scheme.timestep
        if not math.isfinite(timestep) or (timestep == 0 and scheme.moves_atoms):
            raise ValueError(f"the step size must be finite and above zero, not {timestep}")
        wanted = {
            "timestep": timestep,
            "temperature": checked_temperature(stretch.temperature),
            "friction": not_negative("friction", stretch.friction, "1/ps"),
        }
        if changed := {k: v for k, v in wanted.items() if getattr(engine.settings, k) != v}:
            engine.configure(**changed)
        if self._andersen and stretch.updates_context:
            step = self._andersen.before(step)
            variables[andersen.VARIABLE] = self._andersen.settings(scheme.host.parameters, timestep)
        if self.stops_center_of_mass and stretch.updates_context:
            step = self._after_stop(step)
        if variables:
            engine.replace(variables=engine.snapshot.variables | variables)
        engine.loop.stepper.switch_to(step)


def _after_stop(step: Step) -> Step:
    return lambda state: step(StopCenterOfMass().apply(state))


def _run(simulation: Simulation, stretch: Stretch) -> None:
    stepper = simulation.engine.loop.stepper
    if paused := () if stretch.updates_context else stepper.moves:
        stepper.moves = ()
    try:
        simulation.run(stretch.steps)
    finally:
        if paused:
            stepper.moves = paused


def _members(integrator: Any) -> list[Any]:
    if not isinstance(integrator, openmm.Integrator):
        raise ValueError(f"expected an openmm.Integrator, not {type(integrator).__name__}")
    if not isinstance(integrator, openmm.CompoundIntegrator):
        return [integrator]
    if not integrator.getNumIntegrators():
        raise openmm.OpenMMException("CompoundIntegrator must contain at least one Integrator")
    return [*map(integrator.getIntegrator, range(integrator.getNumIntegrators()))]


def _scheme(integrator: Any) -> type[Scheme]:
    if (kind := binding.class_of(integrator)) not in SCHEMES:
        known = ", ".join(each.__name__ for each in SCHEMES)
        raise UnsupportedError(f"{kind.__name__} is not supported: use one of {known}")
    return SCHEMES[kind]
