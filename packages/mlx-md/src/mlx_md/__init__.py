"""Molecular dynamics on MLX from AMBER, CHARMM, GROMACS and OpenMM files."""

from . import _interrupt

# The command imports only what its subcommand needs, so that `mlx-md --help` need not wait for MLX.
if not _interrupt.IS_COMMAND:
    # These come first: they check the libraries, and explain a missing back end.
    from . import _siblings, _simt  # noqa: F401
    from .dynamics.annealing import TemperatureSchedule
    from .dynamics.integrators import Integrator, Langevin, VelocityRescale, Verlet
    from .dynamics.minimizer import Minimization
    from .dynamics.moves.barostat import MonteCarloBarostat
    from .dynamics.moves.interface import Move
    from .dynamics.parts import (
        choose,
        constrain_positions,
        constrain_velocities,
        drift,
        kick,
        rescale_velocities,
        scale_box,
        thermalize,
    )
    from .dynamics.state import State
    from .ensemble import Ensemble
    from .errors import SimulationError
    from .expressions import ExpressionError, TabulatedFunction
    from .files import Preparation, read_input
    from .files.from_ase import from_ase
    from .files.from_openmm import UnsupportedError, from_openmm
    from .files.solvent import ImplicitSolvent
    from .forces.custom import CustomForce
    from .forces.expression.centroids import CustomCentroidBondForce
    from .forces.expression.collective import CustomCVForce
    from .forces.expression.hbonds import CustomHbondForce
    from .forces.expression.listed import (
        CustomAngleForce,
        CustomBondForce,
        CustomCompoundBondForce,
        CustomExternalForce,
        CustomTorsionForce,
    )
    from .forces.expression.rmsd import RGForce, RMSDForce
    from .forces.implicit.description import CustomGBForce
    from .forces.interface import Configuration, Contribution, Force, Setup, Term, Wanted
    from .forces.libraries import ConstraintSolver, Libraries, LongRange, NeighborSearch
    from .forces.pairs.description import CustomNonbondedForce
    from .jobs.mdp_stage import Stage
    from .reporting.progress import ProgressReporter
    from .reporting.reporters import CheckpointReporter, LogReporter, TrajectoryReporter
    from .sampling.biases import Metadynamics, Umbrella
    from .sampling.boresch import Boresch
    from .sampling.decoupling import Decoupling
    from .sampling.sampler import Sampler
    from .simulation import Reporter, Simulation
    from .system import System
    from .system.hydrogen_mass import repartition_hydrogen_mass
    from .system.restraints import DihedralRestraints, DistanceRestraints, Restraints

__all__ = [
    "Boresch",
    "CheckpointReporter",
    "Configuration",
    "ConstraintSolver",
    "Contribution",
    "CustomAngleForce",
    "CustomBondForce",
    "CustomCVForce",
    "CustomCentroidBondForce",
    "CustomCompoundBondForce",
    "CustomExternalForce",
    "CustomForce",
    "CustomGBForce",
    "CustomHbondForce",
    "CustomNonbondedForce",
    "CustomTorsionForce",
    "Decoupling",
    "DihedralRestraints",
    "DistanceRestraints",
    "Ensemble",
    "ExpressionError",
    "Force",
    "ImplicitSolvent",
    "Integrator",
    "Langevin",
    "Libraries",
    "LogReporter",
    "LongRange",
    "Metadynamics",
    "Minimization",
    "MonteCarloBarostat",
    "Move",
    "NeighborSearch",
    "Preparation",
    "ProgressReporter",
    "RGForce",
    "RMSDForce",
    "Reporter",
    "Restraints",
    "Sampler",
    "Setup",
    "Simulation",
    "SimulationError",
    "Stage",
    "State",
    "System",
    "TabulatedFunction",
    "TemperatureSchedule",
    "Term",
    "TrajectoryReporter",
    "Umbrella",
    "UnsupportedError",
    "VelocityRescale",
    "Verlet",
    "Wanted",
    "choose",
    "constrain_positions",
    "constrain_velocities",
    "drift",
    "from_ase",
    "from_openmm",
    "kick",
    "read_input",
    "repartition_hydrogen_mass",
    "rescale_velocities",
    "scale_box",
    "thermalize",
]
