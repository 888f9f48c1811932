"""An ASE `Atoms` as a system with its coordinates. ASE is imported only when this is used."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..forces.ase_calculator import SPRINGS, CalculatorForce
from ..model.arrays import Floats, Indices, bounded_vectors
from ..model.topology import Topology
from ..model.units import ANGSTROM, ASE_VELOCITY
from ..system import System, find_molecules
from ..system.whole import checked_positions
from .prepared import Input

# In nm: what a box vector that is made up for an open axis is longer than the structure.
VACUUM = 2.0


def from_ase(atoms: Any) -> Input:
    """Convert a structure of the Atomic Simulation Environment, with its calculator.

    The cell may have any shape and orientation, and be narrower than a cutoff. With no `pbc` the
    system has no box, and with some it has `open_axes`.

    Args:
        atoms: An `ase.Atoms`, which is left as it is. Its `calc`, if it has one, becomes the force
            "ase". Its constraints may be `FixAtoms`, `FixBondLengths`, `FixCom`, `Hookean` and
            `ExternalForce`.

    Returns:
        The `system`, `positions` in nm, and `velocities` in nm/ps, or None if it has no momenta.

    Raises:
        ValueError: For any other constraint, which it names.
    """
    from ase import Atoms

    if not isinstance(atoms, Atoms):
        raise ValueError(f"from_ase takes one ase.Atoms, not a {type(atoms).__name__}")
    positions = bounded_vectors(atoms.positions * ANGSTROM, "positions", len(atoms))
    masses, pairs, lengths, holds_center = _constrained(atoms)
    box = _box(atoms, lengths.max(initial=0)) if atoms.pbc.any() and len(atoms) else None

    calculated = atoms.copy()
    calculated.calc = atoms.calc
    calculated.constraints = [c for c in calculated.constraints if type(c).__name__ in SPRINGS]
    has_force = atoms.calc is not None or calculated.constraints
    molecules = find_molecules(len(atoms), [pairs])
    names = np.array(atoms.get_chemical_symbols(), np.str_)
    topology = Topology.generic(molecules, pairs)
    system = System(
        masses=masses,
        box=box,
        nonbonded=None,
        constraint_pairs=pairs,
        constraint_lengths=lengths,
        molecules=molecules,
        remove_center_of_mass_motion=holds_center,
        topology=replace(topology, atom_names=names, atomic_numbers=atoms.numbers.astype(np.int32)),
        forces=(CalculatorForce(calculated, holds_center=holds_center),) if has_force else (),
        open_axes=() if box is None else tuple(np.flatnonzero(~atoms.pbc).tolist()),
    )
    velocities = None
    if atoms.has("momenta"):
        velocities = ASE_VELOCITY * atoms.get_velocities() * (masses > 0)[:, None]
    return Input(system, checked_positions(positions, system, box), velocities)


def _constrained(atoms: Any) -> tuple[Floats, Indices, Floats, bool]:
    """The masses, the pairs and lengths of constraints, and whether the centre of mass is held."""
    masses, pairs, lengths = np.array(atoms.get_masses(), np.float64), [], []
    kinds = [type(constraint).__name__ for constraint in atoms.constraints]
    for kind, constraint in zip(kinds, atoms.constraints, strict=True):
        if kind == "FixAtoms":
            masses[constraint.index] = 0
        elif kind == "FixBondLengths":
            given = constraint.bondlengths
            pairs += np.arange(len(atoms))[constraint.pairs].tolist()
            lengths += list(constraint.initialize_bond_lengths(atoms) if given is None else given)
        elif kind not in ("FixCom", *SPRINGS):
            raise ValueError(
                f"ASE's constraint {kind} is not supported, only FixAtoms, FixBondLengths, FixCom, "
                f"{' and '.join(SPRINGS)}"
            )
    if "FixCom" in kinds and not masses.all():
        raise ValueError("FixCom is not supported beside fixed atoms")
    bonds = np.array(pairs, np.int32).reshape(-1, 2)
    return masses, bonds, ANGSTROM * np.array(lengths), "FixCom" in kinds


def _box(atoms: Any, longest_bond: float) -> Floats:
    """The cell, with a vector made up for an open axis whose own does not span the structure."""
    if not atoms.cell.lengths()[atoms.pbc].all():
        raise ValueError(f"pbc is {atoms.pbc.tolist()}, but the cell has no vector along each")
    cell = np.array(atoms.cell.complete()) * ANGSTROM
    duals = np.linalg.pinv(cell).T
    widths = 1 / np.linalg.norm(duals, axis=1)
    extents = widths * np.ptp(ANGSTROM * atoms.positions @ duals.T, axis=0)
    short = (atoms.cell.lengths() == 0) | (widths < np.maximum(extents, 3 * longest_bond))
    box: Floats = cell * np.where(short & ~atoms.pbc, (extents + VACUUM) / widths, 1)[:, None]
    return box
