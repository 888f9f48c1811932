"""OpenMM's `Simulation`, run by mlx-md. docs/openmm.md says what it honours and what it refuses."""

from .simulation import Simulation

__all__ = ["Simulation"]
