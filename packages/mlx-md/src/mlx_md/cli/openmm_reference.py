"""Each energy term, and the forces, from OpenMM's Reference platform, which works in float64.

That platform's pair search (ReferenceNeighborList.cpp) loses pairs in three cases:

- In a skewed box under three cutoffs wide, it visits each layer of its grid for one image only.
- Where the tilts along x add up to nearly a whole box, it looks in cells of negative index.
- It files an atom that lies a rounding error below a face under a cell that does not exist.

So pairs are summed in a supercell that is clear of the first two, with all atoms moved off the
faces. Every distance and energy is still OpenMM's own.
"""

import copy
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..files.from_openmm.further import unique_names
from ..files.from_openmm.reading import plain, read_terms
from ..model.arrays import Floats, Indices

# The pairs, the excluded pairs and the mesh: of the charges, and of the Lennard-Jones terms.
_PARTS = (
    ("coulomb_direct", "exclusion_correction", "coulomb_reciprocal"),
    ("lennard_jones", "lj_exclusion_correction", "lj_reciprocal"),
)
# Our name for the term that each class of force holds, unless the force has one of those names.
_BY_CLASS = {
    "HarmonicBondForce": "bonds",
    "HarmonicAngleForce": "angles",
    "CustomAngleForce": "angles",
    "PeriodicTorsionForce": "torsions",
    "RBTorsionForce": "torsions",
    "CustomTorsionForce": "impropers",
    "CMAPTorsionForce": "cmap",
    "CustomBondForce": "pairs_14",
    "CustomNonbondedForce": "lennard_jones",
}
TERMS = (*_BY_CLASS.values(), *_PARTS[0], *_PARTS[1], "dispersion_correction")
_NO_PAIRS = 1e-4  # nm; with this cutoff, only the terms of exceptions are left
_OFF_THE_FACES = np.sqrt([2.0, 3.0, 5.0]) / 100  # nm


class Reference(NamedTuple):
    energies: dict[str, float]  # in kJ/mol, by the names of `Simulation.energy_terms`
    forces: Floats  # (atoms, 3) in kJ/mol/nm; those of virtual sites are on their parents


@dataclass(frozen=True)
class _Term:
    energy: float  # kJ/mol
    forces: Floats  # (atoms, 3) in kJ/mol/nm

    def __add__(self, other: "_Term") -> "_Term":
        return _Term(self.energy + other.energy, self.forces + other.forces)

    def __sub__(self, other: "_Term") -> "_Term":
        return _Term(self.energy - other.energy, self.forces - other.forces)


def openmm_reference(
    system: Any,
    positions: Floats,
    alpha: float | None = None,
    grid: Sequence[int] = (),
    lj_alpha: float | None = None,
    lj_grid: Sequence[int] = (),
    of_sites: Any = None,
    further: Collection[str] = (),
) -> Reference:
    """For a system that `from_openmm` accepts or `to_openmm` made, in its box, on these meshes.

    `of_sites` is another System whose virtual sites count instead. It may have further sites.
    `further` are the names of our `System.forces`, each of which is a term of its own.
    """
    box = np.array([plain(vector) for vector in system.getDefaultPeriodicBoxVectors()])
    sites = _VirtualSites(system if of_sites is None else of_sites, positions)
    positions = sites.positions
    terms = dict.fromkeys(TERMS, _evaluate([], box, positions))
    within_cutoff: list[tuple[str, Any]] = []
    masses = (
        [plain(system.getParticleMass(atom)) for atom in range(len(positions))] if further else None
    )
    for force, own in zip(system.getForces(), unique_names(system.getForces()), strict=True):
        kind = type(force).__name__
        name = force.getName() if force.getName() in TERMS else _BY_CLASS.get(kind, "")
        if own in further:
            terms[own] = _evaluate([force], box, positions, masses=masses)
        elif kind == "NonbondedForce":
            whole = copy.deepcopy(force)
            # Where a mesh has nothing on it, the least will do.
            whole.setPMEParameters(alpha or 1, *map(int, grid or (6, 6, 6)))
            whole.setLJPMEParameters(lj_alpha or 1, *map(int, lj_grid or (6, 6, 6)))
            terms["pairs_14"] += _evaluate([_without_pairs(whole)], box, positions)
            for (direct, excluded, mesh), part in zip(
                _PARTS, _charges_and_wells(whole), strict=True
            ):
                within_cutoff.append((direct, part))
                correction = _evaluate([_without_pairs(part)], box, positions)
                terms[excluded] += correction
                terms["pairs_14"] -= correction
                terms[mesh] += _evaluate([_without_pairs(part)], box, positions, reciprocal=True)
        elif kind == "CustomNonbondedForce":
            within_cutoff.append((name, force))
        elif name:
            terms[name] += _evaluate([force], box, positions)

    cutoff = (
        max(plain(force.getCutoffDistance()) for _, force in within_cutoff) if within_cutoff else 1
    )
    supercell = _Supercell(box, positions, cutoff)
    for name, force in within_cutoff:
        terms[name] += supercell.evaluate([filled := supercell.filled(force)])
        if type(force).__name__ == "NonbondedForce":
            terms[name] -= supercell.evaluate([_without_pairs(filled)])

    energies = {name: term.energy for name, term in terms.items()}
    wells = [force for name, force in within_cutoff if name == "lennard_jones"]
    energies["dispersion_correction"] += _tail(wells, len(positions), cutoff, box)
    forces = np.sum([term.forces for term in terms.values()], axis=0)
    return Reference(energies, sites.passed_on(forces))


def whole_reference(system: Any, positions: Floats, meshes: Sequence[tuple[Any, Any]]) -> Reference:
    """Of any system as it is, with one term, and so with no cure for the pairs that OpenMM loses.

    `meshes` has the Coulomb and the LJ-PME solver, or None, of each force with a reciprocal sum.
    """
    system = copy.deepcopy(system)
    forces = [force for force in system.getForces() if type(force).__name__ == "NonbondedForce"]
    summed = [force for force in forces if force.getNonbondedMethod() >= force.Ewald]
    for force, (coulomb, dispersion) in zip(summed, meshes, strict=False):
        for mesh, set_to in (
            (coulomb, force.setPMEParameters),
            (dispersion, force.setLJPMEParameters),
        ):
            if mesh is not None:
                set_to(mesh.alpha, *map(int, mesh.grid))
    state = _context(system, positions).getState(energy=True, forces=True)
    found = np.array(plain(state.getForces(asNumpy=True)))[: len(positions)]
    found[[atom for atom in range(len(positions)) if system.isVirtualSite(atom)]] = 0
    return Reference({"total": plain(state.getPotentialEnergy())}, found)


def _evaluate(
    forces: list[Any],
    box: Floats,
    positions: Floats,
    reciprocal: bool = False,
    masses: list[float] | None = None,
) -> _Term:
    """Of the mesh, or of all else. Every particle is an atom. Only centroids need `masses`."""
    import openmm

    if not forces:
        return _Term(0.0, np.zeros(positions.shape))
    system = openmm.System()
    system.setDefaultPeriodicBoxVectors(*box.tolist())
    for mass in masses or [1.0] * len(positions):
        system.addParticle(mass)
    for force in map(copy.deepcopy, forces):
        force.setForceGroup(0)
        if isinstance(force, openmm.NonbondedForce):
            force.setReciprocalSpaceForceGroup(1)
        system.addForce(force)
    state = _context(system, positions).getState(energy=True, forces=True, groups={int(reciprocal)})
    return _Term(plain(state.getPotentialEnergy()), plain(state.getForces(asNumpy=True)))


def _context(system: Any, positions: Floats) -> Any:
    import openmm

    platform = openmm.Platform.getPlatformByName("Reference")
    context = openmm.Context(system, openmm.VerletIntegrator(0.001), platform)
    context.setPositions(positions)
    context.computeVirtualSites()
    return context


def _charges_and_wells(whole: Any) -> tuple[Any, Any]:
    """A NonbondedForce's Coulomb and Lennard-Jones parts, with each exception an exclusion."""
    charges = copy.deepcopy(whole)
    for pair in range(whole.getNumExceptions()):
        charges.setExceptionParameters(pair, *whole.getExceptionParameters(pair)[:2], 0, 1, 0)
    wells = copy.deepcopy(charges)
    for atom in range(whole.getNumParticles()):
        charge, sigma, epsilon = map(plain, whole.getParticleParameters(atom))
        charges.setParticleParameters(atom, charge, sigma, 0)
        wells.setParticleParameters(atom, 0, sigma, epsilon)
    if whole.getNonbondedMethod() == whole.LJPME:
        charges.setNonbondedMethod(whole.PME)
    elif whole.usesPeriodicBoundaryConditions():
        wells.setNonbondedMethod(whole.CutoffPeriodic)
    return charges, wells


def _without_pairs(nonbonded: Any) -> Any:
    force = copy.deepcopy(nonbonded)
    if force.getNonbondedMethod() == force.NoCutoff:
        force.setNonbondedMethod(force.CutoffNonPeriodic)
    force.setCutoffDistance(_NO_PAIRS)
    force.setUseSwitchingFunction(False)
    force.setUseDispersionCorrection(False)
    return force


def _tail(wells: list[Any], atoms: int, cutoff: float, box: Floats) -> float:
    """The dispersion correction, which goes as 1/V, is all that is left with no atom in reach."""
    wells = [force for force in wells if force.getNonbondedMethod() == force.CutoffPeriodic]
    tube = 3 * cutoff * np.diag([atoms, 1.0, 1.0])
    in_a_line = np.outer(np.arange(atoms) / atoms, tube[0])
    return float(_evaluate(wells, tube, in_a_line).energy * np.prod(np.diag(tube) / np.diag(box)))


class _Supercell:
    """Enough copies of a box, which is in OpenMM's reduced form, for OpenMM to find every pair."""

    def __init__(self, box: Floats, positions: Floats, cutoff: float) -> None:
        na = nb = nc = 1
        if np.tril(box, -1).any():
            # With na >= nb >= nc, the supercell is in reduced form too.
            nc = math.ceil(4 * cutoff / box[2, 2])
            nb = max(nc, math.ceil(4 * cutoff / box[1, 1]))
            tilt = nb * abs(box[1, 0]) + nc * abs(box[2, 0])
            na = max(nb, math.ceil(max(4 * cutoff, tilt + 3 * cutoff) / box[0, 0]))
        self._box, self._positions, self._counts = box, positions, (na, nb, nc)
        self._cells = np.indices(self._counts).reshape(3, -1).T

    def filled(self, given: Any) -> Any:
        """A nonbonded force without 1-4 terms, for all copies, less its dispersion correction."""
        force = copy.deepcopy(given)
        parameters = [*map(given.getParticleParameters, range(len(self._positions)))]
        parameters *= len(self._cells) - 1
        if type(force).__name__ == "NonbondedForce":
            force.setUseDispersionCorrection(False)
            for values in parameters:
                force.addParticle(*map(plain, values))
            pairs, _ = read_terms(given.getExceptionParameters, given.getNumExceptions(), 2, 3)
            change, add, zero = force.setExceptionParameters, force.addException, [0, 1, 0]
        else:
            force.setUseLongRangeCorrection(False)
            for values in parameters:
                force.addParticle(values)
            pairs, _ = read_terms(given.getExclusionParticles, given.getNumExclusions(), 2, 0)
            change, add, zero = force.setExclusionParticles, force.addExclusion, []
        for index, pair in enumerate(self._excluded(pairs)):
            if index < len(pairs):
                change(index, *pair, *zero)
            else:
                add(*pair, *zero)
        return force

    def evaluate(self, forces: list[Any]) -> _Term:
        """Of one copy."""
        everywhere = self._positions + (self._cells @ self._box)[:, None] + _OFF_THE_FACES
        box = self._box * np.array(self._counts)[:, None]
        term = _evaluate(forces, box, everywhere.reshape(-1, 3))
        return _Term(term.energy / len(self._cells), term.forces[: len(self._positions)])

    def _excluded(self, pairs: Indices) -> list[list[int]]:
        """Each copy of a pair's first atom, with the nearest copy of its second."""
        i, j = pairs.T
        apart = np.rint((self._positions[j] - self._positions[i]) @ np.linalg.inv(self._box))
        cells = np.moveaxis(self._cells[:, None] - apart.astype(int), -1, 0)
        partners = np.ravel_multi_index(tuple(cells), self._counts, mode="wrap")
        own, atoms = np.arange(len(self._cells))[:, None], len(self._positions)
        copies = np.stack([atoms * own + i, atoms * partners + j], axis=-1)
        excluded: list[list[int]] = copies.reshape(-1, 2).tolist()
        return excluded


class _VirtualSites:
    """Has OpenMM place a system's virtual sites, and pass their forces on."""

    def __init__(self, system: Any, positions: Floats) -> None:
        self._sites = [atom for atom in range(len(positions)) if system.isVirtualSite(atom)]
        self.positions = np.asarray(positions, np.float64)
        self._all = np.pad(self.positions, [(0, system.getNumParticles() - len(positions)), (0, 0)])
        if self._sites:
            self._system = copy.deepcopy(system)
            while self._system.getNumForces():
                self._system.removeForce(0)
            state = _context(self._system, self._all).getState(positions=True)
            self.positions = plain(state.getPositions(asNumpy=True))[: len(positions)]

    def passed_on(self, forces: Floats) -> Floats:
        import openmm

        if not self._sites:
            return forces
        pull = openmm.CustomExternalForce("-(fx*x + fy*y + fz*z)")
        for name in "fx", "fy", "fz":
            pull.addPerParticleParameter(name)
        for site in self._sites:
            pull.addParticle(site, forces[site].tolist())
        system = copy.deepcopy(self._system)
        system.addForce(pull)
        state = _context(system, self._all).getState(forces=True)
        total: Floats = forces + plain(state.getForces(asNumpy=True))[: len(forces)]
        total[self._sites] = 0
        return total
