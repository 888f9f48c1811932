"""OpenMM's NonbondedForce, and the custom forces that hold Lennard-Jones terms in its place."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...dispersion import c4_coefficient, dispersion_coefficient
from ...model.arrays import Indices
from ...model.lennard_jones import MAX_TYPES, LennardJones, all_coefficients, too_many_types
from ...system import MixedLennardJones, Nonbonded, OffsetPairs, Offsets, TabulatedLennardJones
from ...terms import Pairs, Table
from .custom_nonbonded import as_table, read_custom_nonbonded, switch_of
from .reading import UnsupportedError, global_parameters, plain, read_table, read_terms, refusal

METHODS = ["NoCutoff", "CutoffNonPeriodic", "CutoffPeriodic", "Ewald", "PME", "LJPME"]
# OpenMM's tail correction stays as at the offsets' default values, but it follows an update of the
# force. Offsets that stand for such an update have names that start with this.
UPDATE = "change_of_force_"


class _Source(NamedTuple):
    """The Lennard-Jones terms of one force."""

    lennard_jones: LennardJones
    switch: float | None
    has_tail_correction: bool


class Schemes(NamedTuple):
    """What a system's NonbondedForces hold."""

    nonbonded: tuple[Nonbonded, ...]
    # The exceptions that are more than exclusions, and follow no parameter.
    pairs: list[Table]
    periodic_pairs: list[Table]


def read_nonbonded(forces: list[Any], customs: list[Any], atoms: int, periodic: bool) -> Schemes:
    """`customs` are those `joining` the first of the `forces`. `periodic` is whether any of the
    system's is."""
    schemes = Schemes((), [], [])
    for force in forces:
        nonbonded, pairs = _read_scheme(
            force, [] if schemes.nonbonded else customs, atoms, periodic
        )
        (schemes.periodic_pairs if nonbonded.periodic_exclusions else schemes.pairs).append(pairs)
        schemes = schemes._replace(nonbonded=(*schemes.nonbonded, nonbonded))
    return schemes


def _read_scheme(
    force: Any, customs: list[Any], atoms: int, periodic: bool
) -> tuple[Nonbonded, Pairs]:
    method = next(name for name in METHODS if getattr(force, name) == force.getNonbondedMethod())
    if periodic and not force.usesPeriodicBoundaryConditions():
        raise refusal(force, f"with the method {method} beside a periodic force")
    for each in (force, *customs):
        if each.getNumParticles() != atoms:
            kind, count = type(each).__name__, each.getNumParticles()
            raise ValueError(f"{kind} has {count} particles, but the system has {atoms}")
    cutoff = math.inf if method == "NoCutoff" else plain(force.getCutoffDistance())
    charges, sigma, epsilon = read_table(force.getParticleParameters, atoms, 3).T
    exceptions = force.getNumExceptions()
    exclusions, (product, size, depth) = read_terms(force.getExceptionParameters, exceptions, 2, 3)
    offsets, changed = _read_offsets(force)
    wells_change = any(each.changes_lennard_jones for each in offsets)
    if wells_change and method == "LJPME":
        raise refusal(force, "with offsets of sigma or epsilon and the method LJPME")

    sources: list[_Source] = []
    lj_pme = method == "LJPME" and bool(epsilon.any())
    if lj_pme:  # with which OpenMM ignores the switch and the dispersion correction
        sources.append(_Source(MixedLennardJones(sigma, epsilon), None, False))
    elif epsilon.any() or not customs:
        mixed = MixedLennardJones(sigma, epsilon)
        sources.append(_Source(mixed, switch_of(force), force.getUseDispersionCorrection()))
    for custom in customs:
        table = as_table(read_custom_nonbonded(custom, custom.getName()), atoms)
        assert table is not None
        sources.append(_Source(table, switch_of(custom), custom.getUseLongRangeCorrection()))
    switch = sources[0].switch

    scheme = _mesh("", force.getPMEParameters())
    if method == "NoCutoff":
        scheme = {"electrostatics": "coulomb"}
    elif method == "Ewald":
        scheme = {"electrostatics": "ewald"}
    elif method.startswith("Cutoff"):
        dielectric = force.getReactionFieldDielectric()
        scheme = {
            "electrostatics": "reaction-field",
            "epsilon_rf": dielectric,
            "rf_exclusions": False,
        }
    elif lj_pme:
        scheme |= {"lj_pme": True, "lj_modifier": "shift"} | _mesh(
            "lj_", force.getLJPMEParameters()
        )
    direct = force.getIncludeDirectSpace()
    tails = [s.lennard_jones for s in sources if s.has_tail_correction and periodic and direct]
    tail = sum((dispersion_coefficient(lj, cutoff, switch) for lj in tails), 0.0)
    tail += sum(c4_coefficient(lj, cutoff, switch) for lj in tails)
    nonbonded = Nonbonded(
        charges=charges,
        lennard_jones=_combined([source.lennard_jones for source in sources]),
        exclusions=exclusions,
        cutoff=cutoff,
        switch=switch,
        ewald_tolerance=force.getEwaldErrorTolerance(),
        dispersion=True if tails and wells_change else tail,
        direct_space=direct,
        periodic_exclusions=bool(
            periodic and exceptions and force.getExceptionsUsePeriodicBoundaryConditions()
        ),
        offsets=tuple(offsets),
        offset_pairs=OffsetPairs(exclusions[changed], np.c_[product, size, depth][changed]),
        **scheme,
    )
    active = ((product != 0) | (depth != 0)) & direct
    active[changed] = False
    c12, c6 = 4 * depth * size**12, 4 * depth * size**6
    return nonbonded, Pairs(exclusions[active], product[active], c12[active], c6[active])


def _mesh(prefix: str, parameters: Any) -> dict[str, Any]:
    """The fields for an alpha and a grid, where OpenMM has them set."""
    alpha, *grid = map(plain, parameters)
    return {f"{prefix}alpha": alpha, f"{prefix}grid": tuple(grid)} if alpha else {}


def _read_offsets(force: Any) -> tuple[list[Offsets], Indices]:
    """And the exceptions that they change, whose places in that array are their `pairs`."""
    of_atoms, of_pairs = (
        [*map(getattr(force, f"get{noun}ParameterOffset"), range(count))]
        for noun, count in (
            ("Particle", force.getNumParticleParameterOffsets()),
            ("Exception", force.getNumExceptionParameterOffsets()),
        )
    )
    tables: dict[str, tuple[list[Any], list[Any]]] = {}
    for which, listed in enumerate((of_atoms, of_pairs)):
        for name, *row in listed:
            tables.setdefault(name, ([], []))[which].append(row)
    values = global_parameters(force)
    exceptions, offsets = np.unique([row[1] for row in of_pairs]).astype(np.int32), []
    for name, both in tables.items():
        atoms, pairs = (np.reshape(rows, (-1, 4)) for rows in both)
        places = np.searchsorted(exceptions, pairs[:, 0]).astype(np.int32)
        rows = atoms[:, 0], atoms[:, 1:], places, pairs[:, 1:]
        offsets.append(Offsets(name, values[name], *rows, in_tail=name.startswith(UPDATE)))
    return offsets, exceptions


def _distinct(*columns: Any) -> tuple[Any, Indices]:
    """The distinct combinations of per-atom values, as columns, and which one each atom has."""
    combinations, types = np.unique(np.stack(columns, axis=1), axis=0, return_inverse=True)
    if len(combinations) > MAX_TYPES:
        raise UnsupportedError(too_many_types(len(combinations)))
    return combinations.T, types.ravel().astype(np.int32)


def _combined(parts: list[LennardJones]) -> LennardJones:
    """The sum of `parts`: by the mixing rules if they hold, or else as the smallest table."""
    if len(parts) == 1 and isinstance(parts[0], MixedLennardJones):
        return parts[0]
    tables = [_tabulated(part) for part in parts]
    own_types, types = _distinct(*(table.types for table in tables))
    c12, c6, c4 = np.zeros((3, types.max() + 1, types.max() + 1))
    for table, own in zip(tables, own_types, strict=True):
        c12 += table.c12[np.ix_(own, own)]
        c6 += table.c6[np.ix_(own, own)]
        c4 += 0 if table.c4 is None else table.c4[np.ix_(own, own)]
    return TabulatedLennardJones(types, c12, c6, c4 if c4.any() else None).simplified()


def _tabulated(lj: LennardJones) -> TabulatedLennardJones:
    if isinstance(lj, TabulatedLennardJones):
        return lj
    (sigma, epsilon), types = _distinct(lj.sigma, lj.epsilon)
    return TabulatedLennardJones(types, *all_coefficients(MixedLennardJones(sigma, epsilon)))
