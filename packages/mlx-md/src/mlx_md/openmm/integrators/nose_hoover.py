"""OpenMM's NoseHooverIntegrator: the middle scheme, with a chain of thermostats.

Zhang et al., J. Phys. Chem. A 123, 6056 (2019).
"""

import functools
from collections.abc import Callable
from typing import Any
from xml.etree.ElementTree import Element, SubElement

import mlx.core as mx
import numpy as np
import openmm
from openmm import unit

from ...dynamics.chain import Chain, chain_rows
from ...dynamics.integrators import Step, checked_temperature
from ...dynamics.parts import constrain_positions, constrain_velocities, drift
from ...dynamics.state import State
from ...engine.checks.chain import ROUTE
from ...files.from_openmm import UnsupportedError
from ...files.from_openmm.reading import plain
from ...forces.transfer import as_numpy
from ...model.arrays import Floats
from ...model.units import thermal_energy
from ...simulation import Simulation
from .scheme import Host, Scheme, Stretch
from .standard import Groups, kicked


class NoseHoover(Scheme):
    methods = ("computeHeatBathEnergy",)

    def __init__(self, integrator: Any, host: Host, prefix: str) -> None:
        super().__init__(integrator, host, prefix)
        if integrator.getNumThermostats() != 1 or integrator.hasSubsystemThermostats():
            raise UnsupportedError(
                "NoseHooverIntegrator is not supported with subsystem thermostats, or with none: "
                "give it one temperature for all atoms"
            )
        chain, system = integrator.getThermostat(), host.system
        self._beads, self._name = chain.getChainLength(), f"{prefix}chain"
        moving = system.masses > 0
        # As OpenMM counts them, whether or not the forces conserve momentum.
        self._freedom = 3 * int(moving.sum()) - int(moving[system.constraint_pairs].all(1).sum())
        self._freedom -= 3 * system.remove_center_of_mass_motion
        chain.setNumDegreesOfFreedom(self._freedom)
        parts = chain.getNumMultiTimeSteps()
        fractions = [weight / parts for weight in chain.getYoshidaSuzukiWeights() * parts]
        self._propagator = Chain(self._freedom, fractions, ROUTE.use_kernels())
        self._set_chain(np.zeros((2, self._beads)))
        self._step = functools.cache(self._new_step)

    def stretch(self, simulation: Simulation, most: int) -> Stretch:
        """The settings' friction is the collision frequency."""
        temperature, frequency = self._settings
        if not (checked_temperature(temperature) > 0 and frequency > 0):
            raise ValueError("a Nose-Hoover chain needs a temperature and a frequency above zero")
        return Stretch(self._step(self.groups), most, temperature, frequency)

    def answer(self, method: str, original: Callable[..., Any]) -> Callable[..., Any]:
        return self._bath_energy

    def write(self, element: Element) -> None:
        element.set("version", "1")
        chain = SubElement(element, "Chain")
        for position, velocity in self._chain().T.tolist():
            SubElement(chain, "Bead", position=repr(position), velocity=repr(velocity))

    def read(self, element: Element) -> None:
        beads = element.findall("Chain/Bead")
        if len(beads) not in (0, self._beads):
            raise openmm.OpenMMException("this state was saved with another Nose-Hoover chain")
        if beads:
            names = "position", "velocity"
            self._set_chain(np.array([[float(bead.attrib[n]) for bead in beads] for n in names]))

    @property
    def _settings(self) -> tuple[float, float]:
        return plain(self.integrator.getTemperature()), plain(
            self.integrator.getCollisionFrequency()
        )

    def _chain(self) -> Floats:
        """(2, beads): the positions and the velocities."""
        rows = as_numpy(self.arrays[self._name])[: self._beads]
        return np.array([rows[:, 0] + rows[:, 1], rows[:, 2]])

    def _set_chain(self, chain: Floats) -> None:
        self.arrays[self._name] = chain_rows(*chain)

    def _bath_energy(self) -> Any:
        (positions, velocities), (temperature, frequency) = self._chain(), self._settings
        shares = thermal_energy(temperature) * (positions + np.square(velocities / frequency) / 2)
        return float(shares.sum() + (self._freedom - 1) * shares[0]) * unit.kilojoule_per_mole

    def _new_step(self, groups: Groups) -> Step:
        def step(state: State) -> State:
            """Half a drift, the scaling and another half are one drift at the mean velocity."""
            state = constrain_velocities(kicked(state, groups))
            settings, clock = state.lazy.record.settings, state.lazy.snapshot.clock
            chain, growth = self._propagator.propagated(
                state.variables[self._name], state.kinetic_energy(), settings, clock
            )
            half_change = mx.expm1(growth) / 2 * state.velocities
            state = constrain_positions(
                drift(state.with_velocities(state.velocities + half_change))
            )
            state = state.with_velocities(state.velocities + half_change)
            return state.with_variables(**{self._name: chain})

        return step
