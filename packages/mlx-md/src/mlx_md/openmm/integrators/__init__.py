"""OpenMM's integrators and its Andersen thermostat, on the parts of docs/composing.md."""

from .driver import Driver, force_masks
from .scheme import Host, integration_mask

__all__ = ["Driver", "Host", "force_masks", "integration_mask"]
