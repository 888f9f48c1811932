"""A stage as a simulation of either engine. OpenMM's gets the names that ours has."""

from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np
import openmm
from openmm import unit

import mlx_md
from example_scripts import example
from mlx_md.selection import select

from .plan import SUBSTEPS, Stage

SOLUTE, FORCE_CONSTANT = "heavy and not water and not ion", 1000.0


class Start(NamedTuple):
    positions: np.ndarray
    velocities: np.ndarray | None
    box: np.ndarray | None


def berendsen(state: mlx_md.State) -> mlx_md.State:
    """Wrong on purpose: it has the right mean temperature, and fluctuations that are too small.

    Berendsen et al., J. Chem. Phys. 81, 3684 (1984), in the place of the stochastic rescaling.
    """
    state = mlx_md.drift(mlx_md.constrain_velocities(mlx_md.kick(state)), 0.5)
    state = mlx_md.constrain_velocities(state)
    velocities = state.velocities
    twice_kinetic = (state.masses * velocities * velocities).sum()
    shortfall = state.degrees_of_freedom * state.thermal_energy / twice_kinetic - 1
    factor = mx.sqrt(1 + state.friction * state.timestep * shortfall)
    return mlx_md.constrain_positions(mlx_md.drift(state.with_velocities(velocities * factor), 0.5))


def ours(system: mlx_md.System, stage: Stage, start: Start, seed: int) -> mlx_md.Simulation:
    timestep, temperature = stage.timestep, stage.heat_from or stage.temperature
    integrator = {
        "verlet": lambda: mlx_md.Verlet(timestep),
        "langevin": lambda: mlx_md.Langevin(timestep, temperature, stage.friction),
        "rescale": lambda: mlx_md.VelocityRescale(timestep, temperature, 1 / stage.friction),
        "berendsen": lambda: mlx_md.Integrator(berendsen, timestep, temperature, stage.friction),
        "chain": lambda: example("nose_hoover")(timestep, temperature),
        "hybrid": lambda: example("hybrid_monte_carlo")(
            timestep / SUBSTEPS, temperature, SUBSTEPS, stage.friction
        ),
    }[stage.integrator]()
    restraints = mlx_md.Restraints(SOLUTE, FORCE_CONSTANT) if stage.restrained else None
    simulation = mlx_md.Simulation(system, integrator, *start, seed=seed, restraints=restraints)
    if simulation.route != "kernels":
        raise RuntimeError("the plain-MLX route took over: run `mlx-md check`")
    if stage.cell_rescaling:
        rescaling = example("cell_rescaling", "CellRescaling")
        simulation.moves = [rescaling(stage.pressure, 1.0, every=stage.volume_moves_every)]
    elif stage.pressure is not None:
        simulation.barostat = mlx_md.MonteCarloBarostat(
            stage.pressure, stage.volume_moves_every, stage.semi_isotropic
        )
    if stage.minimize:
        simulation.minimize(max_iterations=stage.minimize)
        simulation.set_velocities_to_temperature(temperature)
    if stage.heat_from:
        simulation.ramp_temperature(stage.temperature, stage.steps)
    return simulation


class OpenMMSimulation:
    """On the fastest platform, in that `precision` on a GPU. `system` gives masses and names."""

    def __init__(
        self, xml: str, system: mlx_md.System, stage: Stage, start: Start, seed: int, precision: str
    ) -> None:
        source = openmm.XmlSerializer.deserialize(xml)
        if start.box is not None:
            source.setDefaultPeriodicBoxVectors(*start.box.tolist())
        for atom, mass in enumerate(system.masses.tolist()):
            source.setParticleMass(atom, mass)
        if stage.restrained:
            source.addForce(_restraints(select(system.topology, SOLUTE), start.positions))
        if stage.pressure is not None:
            source.addForce(_barostat(stage, seed + 1000))
        temperature = stage.heat_from or stage.temperature
        if stage.integrator == "verlet":
            integrator = openmm.VerletIntegrator(stage.timestep)
        else:
            integrator = openmm.LangevinMiddleIntegrator(
                temperature, stage.friction, stage.timestep
            )
            integrator.setRandomNumberSeed(seed)

        platforms = map(openmm.Platform.getPlatform, range(openmm.Platform.getNumPlatforms()))
        platform = max(platforms, key=lambda platform: platform.getSpeed())
        options = {"Precision": precision} if "Precision" in platform.getPropertyNames() else {}
        self.device = " ".join([openmm.__version__, platform.getName(), *options.values()])
        self._context = context = openmm.Context(source, integrator, platform, options)
        self._integrator, self._stage, self._step = integrator, stage, 0
        self._energies: Any = None

        context.setPositions(start.positions)
        context.applyConstraints(integrator.getConstraintTolerance())
        if stage.minimize:
            openmm.LocalEnergyMinimizer.minimize(context, maxIterations=stage.minimize)
        if start.velocities is None:
            context.setVelocitiesToTemperature(temperature, seed + 2000)
        else:
            context.setVelocities(start.velocities)

    def run(self, steps: int) -> None:
        stage = self._stage
        if stage.heat_from:
            rise = (stage.temperature - stage.heat_from) * (self._step + steps / 2) / stage.steps
            self._integrator.setTemperature(stage.heat_from + rise)
        self._integrator.step(steps)
        self._step, self._energies = self._step + steps, None

    @property
    def positions(self) -> np.ndarray:
        return _plain(self._context.getState(positions=True).getPositions(asNumpy=True))

    @property
    def velocities(self) -> np.ndarray:
        return _plain(self._context.getState(velocities=True).getVelocities(asNumpy=True))

    @property
    def box(self) -> np.ndarray | None:
        if not self._context.getSystem().usesPeriodicBoundaryConditions():
            return None
        return _plain(self._context.getState().getPeriodicBoxVectors(asNumpy=True))

    def potential_energy(self) -> float:
        return float(_plain(self._measured().getPotentialEnergy()))

    def kinetic_energy(self) -> float:
        return float(_plain(self._measured().getKineticEnergy()))

    def _measured(self) -> Any:
        if self._energies is None:
            self._energies = self._context.getState(energy=True)
        return self._energies


def _plain(quantity: Any) -> np.ndarray:
    return np.array(quantity.value_in_unit_system(unit.md_unit_system))


def _restraints(atoms: np.ndarray, positions: np.ndarray) -> openmm.Force:
    distance = "periodicdistance(x, y, z, x0, y0, z0)"
    force = openmm.CustomExternalForce(f"{FORCE_CONSTANT / 2} * {distance}^2")
    for name in "x0", "y0", "z0":
        force.addPerParticleParameter(name)
    for atom in atoms.tolist():
        force.addParticle(atom, positions[atom].tolist())
    return force


def _barostat(stage: Stage, seed: int) -> openmm.Force:
    if stage.semi_isotropic:
        kind = openmm.MonteCarloMembraneBarostat
        barostat = kind(stage.pressure, 0, stage.temperature, kind.XYIsotropic, kind.ZFree)
    else:
        barostat = openmm.MonteCarloBarostat(stage.pressure, stage.temperature)
    barostat.setFrequency(stage.volume_moves_every)
    barostat.setRandomNumberSeed(seed)
    return barostat


Simulation = mlx_md.Simulation | OpenMMSimulation
