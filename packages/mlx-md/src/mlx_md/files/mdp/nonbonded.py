"""The nonbonded scheme that an mdp file states."""

import math
from dataclasses import replace
from typing import Any

import scipy

from ...model.modifiers import SWITCHES
from ..parameterised import ForceFieldOptions
from .parser import Mdp

_MESHES = ("pme", "ewald", "p3m-ad")
_MODIFIERS = {
    "potential-shift": "shift",
    "potential-shift-verlet": "shift",
    "none": "none",
    "exact-cutoff": "none",
    "force-switch": "gromacs-force-switch",
    "potential-switch": "switch",
}
_OLD_VDW_TYPES = {"shift": "gromacs-force-switch", "switch": "switch"}
_SHORTEST, _LONGEST = 0.01, 1000.0  # nm
_SPLINE_ORDER = 5
_LEAST_MESH_ERROR = 1e-6  # that float32 can show

Fields = dict[str, Any]


def nonbonded_options(mdp: Mdp, given: ForceFieldOptions) -> tuple[ForceFieldOptions, list[str]]:
    """`given`, with the file's values where it has none, and notes for the header."""
    notes: list[str] = []
    fields = _coulomb(mdp, given, notes) | _lennard_jones(mdp, given)
    if given.cutoff is None:
        fields["cutoff"] = mdp.number("rcoulomb", _SHORTEST, _LONGEST)
        fields["lj_cutoff"] = mdp.number("rvdw", _SHORTEST, _LONGEST)
        if fields["lj_cutoff"] > fields["cutoff"]:
            mdp.refuse("rvdw", f"it must not be longer than {mdp.stated('rcoulomb')}")
    lj_cutoff = given.cutoff or fields["lj_cutoff"]
    if fields.get("switch", 0) >= lj_cutoff:
        mdp.refuse("rvdw-switch", f"it must be below the cutoff of {lj_cutoff:g} nm")
    has_mesh = (
        fields["electrostatics"] == "pme" or fields.get("lj_pme") or given.lj_modifier == "pme"
    )
    if has_mesh and given.ewald_tolerance is None:
        fields |= _meshes(mdp, given.cutoff or fields["cutoff"], notes)
    return replace(given, **fields), notes


def _coulomb(mdp: Mdp, given: ForceFieldOptions, notes: list[str]) -> Fields:
    kind, modifier = mdp.choice("coulombtype"), mdp.choice("coulomb-modifier")
    fields: Fields = {"electrostatics": given.electrostatics}
    if given.electrostatics is None:
        if kind not in (*_MESHES, "cut-off", "reaction-field", "reaction-field-zero"):
            mdp.refuse("coulombtype", "mlx-md has PME, Reaction-Field and Cut-off")
        fields["electrostatics"] = "pme" if kind in _MESHES else "reaction-field"
    if modifier not in ("potential-shift", "potential-shift-verlet", "none"):
        mdp.refuse("coulomb-modifier", "it must be Potential-shift or None")
    if given.epsilon_r is None:
        fields["epsilon_r"] = mdp.number("epsilon-r", 1e-6)
    if fields["electrostatics"] == "pme":
        if kind in _MESHES[1:]:
            notes.append(f"{mdp.stated('coulombtype')}: the same Ewald sum, by PME")
        if mdp.choice("ewald-geometry") != "3d":
            mdp.refuse("ewald-geometry", "mlx-md has no correction for a slab")
        if mdp.number("epsilon-surface"):
            mdp.refuse("epsilon-surface", "mlx-md has no dipole correction")
        return fields | {"coulomb_shift": modifier != "none", "epsilon_rf": given.epsilon_rf or 0}
    if given.epsilon_rf is None:
        # GROMACS's plain cutoff is a reaction field with no contrast in permittivity.
        plain = kind == "cut-off" and given.electrostatics is None
        epsilon_rf = 0 if kind == "reaction-field-zero" else mdp.number("epsilon-rf", 0)
        fields["epsilon_rf"] = (given.epsilon_r or fields["epsilon_r"]) if plain else epsilon_rf
        if plain:
            notes.append(
                f"{mdp.stated('coulombtype')}: Coulomb terms end at the cutoff, with no PME"
            )
    return fields


def _lennard_jones(mdp: Mdp, given: ForceFieldOptions) -> Fields:
    kind, modifier = mdp.choice("vdwtype"), _MODIFIERS[mdp.choice("vdw-modifier")]
    fields: Fields = {}
    if given.lj_modifier is None:
        if kind == "user":
            mdp.refuse("vdwtype", "mlx-md has no tabulated interactions")
        if kind != "cut-off" and modifier in SWITCHES:
            mdp.refuse("vdw-modifier", f"it does not go with {mdp.stated('vdwtype')}")
    modifier = _OLD_VDW_TYPES.get(kind, modifier)
    chosen = given.lj_modifier or modifier
    if given.switch is not None and given.lj_modifier is None and modifier not in SWITCHES:
        chosen = "switch"
    fields["lj_modifier"] = "gromacs-force-switch" if chosen == "force-switch" else chosen
    if given.lj_modifier is None:
        fields["lj_pme"] = kind == "pme" and given.switch is None
    if given.switch is None and modifier in SWITCHES and fields["lj_modifier"] in SWITCHES:
        fields["switch"] = mdp.number("rvdw-switch", 0)
    if fields.get("lj_pme") and mdp.choice("lj-pme-comb-rule") != "geometric":
        mdp.refuse("lj-pme-comb-rule", "the mesh of mlx-md has the geometric rule alone")
    if given.tail_correction is None:
        if mdp.choice("DispCorr").startswith("all"):
            mdp.refuse("DispCorr", "mlx-md has no tail correction of the repulsion; use EnerPres")
        fields["tail_correction"] = mdp.choice("DispCorr") != "no"
    return fields


def _meshes(mdp: Mdp, cutoff: float, notes: list[str]) -> Fields:
    rtol, spacing = mdp.number("ewald-rtol", 1e-15, 0.49), mdp.number("fourierspacing", 1e-3, 10)
    order = mdp.count("pme-order", 3, 12)
    if order != _SPLINE_ORDER and mdp.has("pme-order"):
        notes.append(f"{mdp.stated('pme-order')}: the splines are of order {_SPLINE_ORDER}")
    if order > _SPLINE_ORDER:
        # The error of a mesh is about (alpha spacing / 2) to the order of its splines.
        ratio = float(scipy.special.erfcinv(rtol)) / cutoff * spacing / 2
        error = max(ratio**order, _LEAST_MESH_ERROR)
        spacing *= min(math.pow(error, 1 / _SPLINE_ORDER) / ratio, 1)
    return {
        "ewald_rtol": rtol,
        "lj_ewald_rtol": mdp.number("ewald-rtol-lj", 1e-15, 0.49),
        "grid_spacing": spacing,
        "grid": tuple(mdp.count(f"fourier-n{axis}", 0, 2**16) for axis in "xyz"),
    }
