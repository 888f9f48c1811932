"""Plain numbers from what a script passes to OpenMM."""

import operator
from typing import Any

import numpy as np
from openmm import unit

ALL_GROUPS = 2**32 - 1


def in_unit(value: Any, wanted: Any) -> Any:
    """Numbers from a Quantity, or from nested lists of them. Bare numbers are in that unit."""
    if unit.is_quantity(value):
        return value.value_in_unit(wanted)
    if isinstance(value, list | tuple):
        return [in_unit(item, wanted) for item in value]
    return np.asarray(value, np.float64)


def number(value: Any) -> float:
    """In OpenMM's units, among which are the bar and, for a surface tension, the bar nm."""
    if not unit.is_quantity(value):
        return float(value)
    for special in unit.bar, unit.bar * unit.nanometer:
        if value.unit.is_compatible(special):
            return float(value.value_in_unit(special))
    return float(value.value_in_unit_system(unit.md_unit_system))


def whole(count: Any) -> int:
    """OpenMM also takes a float that is whole, such as a time over a step size may be."""
    return operator.index(int(count) if isinstance(count, float) and count.is_integer() else count)


def unrounded(on_device: Any, on_host: float) -> float:
    """A parameter's value on the device, with the host's digits unless a step has changed it."""
    return float(on_host if on_device == np.float32(on_host) else on_device)


def mask_of(groups: int | set[int]) -> int:
    """A bit for each force group, from such a mask or from a set of groups."""
    bits = sum(1 << int(group) for group in groups) if isinstance(groups, set) else int(groups)
    return bits & ALL_GROUPS
