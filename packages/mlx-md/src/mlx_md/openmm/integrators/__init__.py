"""OpenMM's integrators and its Andersen thermostat, on the parts of docs/composing.md."""

from .driver import Driver, force_masks
from .scheme import Host

__all__ = ["Driver", "Host", "force_masks"]
