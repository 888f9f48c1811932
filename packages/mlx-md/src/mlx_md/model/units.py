"""Our units are nm, ps, amu, e, kJ/mol, K and bar.

Numbers that carry a unit are converted or refused, and never stripped of it.
"""

import sys
from typing import Any

COULOMB = 138.93545764438198  # 1 / (4 pi epsilon_0), in kJ/mol nm / e^2
BOLTZMANN = 0.00831446261815324  # in kJ/mol / K
BAR = 0.0602214076  # one bar, in kJ/mol/nm^3
ANGSTROM = 0.1  # in nm
EV = 96.48533212331001  # in kJ/mol
ASE_VELOCITY = EV**0.5  # ASE's unit, the root of eV / amu, in nm/ps

# Each of our units, from the module `openmm.unit`.
_IN_OPENMM: dict[str, Any] = {
    "nm": lambda u: u.nanometer,
    "1/nm": lambda u: u.nanometer**-1,
    "ps": lambda u: u.picosecond,
    "1/ps": lambda u: u.picosecond**-1,
    "nm/ps": lambda u: u.nanometer / u.picosecond,
    "amu": lambda u: u.dalton,
    "K": lambda u: u.kelvin,
    "bar": lambda u: u.bar,
    "bar nm": lambda u: u.bar * u.nanometer,
    "degrees": lambda u: u.degree,
    "rad": lambda u: u.radian,
    "kJ/mol/rad^2": lambda u: u.kilojoule_per_mole / u.radian**2,
    "kJ/mol/nm": lambda u: u.kilojoule_per_mole / u.nanometer,
    "kJ/mol/nm^2": lambda u: u.kilojoule_per_mole / u.nanometer**2,
}


def thermal_energy(temperature: Any) -> Any:
    """kT in kJ/mol, for a number or an array in K."""
    return BOLTZMANN * temperature


def temperature_of(kinetic_energy: float, degrees_of_freedom: int) -> float:
    """The kinetic temperature in K, for a kinetic energy in kJ/mol."""
    return 2 * kinetic_energy / (BOLTZMANN * max(degrees_of_freedom, 1))


def in_units(value: Any, unit: str) -> Any:
    """The plain numbers of `value` in `unit`, such as "nm".

    An OpenMM quantity is converted, also inside lists, and plain numbers are returned as they are.
    Raises ValueError for a quantity of another dimension, or from another library.
    """
    openmm_unit = sys.modules.get("openmm.unit")  # whoever has a quantity has imported it
    if openmm_unit and openmm_unit.is_quantity(value):
        wanted = _IN_OPENMM[unit](openmm_unit)
        if not value.unit.is_compatible(wanted):
            raise ValueError(f"expected a value in {unit}, not in {value.unit}")
        return value.value_in_unit(wanted)
    if isinstance(value, list | tuple):
        return [in_units(item, unit) for item in value] if has_unit(value) else value
    if has_unit(value):
        raise ValueError(
            f"cannot convert the unit of a {type(value).__module__}.{type(value).__name__}: "
            f"give plain numbers in {unit}, or an OpenMM quantity"
        )
    return value


def has_unit(value: Any) -> bool:
    """Whether `value`, or anything in its lists, is a quantity of OpenMM, Pint, Astropy or unyt."""
    if isinstance(value, list | tuple):
        return any(has_unit(item) for item in value if not isinstance(item, float | int))
    return hasattr(value, "unit") or hasattr(value, "units")
