"""What each kind of OpenMM integrator gives its driver, and what it may ask of the context."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol
from xml.etree.ElementTree import Element

import mlx.core as mx
import numpy as np

from ...dynamics.integrators import Step
from ...files.from_openmm.reading import plain
from ...model.arrays import Floats
from ...simulation import Simulation
from ...system import System
from ..quantities import mask_of, unrounded


class Host(Protocol):
    """The context that an integrator or a PythonForce serves."""

    @property
    def clock(self) -> tuple[int, float]:
        """The script's step, and its time in ps."""

    @clock.setter
    def clock(self, clock: tuple[int, float]) -> None: ...

    @property
    def system(self) -> System:
        """What is simulated."""

    @property
    def parameters(self) -> dict[str, float]:
        """All context parameters. For one that a force reads, the simulation's value holds."""

    def names(self, mask: int) -> tuple[str, ...]:
        """Our force groups, for a bit mask of OpenMM's. If it is empty, no force acts."""

    def differentiated(self, parameter: str) -> set[str]:
        """Our force groups that have asked for the energy's derivative by this parameter."""

    def simulation(self) -> Simulation:
        """With all that the script has set."""

    def advance(self, steps: int) -> None:
        """What the integrator's `step` does. It ends in `Driver.run`."""

    def catch_up(self) -> None:
        """Run any steps that `advance` has put off."""


class Stretch(NamedTuple):
    """Steps that all do the same."""

    step: Step  # equal for equal work, so that it is compiled once
    steps: int
    temperature: float = 0.0  # K
    friction: float = 0.0  # 1/ps
    updates_context: bool = True  # whether barostats, thermostats and CMMotionRemover act


class Scheme(ABC):
    """Follows one OpenMM integrator, whose settings it reads anew for each stretch.

    Args:
        integrator: The user's object.
        host: Its context.
        prefix: Of its variables' names, which keeps a CompoundIntegrator's members apart.
    """

    updates_context = True  # in any of its stretches
    moves_atoms = True
    has_plain_kinetic_energy = True  # whether that is the sum of m v^2 / 2
    methods: tuple[str, ...] = ()  # of the user's object, for which `answer` stands in

    def __init__(self, integrator: Any, host: Host, prefix: str) -> None:
        self.integrator, self.host, self.prefix = integrator, host, prefix
        self.arrays: dict[str, mx.array] = {}  # its variables, which each stretch starts with

    @property
    def groups(self) -> tuple[str, ...]:
        """Those whose forces it integrates."""
        return self.host.names(integration_mask(self.integrator))

    @property
    def timestep(self) -> float:
        """The engine's, in ps."""
        return float(plain(self.integrator.getStepSize()))

    @abstractmethod
    def stretch(self, simulation: Simulation, most: int) -> Stretch:
        """The next steps: at least one, and at most so many."""

    def settings(self, simulation: Simulation) -> object:
        """While these are equal, its last stretch may go on. None if it may not."""
        return self.stretch(simulation, 0)

    def finish(self, simulation: Simulation, done: int) -> None:
        """Called after each stretch, also one that has failed, with the number of steps kept."""
        self.keep_arrays(simulation)

    def keep_arrays(self, simulation: Simulation) -> None:
        self.arrays = {name: simulation.engine.snapshot.variables[name] for name in self.arrays}

    def kinetic_energy(self, simulation: Simulation) -> float:
        """As OpenMM reports it, in kJ/mol."""
        return kinetic_energy_of(simulation, simulation.velocities)

    def answer(self, method: str, original: Callable[..., Any]) -> Callable[..., Any]:
        """What stands for one of its `methods`."""
        return original

    def write(self, element: Element) -> None:  # noqa: B027
        """Fill the element that a State has for its integrator's parameters, as OpenMM does."""

    def read(self, element: Element) -> None:  # noqa: B027
        """Go on from such an element."""

    def release(self) -> None:  # noqa: B027
        """Write into the user's object whatever only the device has."""


def integration_mask(integrator: Any) -> int:
    return mask_of(integrator.getIntegrationForceGroups())


def kinetic_energy_of(simulation: Simulation, velocities: Floats) -> float:
    return float((simulation.system.masses @ np.square(velocities)).sum() / 2)


def parameter_of(host: Host, simulation: Simulation, name: str) -> float:
    """The present value of a context parameter."""
    value, on_device = host.parameters[name], simulation.parameters
    return unrounded(on_device[name], value) if name in on_device else float(value)
