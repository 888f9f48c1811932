"""Compiles side by side the kernels that the first self-check would launch one after another."""

from ... import _simt
from ...dynamics.kinetic import _KERNEL as KINETIC_ENERGY
from ...dynamics.molecules import _DEFORM
from ...dynamics.moves.barostat import _DECIDE, _PROPOSE
from ...dynamics.noise import _GAUSSIAN, _UNIFORM
from ...forces.bonded.force import _kernel as bonded_kernel
from ...forces.virtual_sites.sites import PLACE, SPREAD
from ..status import _KERNEL as STATUS


def build_common_kernels() -> None:
    _simt.build_together(
        *(bonded_kernel((), False, 0), PLACE, SPREAD, STATUS, KINETIC_ENERGY),
        *(_GAUSSIAN, _UNIFORM, _PROPOSE, _DECIDE, _DEFORM),
    )
