"""A system's charges, Lennard-Jones terms and 1-4 pairs as OpenMM forces.

What a NonbondedForce can hold goes into one. The rest are custom forces, each named for the energy
term that it is part of.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import openmm
from scipy.special import gammainc

from ...model.arrays import Floats, Indices, pair_keys
from ...model.lennard_jones import mesh_coefficients, mixed_like
from ...model.modifiers import Modifier
from ...system import COULOMB, MixedLennardJones, Nonbonded, System
from ...terms import Pairs

# In nm. Where all atoms have this sigma, OpenMM's mixing rule is geometric, and r^-12 is nothing.
NO_SIZE = 1e-3
CONDUCTOR = 1e16  # a dielectric constant that float64 cannot tell from infinity


def nonbonded_forces(system: System) -> list[Any]:
    permittivity = system.nonbonded.epsilon_r if system.nonbonded else 1
    # By whether they are periodic. They become exceptions of the first scheme that can hold them.
    left = {
        periodic: replace(pairs, charge_product=pairs.charge_product / permittivity)
        for periodic, pairs in (
            (False, system.pairs_14),
            (True, Pairs.joined(system.periodic_terms)),
        )
    }
    forces = []
    for nonbonded in system.all_nonbonded:
        pairs = (
            left.pop(nonbonded.periodic_exclusions, Pairs()) if nonbonded.direct_space else Pairs()
        )
        own = _as_periodic(nonbonded, pairs)
        for force in own:
            _set_boundaries(force, nonbonded, system.box is not None)
        forces += own if nonbonded.direct_space else _reciprocal_only(own)
    for periodic, pairs in left.items():
        for force in _with_pairs(None, np.empty((0, 2), np.int32), pairs):
            force.setUsesPeriodicBoundaryConditions(periodic)
            forces.append(force)
    return forces


def _set_boundaries(force: Any, nonbonded: Nonbonded, periodic: bool) -> None:
    if isinstance(force, openmm.CustomBondForce):
        force.setUsesPeriodicBoundaryConditions(nonbonded.periodic_exclusions)
    if isinstance(force, openmm.NonbondedForce):
        force.setExceptionsUsePeriodicBoundaryConditions(nonbonded.periodic_exclusions)
    if isinstance(force, openmm.NonbondedForce | openmm.CustomNonbondedForce) and not periodic:
        force.setNonbondedMethod(
            force.CutoffNonPeriodic if nonbonded.has_cutoff else force.NoCutoff
        )
        if not nonbonded.has_cutoff:
            force.setCutoffDistance(1)  # which is not used, but must be finite to be stored


def _reciprocal_only(forces: list[Any]) -> list[Any]:
    kept = [force for force in forces if isinstance(force, openmm.NonbondedForce)]
    for force in kept:
        force.setIncludeDirectSpace(False)
    return kept


def _add_offsets(main: Any, nonbonded: Nonbonded, has_wells: bool) -> None:
    rows = {key: row for row, key in enumerate(pair_keys(nonbonded.exclusions).tolist())}
    pairs, permittivity = nonbonded.offset_pairs, nonbonded.epsilon_r
    exceptions = [rows[key] for key in pair_keys(pairs.atoms).tolist()]
    for row, atoms, values in zip(exceptions, pairs.atoms.tolist(), pairs.values, strict=True):
        main.setExceptionParameters(row, *atoms, *values / [permittivity, 1, 1])
    for each in nonbonded.offsets:
        if each.changes_lennard_jones and not has_wells:
            raise ValueError("OpenMM has no offsets for Lennard-Jones terms with this modifier")
        main.addGlobalParameter(each.parameter, each.value)
        for atom, scales in zip(each.atoms.tolist(), each.scales, strict=True):
            main.addParticleParameterOffset(
                each.parameter, atom, *scales / [permittivity**0.5, 1, 1]
            )
        for pair, scales in zip(each.pairs.tolist(), each.pair_scales, strict=True):
            scales = scales / [permittivity, 1, 1]
            main.addExceptionParameterOffset(each.parameter, exceptions[pair], *scales)


def _as_periodic(nonbonded: Nonbonded, pairs: Pairs) -> list[Any]:
    lj, modifier = nonbonded.lennard_jones, nonbonded.modifier
    if nonbonded.lj_pme:
        own_scheme = modifier.kind == "shift" and nonbonded.electrostatics == "pme"
    else:
        own_scheme = modifier.kind in ("none", "switch")
    wells = None
    if own_scheme and isinstance(lj, MixedLennardJones) and modifier.cutoff == nonbonded.cutoff:
        wells = lj
    charges = nonbonded.charges / math.sqrt(nonbonded.epsilon_r)
    main = _standard(nonbonded, charges, wells, nonbonded.cutoff)
    if nonbonded.electrostatics == "reaction-field":
        main.setNonbondedMethod(main.CutoffPeriodic)
        main.setReactionFieldDielectric((nonbonded.epsilon_rf or CONDUCTOR) / nonbonded.epsilon_r)
    elif nonbonded.electrostatics == "ewald":
        if nonbonded.alpha:
            raise ValueError("OpenMM's Ewald sum takes a tolerance, and no alpha or grid")
        main.setNonbondedMethod(main.Ewald)
    elif nonbonded.alpha and nonbonded.grid:
        main.setPMEParameters(nonbonded.alpha, *map(int, nonbonded.grid))
    forces = [main, *_with_pairs(main, nonbonded.exclusions, pairs)]
    _add_offsets(main, nonbonded, wells is not None)
    if nonbonded.electrostatics == "reaction-field" and nonbonded.rf_exclusions:
        forces += _reaction_field_within_molecules(nonbonded, charges)
    if nonbonded.is_ewald_sum and nonbonded.coulomb_shift:
        forces.append(_coulomb_shift(nonbonded, charges))
    if wells is None:
        forces.append(with_wells := _lennard_jones(nonbonded))
        if nonbonded.lj_pme:
            forces.append(_dispersion_mesh(nonbonded))
    else:
        with_wells = main
    if modifier.kind == "switch":
        with_wells.setUseSwitchingFunction(True)
        with_wells.setSwitchingDistance(modifier.start)
    return forces + _tail(nonbonded, with_wells)


def _standard(
    nonbonded: Nonbonded, charges: Floats, wells: MixedLennardJones | None, cutoff: float
) -> Any:
    """A NonbondedForce with PME, or with LJPME if that applies to its `wells`."""
    force = openmm.NonbondedForce()
    force.setNonbondedMethod(force.LJPME if nonbonded.lj_pme and wells else force.PME)
    force.setCutoffDistance(cutoff)
    force.setEwaldErrorTolerance(nonbonded.ewald_tolerance)
    force.setUseDispersionCorrection(False)
    if wells and nonbonded.lj_alpha and nonbonded.lj_grid:
        force.setLJPMEParameters(nonbonded.lj_alpha, *map(int, nonbonded.lj_grid))
    wells = wells or MixedLennardJones(np.ones(len(charges)), 0 * np.abs(charges))
    for values in np.c_[charges, wells.sigma, wells.epsilon].tolist():
        force.addParticle(*values)
    for i, j in nonbonded.exclusions.tolist():
        force.addException(i, j, 0, 1, 0)
    return force


def _with_pairs(main: Any, exclusions: Indices, pairs: Pairs) -> list[Any]:
    """Make exceptions of the 1-4 pairs. Returns a force for those that cannot be one."""
    rows = {key: row for row, key in enumerate(pair_keys(exclusions).tolist())}
    wells, left = mixed_like(pairs.c12, pairs.c6), np.ones(len(pairs), bool)
    has_form = (wells.epsilon > 0) | ((pairs.c12 == 0) & (pairs.c6 == 0))
    for pair, key in enumerate(pair_keys(pairs.atoms).tolist()):
        if has_form[pair] and key in rows:
            values = pairs.charge_product[pair], wells.sigma[pair], wells.epsilon[pair]
            main.setExceptionParameters(rows.pop(key), *pairs.atoms[pair].tolist(), *values)
            left[pair] = False
    columns = {"q": COULOMB * pairs.charge_product[left], "A": pairs.c12[left], "C": pairs.c6[left]}
    return [_bonds("pairs_14", "q/r+A/r^12-C/r^6", pairs.atoms[left], columns)] * bool(left.any())


def _reaction_field_within_molecules(nonbonded: Nonbonded, charges: Floats) -> list[Any]:
    (k, c), pairs = nonbonded.reaction_field, nonbonded.exclusions
    energy = f"q*({k!r}*r^2-{c!r})*step({nonbonded.cutoff}-r)"
    columns = {"q": COULOMB * charges[pairs].prod(axis=1)}
    own = openmm.CustomCVForce(str(-COULOMB * c / 2 * float(charges @ charges)))
    return [_bonds("exclusion_correction", energy, pairs, columns), _named("coulomb_direct", own)]


def _coulomb_shift(nonbonded: Nonbonded, charges: Floats) -> Any:
    cutoff = nonbonded.cutoff
    alpha = nonbonded.alpha or _usual_alpha(nonbonded, cutoff)
    energy = f"-{COULOMB * math.erfc(alpha * cutoff) / cutoff}*q1*q2"
    return _within("coulomb_direct", energy, nonbonded.exclusions, cutoff, {"q": charges})


def _lennard_jones(nonbonded: Nonbonded) -> Any:
    """With LJ-PME, less what `_dispersion_mesh` has within the cutoff."""
    lj, modifier = nonbonded.lennard_jones, nonbonded.modifier
    tables: dict[str, Floats] = {}
    if isinstance(lj, MixedLennardJones):
        columns = {"sigma": lj.sigma, "epsilon": lj.epsilon}
        a, b = (f"4*sqrt(epsilon1*epsilon2)*((sigma1+sigma2)/2)^{n}" for n in (12, 6))
    else:
        columns, tables = {"type": lj.types.astype(float)}, {"acoef": lj.c12, "bcoef": lj.c6}
        a, b = "acoef(type1,type2)", "bcoef(type1,type2)"
    energy = f"{a}{_times_power(modifier, 12)}-{b}{_times_power(modifier, 6)}"
    if not isinstance(lj, MixedLennardJones) and lj.c4 is not None:
        tables["ccoef"] = lj.c4
        energy += f"-ccoef(type1,type2){_times_power(modifier, 4)}"
    if nonbonded.lj_pme:
        # OpenMM's LJPME always has the shift.
        cutoff, columns["root"] = modifier.cutoff, mesh_coefficients(lj)
        alpha = nonbonded.lj_alpha or _usual_alpha(nonbonded, cutoff)
        share = 1 if modifier.kind == "shift" else 1 - gammainc(3, (alpha * cutoff) ** 2)
        energy += f"+root1*root2*(1/r^6-{share / cutoff**6})"
    force = _within("lennard_jones", energy, nonbonded.exclusions, modifier.cutoff, columns)
    for name, table in tables.items():
        force.addTabulatedFunction(name, openmm.Discrete2DFunction(*table.shape, table.ravel()))
    return force


def _times_power(modifier: Modifier, n: int) -> str:
    """What follows a coefficient to multiply it by the modified r^-n."""
    (kind, start, cutoff), shift = modifier, modifier.shift(n)
    if kind == "gromacs-force-switch":
        (a, b), x = modifier.added_force(n), f"max(r-{start},0)"
        return f"*(1/r^{n}-({a / 3})*{x}^3-({b / 4})*{x}^4-({shift}))"
    if kind == "charmm-force-switch":
        outer = f"{modifier.outer_factor(n)}*(1/r^{n // 2}-{cutoff ** (-n / 2)})^2"
        return f"*select(step(r-{start}),{outer},1/r^{n}-{shift})"
    return f"*(1/r^{n}-{shift})" if shift else f"/r^{n}"


def _dispersion_mesh(nonbonded: Nonbonded) -> Any:
    roots = mesh_coefficients(nonbonded.lennard_jones)
    wells = MixedLennardJones(np.full(len(roots), NO_SIZE), roots**2 / (4 * NO_SIZE**6))
    return _standard(nonbonded, 0 * roots, wells, nonbonded.modifier.cutoff)


def _tail(nonbonded: Nonbonded, with_wells: Any) -> list[Any]:
    """Left to OpenMM where its formula is the system's. Otherwise it is given the number."""
    if not nonbonded.dispersion:
        return []
    by_formula = replace(nonbonded, dispersion=True, tail_formula="openmm").dispersion
    has_c4 = getattr(nonbonded.lennard_jones, "c4", None) is not None
    usual = nonbonded.modifier.kind in ("none", "switch") and not (nonbonded.lj_pme or has_c4)
    if not usual or not math.isclose(by_formula, nonbonded.dispersion, rel_tol=1e-9):
        coefficient, constant = map(float, nonbonded.tail)
        energy = f"({coefficient})/v+({constant})"
        return [_named("dispersion_correction", openmm.CustomVolumeForce(energy))]
    if isinstance(with_wells, openmm.NonbondedForce):
        with_wells.setUseDispersionCorrection(True)
    else:
        with_wells.setUseLongRangeCorrection(True)
    return []


def _usual_alpha(nonbonded: Nonbonded, cutoff: float) -> float:
    return math.sqrt(-math.log(2 * nonbonded.ewald_tolerance)) / cutoff


def _within(
    name: str, energy: str, exclusions: Indices, cutoff: float, columns: Mapping[str, Floats]
) -> Any:
    force = openmm.CustomNonbondedForce(energy)
    force.setNonbondedMethod(force.CutoffPeriodic)
    force.setCutoffDistance(cutoff)
    for column in columns:
        force.addPerParticleParameter(column)
    for values in np.column_stack([*columns.values()]).tolist():
        force.addParticle(values)
    for i, j in exclusions.tolist():
        force.addExclusion(i, j)
    return _named(name, force)


def _bonds(name: str, energy: str, pairs: Indices, columns: Mapping[str, Floats]) -> Any:
    force = openmm.CustomBondForce(energy)
    for column in columns:
        force.addPerBondParameter(column)
    for pair, values in zip(pairs.tolist(), np.column_stack([*columns.values()]), strict=True):
        force.addBond(*pair, values.tolist())
    return _named(name, force)


def _named(name: str, force: Any) -> Any:
    force.setName(name)
    return force
