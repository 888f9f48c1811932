"""Molecular dynamics on MLX from AMBER, CHARMM, GROMACS and OpenMM files."""

# These come first: they guard the slow imports, check the libraries and explain a missing back end.
from . import _interrupt, _siblings, _simt  # noqa: F401
from .barostat import MonteCarloBarostat
from .custom import CustomForce
from .engine.minimizer import Minimization
from .ensemble import Ensemble
from .errors import SimulationError
from .files import read_input
from .files.from_openmm import UnsupportedError, from_openmm
from .integrators import Integrator, Langevin, VelocityRescale, Verlet
from .parts import (
    constrain_positions,
    constrain_velocities,
    drift,
    kick,
    rescale_velocities,
    thermalize,
)
from .protocols import ConstraintSolver, Libraries, LongRange, NeighborSearch
from .restraints import Restraints
from .simulation import Reporter, Simulation
from .state import State
from .system import System
from .system.hydrogen_mass import repartition_hydrogen_mass

__all__ = [
    "ConstraintSolver",
    "CustomForce",
    "Ensemble",
    "Integrator",
    "Langevin",
    "Libraries",
    "LongRange",
    "Minimization",
    "MonteCarloBarostat",
    "NeighborSearch",
    "Reporter",
    "Restraints",
    "Simulation",
    "SimulationError",
    "State",
    "System",
    "UnsupportedError",
    "VelocityRescale",
    "Verlet",
    "constrain_positions",
    "constrain_velocities",
    "drift",
    "from_openmm",
    "kick",
    "read_input",
    "repartition_hydrogen_mass",
    "rescale_velocities",
    "thermalize",
]
