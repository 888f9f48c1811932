"""OpenMM's CustomNonbondedForce: as it is written, or as a table of Lennard-Jones terms."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...expressions import ExpressionError, evaluate_float64, powers_of
from ...expressions.graph import ZERO
from ...forces.pairs.description import CustomNonbondedForce
from ...forces.pairs.graphs import DISTANCE, of_atom
from ...forces.pairs.model import table_name
from ...model.arrays import Indices, pair_keys
from ...model.lennard_jones import MAX_TYPES
from ...system import TabulatedLennardJones
from .reading import global_parameters, plain, read_table, read_terms, tabulated_functions


def over_pairs(force: Any) -> dict[str, Any]:
    """The fields of a description that a CustomNonbondedForce and a CustomGBForce both have."""
    names = [*map(force.getPerParticleParameterName, range(force.getNumPerParticleParameters()))]
    values = read_table(force.getParticleParameters, force.getNumParticles(), len(names))
    return {
        "per_atom": dict(zip(names, values.T, strict=True)),
        "parameters": global_parameters(force),
        "functions": tabulated_functions(force),
        "exclusions": read_terms(force.getExclusionParticles, force.getNumExclusions(), 2, 0)[0],
        **reach_of(force),
    }


def reach_of(force: Any) -> dict[str, Any]:
    """The cutoff, and whether it is periodic."""
    has_cutoff = force.getNonbondedMethod() != force.NoCutoff
    cutoff = plain(force.getCutoffDistance()) if has_cutoff else math.inf
    return {"cutoff": cutoff, "periodic": force.usesPeriodicBoundaryConditions()}


def switch_of(force: Any) -> float | None:
    """OpenMM ignores a switch where there is no cutoff."""
    switched = force.getUseSwitchingFunction() and force.getNonbondedMethod() != force.NoCutoff
    return plain(force.getSwitchingDistance()) if switched else None


def read_custom_nonbonded(force: Any, name: str) -> CustomNonbondedForce:
    groups = map(force.getInteractionGroupParameters, range(force.getNumInteractionGroups()))
    return CustomNonbondedForce(
        force.getEnergyFunction(),
        computed=dict(map(force.getComputedValueParameters, range(force.getNumComputedValues()))),
        between=list(groups),
        switch=switch_of(force),
        tail_correction=force.getUseLongRangeCorrection()
        and force.usesPeriodicBoundaryConditions(),
        name=name,
        **over_pairs(force),
    )


def joining(nonbonded: Any, forces: Mapping[int, Any]) -> list[int]:
    """The keys of the CustomNonbondedForces that can join the Lennard-Jones terms of this
    NonbondedForce, so that one pair kernel serves them all."""
    customs = {k: f for k, f in forces.items() if type(f).__name__ == "CustomNonbondedForce"}
    count = nonbonded.getNumParticleParameterOffsets()
    wells_change = any(any(nonbonded.getParticleParameterOffset(k)[3:]) for k in range(count))
    if not customs or wells_change or not nonbonded.getIncludeDirectSpace():
        return []
    atoms = nonbonded.getNumParticles()
    _, *own = read_table(nonbonded.getParticleParameters, atoms, 3).T
    has_own = bool(own[1].any())
    if has_own and nonbonded.getNonbondedMethod() == nonbonded.LJPME:
        return []
    exceptions = read_terms(nonbonded.getExceptionParameters, nonbonded.getNumExceptions(), 2, 3)[0]
    columns, switches = (own, [switch_of(nonbonded)]) if has_own else ([], [])
    joined = []
    for key, custom in customs.items():
        if custom.getNumInteractionGroups() or custom.getNumGlobalParameters():
            continue
        try:
            force = read_custom_nonbonded(custom, custom.getName())
        except ExpressionError:  # which is reported with the force's name when it is read by itself
            continue
        if (
            custom.getNumParticles() == atoms
            and _has_same_pairs(force, nonbonded, exceptions)
            and force.switch == [*switches, force.switch][0]
            and (table := as_table(force, atoms)) is not None
            and len(np.unique(np.column_stack([*columns, table.types]), axis=0)) <= MAX_TYPES
        ):
            joined.append(key)
            columns, switches = [*columns, table.types], [force.switch]
    return joined


def _has_same_pairs(force: CustomNonbondedForce, nonbonded: Any, exceptions: Indices) -> bool:
    reach = reach_of(nonbonded)
    return (
        force.periodic == reach["periodic"]
        and math.isclose(force.cutoff or 0, reach["cutoff"], rel_tol=0, abs_tol=1e-9)
        and not len(np.setxor1d(pair_keys(force.exclusions), pair_keys(exceptions)))
    )


def as_table(force: CustomNonbondedForce, atoms: int) -> TabulatedLennardJones | None:
    """If its energy is c12 / r^12 - c6 / r^6 - c4 / r^4, however that is written."""
    model = force.model()
    powers = powers_of(model.pair_energy, DISTANCE.value)
    if powers is None or not powers.keys() <= {-12, -6, -4}:
        return None
    names = [name for name in sorted(force.per_atom) if model.reads([of_atom(f"{name}[]")])]
    rows = np.column_stack([*(force.per_atom[name] for name in names), np.zeros(atoms)])
    distinct, types = np.unique(rows, axis=0, return_inverse=True)
    if len(distinct) > MAX_TYPES:
        return None
    values = {f"1 {name}[]": distinct[:, k] for k, name in enumerate(names)}
    values |= {f"2 {name}[]": distinct[:, k, None] for k, name in enumerate(names)}
    tables = {table_name(k): f.coefficients for k, f in enumerate(force.functions.values())}
    nodes = powers.get(-12, ZERO), -powers.get(-6, ZERO), -powers.get(-4, ZERO)
    found = evaluate_float64(nodes, values, tables)
    c12, c6, c4 = (np.broadcast_to(c, (len(distinct),) * 2) for c in found)
    if not all(np.isfinite(c).all() and np.allclose(c, c.T, 1e-9, 0) for c in (c12, c6, c4)):
        return None
    return TabulatedLennardJones(types.ravel().astype(np.int32), c12, c6, c4 if c4.any() else None)
