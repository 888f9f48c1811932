"""OpenMM's scripts, run by mlx-md. docs/openmm.md says what works, differs and is refused."""

from .context import Context
from .patches import install, uninstall
from .simulation import Simulation

__all__ = ["Context", "Simulation", "install", "uninstall"]
