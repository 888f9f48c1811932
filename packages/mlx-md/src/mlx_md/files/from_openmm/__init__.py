"""Turn an OpenMM System into ours, exactly or not at all. Importing this does not import OpenMM."""

from .reading import UnsupportedError
from .system import from_openmm, translate

__all__ = ["UnsupportedError", "from_openmm", "translate"]
