"""The source of the pair kernel for a nonbonded scheme, and the parameters that it reads."""

import functools
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mlx_neighbor import PairKernel

from ...model.arrays import Floats
from ...model.modifiers import Modifier
from ...system import MixedLennardJones, Nonbonded
from .screening import dispersion_polynomials, horner, mesh_polynomials, mesh_share_of_dispersion

# The shell in which pairs are taken to be crossing the cutoff, as a share of the cutoff. A wider
# one has less noise; with this one, the bias is under 1% of the impulse in a Lennard-Jones liquid.
IMPULSE_SHELL = 0.04

PAIR, _WITHOUT_WELLS, _IMPULSE, _SLOPES = (
    (Path(__file__).parent / name).read_text()
    for name in ("nonbonded.h", "without_wells.h", "cutoff_impulse.h", "pair_slopes.h")
)
_SWITCH_NAMES = {
    "switch": "SWITCH",
    "gromacs-force-switch": "GROMACS_SWITCH",
    "charmm-force-switch": "CHARMM_SWITCH",
}


class Splitting(NamedTuple):
    """The splitting parameters of the two meshes in 1/nm. Each is zero if there is no such mesh."""

    alpha: float = 0.0
    lj_alpha: float = 0.0


def parameters_and_table(nonbonded: Nonbonded) -> tuple[Floats, Floats | None]:
    """(atoms, 2) each atom's `a` and `b`, and the flat `table`, as nonbonded.h reads them."""
    lj = nonbonded.lennard_jones
    if isinstance(lj, MixedLennardJones):
        return np.column_stack([lj.sigma / 2 * (lj.epsilon > 0), np.sqrt(48 * lj.epsilon)]), None
    on_mesh = np.sqrt(np.maximum(lj.c6.diagonal(), 0))
    c4 = 0 * lj.c6 if lj.c4 is None else lj.c4
    columns = [12 * lj.c12, 6 * lj.c6, 4 * c4, np.outer(on_mesh, on_mesh)]
    table = np.stack(columns[: _table_width(nonbonded)], axis=-1)
    return np.column_stack([lj.types * len(lj.c12), lj.types]), np.pad(table.ravel(), (0, 8))


def source_of(nonbonded: Nonbonded, splitting: Splitting) -> str:
    """The definitions that nonbonded.h needs. A scheme pays only for what it uses."""
    defines = {"TABLE": str(_table_width(nonbonded))}
    defines |= _of_coulomb(nonbonded, splitting.alpha)
    defines |= _of_lennard_jones(nonbonded, splitting.lj_alpha)
    return "".join(f"#define {name} {text}\n" for name, text in defines.items())


@functools.cache
def pair_kernel(definitions: str, impulse: bool, function: str = PAIR) -> PairKernel:
    """With `impulse`, its forces have that of the pairs which cross a cutoff."""
    if not impulse:
        return PairKernel(definitions + function + _WITHOUT_WELLS * (function == PAIR))
    shell = f"#define SHELL {_number(IMPULSE_SHELL)}\n"
    return PairKernel(definitions + shell + _as_potential(function) + _IMPULSE)


@functools.cache
def slope_kernel(definitions: str) -> PairKernel:
    """Of pair_slopes.h. It reads no table, so its Coulomb part serves any Lennard-Jones terms."""
    return PairKernel(f"{definitions}#undef TABLE\n#define TABLE 0\n{_as_potential(PAIR)}{_SLOPES}")


def _as_potential(function: str) -> str:
    return f"#define pair potential\n{function}#undef pair\n"


def _table_width(nonbonded: Nonbonded) -> int:
    lj = nonbonded.lennard_jones
    if isinstance(lj, MixedLennardJones):
        return 0
    return 4 if nonbonded.lj_pme or lj.c4 is not None else 2


def _of_coulomb(nonbonded: Nonbonded, alpha: float) -> dict[str, str]:
    cutoff = nonbonded.cutoff
    if not nonbonded.has_cutoff:
        return {}
    if nonbonded.electrostatics == "reaction-field":
        k, c = nonbonded.reaction_field
        force, energy = np.array([2 * k]), np.array([c - k * cutoff**2 / 2, -k])
    else:
        force, energy = mesh_polynomials(alpha, cutoff)
        if nonbonded.coulomb_shift:
            energy = np.r_[energy[0] + math.erfc(alpha * cutoff) / cutoff, energy[1:]]
    return {
        "PAIR_CUTOFF": _number(cutoff),
        "LONG_FORCE": horner(force),
        "LONG_ENERGY": horner(energy),
    }


def _of_lennard_jones(nonbonded: Nonbonded, lj_alpha: float) -> dict[str, str]:
    modifier = nonbonded.modifier
    kind, start, cutoff = modifier
    defines = {"LJ_CUTOFF": _number(cutoff)} if nonbonded.has_cutoff else {}
    if cutoff < nonbonded.cutoff:
        defines["TWO_CUTOFFS"] = ""
    if kind in _SWITCH_NAMES:
        defines[_SWITCH_NAMES[kind]] = _number(start)
    has_c4 = getattr(nonbonded.lennard_jones, "c4", None) is not None
    if kind not in ("none", "switch") or has_c4 or nonbonded.lj_pme:
        defines["BY_POWER"] = ""
        for n in (12, 6, 4) if has_c4 else (12, 6):
            defines[f"POWER_{n}"] = ", ".join(map(_number, _constants(modifier, n)))
    if nonbonded.lj_pme:
        force, energy = dispersion_polynomials(lj_alpha, cutoff)
        if kind == "shift":
            at_cutoff = mesh_share_of_dispersion(lj_alpha * cutoff) / cutoff**6
            energy = np.r_[energy[0] - at_cutoff, energy[1:]]
        defines |= {"LJ_MESH_FORCE": horner(force), "LJ_MESH_ENERGY": horner(energy)}
    return defines


def _constants(modifier: Modifier, n: int) -> tuple[float, float, float]:
    """The last three arguments of `power` in nonbonded.h."""
    p = q = 0.0
    if modifier.kind == "gromacs-force-switch":
        p, q = (factor / n for factor in modifier.added_force(n))
    elif modifier.kind == "charmm-force-switch":
        p, q = modifier.outer_factor(n), modifier.cutoff ** (-n / 2)
    return modifier.shift(n), p, q


def _number(value: float) -> str:
    return f"{value:.9e}f"
