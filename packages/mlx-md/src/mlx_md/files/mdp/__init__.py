"""GROMACS's mdp files, as far as they bear on the system. jobs/mdp_settings.py has the dynamics."""

from .parser import Mdp

__all__ = ["Mdp"]
