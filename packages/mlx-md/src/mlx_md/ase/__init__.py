"""mlx-md within the Atomic Simulation Environment. `mlx_md.from_ase` goes the other way."""

from ..forces.ase_calculator import CalculatorForce
from .calculator import Calculator
from .structures import XYZReporter, to_ase

__all__ = ["Calculator", "CalculatorForce", "XYZReporter", "to_ase"]
