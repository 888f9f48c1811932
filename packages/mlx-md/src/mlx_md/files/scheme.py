"""The nonbonded scheme of a system that is read: from the options, its file and its force field."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from ..dispersion import is_on
from ..model.arrays import Floats
from ..model.modifiers import SWITCHES
from ..system import Nonbonded, System
from .charmm36 import is_charmm36
from .formats import Format
from .parameterised import ForceFieldOptions

CUTOFF = 0.9  # nm
CHARMM36_CUTOFF, CHARMM36_SWITCH = 1.2, 1.0
SWITCH_WIDTH = 0.2  # of a switch that is asked for without a distance
# GROMACS's defaults, for what a mesh that is given in its way leaves unsaid.
EWALD_RTOL, LJ_EWALD_RTOL, GRID_SPACING = 1e-5, 1e-3, 0.12
LEAST_GRID = 6  # points along a box vector, which the splines must fit into

_STATED = {Format.SYSTEM: "as the OpenMM System states", Format.PREPARED: "as it was prepared"}
_OF_COULOMB = ("electrostatics", "epsilon_r", "epsilon_rf", "coulomb_shift")
_OF_LENNARD_JONES = ("cutoff", "switch", "lj_modifier", "lj_cutoff", "lj_pme", "tail_correction")
_OF_MESHES = ("ewald_tolerance", "ewald_rtol", "lj_ewald_rtol", "grid_spacing", "grid")

Fields = dict[str, Any]


def with_scheme(
    system: System, box: Floats | None, options: ForceFieldOptions, kind: Format
) -> tuple[System, str]:
    """The system in `box` and with its nonbonded scheme, and the reason for that in a few words.

    An option wins over a file that states its scheme, as an OpenMM System does. A prepared system
    keeps its own, and refuses options that would change more than its meshes. In other formats,
    all that counts of the reader's scheme is whether it has a tail correction.
    """
    own = system.nonbonded
    given = any(getattr(options, name) is not None for name in _OF_LENNARD_JONES + _OF_COULOMB)
    tunes_mesh = any(getattr(options, name) is not None for name in _OF_MESHES)
    if own is None:
        if given or tunes_mesh:
            raise ValueError("it has no NonbondedForce, for the nonbonded options to apply to")
        return replace(system, box=box), _STATED[kind]
    if system.further_nonbonded and given:
        raise ValueError("it has several NonbondedForces, whose schemes no option can change")
    if box is None:
        if tunes_mesh:
            raise ValueError("without a periodic box, there is no PME to give a tolerance for")
        if kind in _STATED and system.box is not None:
            raise ValueError("its nonbonded scheme is periodic, and cannot do without its box")
        options = _for_open_space(options, own if kind in _STATED else None)
    if options.electrostatics == "coulomb":
        default: tuple[float, str, float | None, bool] = math.inf, "none", None, False
        reason = _STATED.get(kind, "the default without a box")
    elif kind in _STATED:
        default = own.cutoff, own.modifier.kind, own.switch, is_on(own.dispersion)
        reason = _STATED[kind]
    elif is_charmm36(system):
        # A cutoff that leaves no room for the switch is a plain one.
        room = (options.lj_cutoff or options.cutoff or CHARMM36_CUTOFF) > CHARMM36_SWITCH
        modifier = "force-switch" if room else "none"
        default = CHARMM36_CUTOFF, modifier, CHARMM36_SWITCH if room else None, False
        reason = "as CHARMM36 was fitted"
    else:
        default = CUTOFF, "none", None, is_on(own.dispersion)
        reason = "the default"
    fields = _lennard_jones(own, options, kind, *default) | _coulomb(options)
    # Without its tail correction at first, as one that was the user's own cannot follow.
    tail = fields.pop("dispersion")
    chosen = replace(own, **fields, dispersion=0.0)
    if not tail or _lennard_jones_of(chosen) != _lennard_jones_of(own) or not own.dispersion:
        chosen = replace(chosen, dispersion=tail)
    else:
        chosen = replace(chosen, dispersion=float(own.dispersion))
    if options.epsilon_rf and chosen.electrostatics != "reaction-field":
        raise ValueError("epsilon-rf applies only to the electrostatics reaction-field")
    if kind is Format.PREPARED:
        _check_unchanged(own, chosen)
        chosen, given = own, False
    if box is not None:
        chosen = replace(chosen, **_meshes(own, chosen, options, box))
    if given:
        reason = f"as given, and otherwise {reason}"
    return replace(system, box=box, nonbonded=chosen), reason


def describe(nonbonded: Nonbonded) -> dict[str, str]:
    """The scheme in words: its "cutoff", "Lennard-Jones", "tail correction" and "Coulomb"."""
    kind, start, cutoff = nonbonded.modifier
    lennard_jones = {
        "none": "no shift" if nonbonded.lj_pme else "plain cutoff",
        "shift": "potential shift",
        "switch": f"potential switch from {start:g} nm",
        "gromacs-force-switch": f"force switch from {start:g} nm (GROMACS's)",
        "charmm-force-switch": f"force switch from {start:g} nm (CHARMM's)",
    }[kind]
    coulomb = "Ewald sum" if nonbonded.electrostatics == "ewald" else "PME"
    coulomb += ", with a potential shift" * nonbonded.coulomb_shift
    if nonbonded.electrostatics == "reaction-field":
        coulomb = f"reaction field, epsilon-rf {nonbonded.epsilon_rf or math.inf:g}"
        coulomb += "" if nonbonded.rf_exclusions else ", not on excluded pairs"
    if not nonbonded.has_cutoff:
        lennard_jones, coulomb = "all pairs", "all pairs"
    if not nonbonded.direct_space:
        coulomb += ", reciprocal space only"
    shorter = f", and {cutoff:g} nm for Lennard-Jones" if cutoff < nonbonded.cutoff else ""
    return {
        "cutoff": f"{nonbonded.cutoff:g} nm{shorter}" if nonbonded.has_cutoff else "none",
        "Lennard-Jones": f"LJ-PME, {lennard_jones}" if nonbonded.lj_pme else lennard_jones,
        "tail correction": "on" if nonbonded.dispersion else "off",
        "Coulomb": coulomb + f", epsilon-r {nonbonded.epsilon_r:g}" * (nonbonded.epsilon_r != 1),
    }


def same_scheme(first: System, second: System) -> bool:
    """Whether their nonbonded terms differ at most in their charges, parameters and exclusions."""
    a, b = first.nonbonded, second.nonbonded
    if a is None or b is None or (first.box is None) != (second.box is None):
        return a is b
    of_atoms = "charges", "lennard_jones", "exclusions", "offsets", "offset_pairs", "decoupled"
    return all(value == vars(b)[name] for name, value in vars(a).items() if name not in of_atoms)


def _for_open_space(options: ForceFieldOptions, stated: Nonbonded | None) -> ForceFieldOptions:
    """With the defaults of a system that has no box, unless its file has `stated` others."""
    has_cutoff = options.cutoff or (stated and stated.has_cutoff)
    electrostatics = options.electrostatics or ("reaction-field" if has_cutoff else "coulomb")
    if electrostatics == "coulomb" and options.cutoff:
        raise ValueError("the electrostatics coulomb has no cutoff; with one, use reaction-field")
    if electrostatics == "coulomb" and (
        options.switch or options.lj_modifier not in (None, "none")
    ):
        raise ValueError("a Lennard-Jones modifier or switch needs a cutoff; give one")
    tail = options.tail_correction or False
    return replace(options, electrostatics=electrostatics, tail_correction=tail)


def _lennard_jones(
    own: Nonbonded,
    options: ForceFieldOptions,
    kind: Format,
    cutoff: float,
    modifier: str,
    switch: float | None,
    tail: bool,
) -> Fields:
    """The options, and for those that are not given the last four arguments."""
    stated = kind in _STATED
    cutoff = options.cutoff or cutoff
    lj_cutoff = options.lj_cutoff or (None if options.cutoff or not stated else own.lj_cutoff)
    lj_pme = stated and own.lj_pme and options.lj_modifier is None
    if options.lj_modifier == "pme" or options.lj_pme is not None:
        lj_pme = options.lj_modifier == "pme" or bool(options.lj_pme)
        modifier = "shift" if lj_pme else modifier
    if options.lj_modifier not in (None, "pme"):
        modifier = options.lj_modifier
    elif options.switch is not None and not (stated and modifier in SWITCHES):
        modifier = "switch"
    if modifier == "force-switch":
        as_gromacs = kind is Format.TOP or own.lj_modifier == "gromacs-force-switch"
        as_gromacs |= stated and own.tail_formula == "gromacs"
        modifier = "gromacs-force-switch" if as_gromacs else "charmm-force-switch"
    if options.switch is not None or modifier not in SWITCHES:
        switch = options.switch
    elif switch is None:
        switch = round(max((lj_cutoff or cutoff) - SWITCH_WIDTH, (lj_cutoff or cutoff) / 2), 9)
    if switch is not None and lj_pme:
        raise ValueError("LJ-PME takes no switch")
    if switch is not None and modifier not in SWITCHES:
        raise ValueError(f"the Lennard-Jones modifier {modifier} takes no switching distance")
    if switch is not None and switch >= (lj_cutoff or cutoff):
        raise ValueError(f"switching must start below the cutoff of {lj_cutoff or cutoff} nm")
    if options.tail_correction is not None:
        tail = options.tail_correction
    elif lj_pme and not (stated and own.lj_pme):
        tail = False
    return {
        "cutoff": cutoff,
        "lj_cutoff": None if lj_cutoff == cutoff else lj_cutoff,
        "lj_modifier": None if modifier in ("none", "switch") else modifier,
        "switch": switch,
        "lj_pme": lj_pme,
        "dispersion": tail,
        "tail_formula": "gromacs" if kind is Format.TOP else own.tail_formula,
    }


def _coulomb(options: ForceFieldOptions) -> Fields:
    fields = {name: value for name in _OF_COULOMB if (value := getattr(options, name)) is not None}
    return fields | ({"epsilon_rf": None} if options.epsilon_rf == 0 else {})


def _lennard_jones_of(nonbonded: Nonbonded) -> tuple[Any, ...]:
    """All of the scheme that the tail correction depends on."""
    return nonbonded.modifier, nonbonded.lj_pme, nonbonded.tail_formula


def _check_unchanged(own: Nonbonded, chosen: Nonbonded) -> None:
    before, after = describe(own), describe(chosen)
    for name, text in before.items():
        if after[name] != text:
            what = {"Lennard-Jones": "Lennard-Jones modifier or switch"}.get(name, name)
            what = "electrostatics" if name == "Coulomb" else what
            raise ValueError(f"the {what} of a prepared system is fixed ({text}); prepare it again")


def _meshes(own: Nonbonded, chosen: Nonbonded, options: ForceFieldOptions, box: Floats) -> Fields:
    if options.ewald_tolerance is not None:
        unset = dict.fromkeys(("alpha", "grid", "lj_alpha", "lj_grid"))
        return {"ewald_tolerance": options.ewald_tolerance, **unset}
    if not (options.ewald_rtol or options.lj_ewald_rtol or options.grid_spacing or options.grid):
        if chosen.cutoff != own.cutoff and (own.alpha or own.lj_alpha):
            raise ValueError("its PME mesh is for its own cutoff; give an Ewald tolerance too")
        return {}
    least = np.linalg.norm(box, axis=1) / (options.grid_spacing or GRID_SPACING) - 1e-6
    # A size with a large prime factor would leave the convolution to a slower FFT.
    by_spacing = [
        scipy.fft.next_fast_len(max(math.ceil(size), LEAST_GRID), real=True) for size in least
    ]
    grid = tuple(int(n or m) for n, m in zip(options.grid or (0, 0, 0), by_spacing, strict=True))
    fields: Fields = {}
    if chosen.electrostatics == "pme":
        alpha = _where_left(math.erfc, options.ewald_rtol or EWALD_RTOL) / chosen.cutoff
        fields |= {"alpha": alpha, "grid": grid}
    if chosen.lj_pme:
        x = _where_left(_direct_dispersion, options.lj_ewald_rtol or LJ_EWALD_RTOL)
        fields |= {"lj_alpha": x / chosen.modifier.cutoff, "lj_grid": grid}
    return fields


def _direct_dispersion(x: float) -> float:
    """The share of r^-6 that LJ-PME leaves in direct space, at x = alpha r."""
    return math.exp(-x * x) * (1 + x**2 + x**4 / 2)


def _where_left(share: Callable[[float], float], left: float) -> float:
    """The product of alpha and the distance at which direct space has this share of the energy."""
    return float(scipy.optimize.brentq(lambda x: share(x) - left, 0, 30))
