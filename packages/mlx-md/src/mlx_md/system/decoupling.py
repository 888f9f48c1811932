"""A system in which some molecules can be switched off from all others."""

from dataclasses import replace

import numpy as np

from ..dispersion import Tail
from ..model.arrays import Indices, pair_keys
from ..model.lennard_jones import MixedLennardJones, TabulatedLennardJones
from ..terms import Pairs
from .description import System
from .nonbonded import Nonbonded
from .offsets import Offsets

# The parameters. Each is one where the molecules are coupled, and zero where they are not.
COULOMB_LAMBDA, LENNARD_JONES_LAMBDA = "lambda_coulomb", "lambda_lennard_jones"
# Every pair within a decoupled molecule is excluded, and an atom can have no more exclusions.
MOST_ATOMS = 480
# In e. A net charge below this comes from the rounding of partial charges in a file.
NEUTRAL = 0.02


def decoupled(system: System, atoms: Indices) -> System:
    """`system`, with the interactions of these whole molecules under the two parameters.

    All pairs within each of them leave the nonbonded scheme. Those that were not excluded become
    plain Coulomb and Lennard-Jones terms with no cutoff, as in vacuum.
    """
    atoms = np.unique(atoms)
    nonbonded = check_solute(system, atoms)
    pairs = atoms[np.transpose(np.triu_indices(len(atoms), 1))]
    pairs = pairs[np.diff(system.molecules[pairs])[:, 0] == 0]
    pairs = pairs[~np.isin(pair_keys(pairs), pair_keys(nonbonded.exclusions))]
    (i, j), lj = pairs.T, nonbonded.lennard_jones
    table = lj if isinstance(lj, TabulatedLennardJones) else None
    if table and table.c4 is not None and table.c4[table.types[i], table.types[j]].any():
        raise ValueError("a molecule with r^-4 terms between its own atoms cannot be decoupled")
    own = Pairs(pairs, nonbonded.charges[i] * nonbonded.charges[j], *lj.coefficients(i, j))
    exclusions = np.concatenate([nonbonded.exclusions, pairs])
    return replace(
        system,
        nonbonded=replace(nonbonded, exclusions=exclusions, decoupled=atoms),
        pairs_14=Pairs.joined([system.pairs_14, own]),
    )


def with_charge_offsets(nonbonded: Nonbonded) -> Nonbonded:
    """With the charges of its decoupled atoms as `offsets`, if it has any."""
    atoms, charges = nonbonded.decoupled, nonbonded.charges.copy()
    if not charges[atoms].any():
        return nonbonded
    offsets = Offsets(COULOMB_LAMBDA, 1.0, atoms, np.outer(charges[atoms], [1, 0, 0]))
    charges[atoms] = 0
    return replace(nonbonded, charges=charges, offsets=(offsets,), decoupled=atoms[:0])


def tail_of_solute(nonbonded: Nonbonded) -> Tail:
    """What the tail correction loses when the decoupled atoms have no Lennard-Jones terms."""
    if not nonbonded.dispersion:
        return Tail(0.0, 0.0)
    lj = nonbonded.lennard_jones
    absent = np.isin(np.arange(len(lj)), nonbonded.decoupled)
    if isinstance(lj, MixedLennardJones):
        lj = replace(lj, epsilon=np.where(absent, 0, lj.epsilon))
    else:
        types = np.where(absent, len(lj.c6), lj.types)
        lj = TabulatedLennardJones(types, np.pad(lj.c12, (0, 1)), np.pad(lj.c6, (0, 1)))
    whole = replace(nonbonded, dispersion=True)
    both = whole.tail, replace(whole, lennard_jones=lj, dispersion=True).tail
    return Tail(*np.subtract(*both).tolist())


def check_solute(system: System, atoms: Indices) -> Nonbonded:
    """Refuse ascending `atoms` that cannot be decoupled. Returns the system's nonbonded terms."""
    if (nonbonded := system.nonbonded) is None or system.further_nonbonded:
        raise ValueError("decoupling needs a system with one set of nonbonded terms")
    if len(nonbonded.decoupled) and not np.array_equal(nonbonded.decoupled, atoms):
        raise ValueError("other atoms of this system are decoupled already")
    whole = np.flatnonzero(np.isin(system.molecules, system.molecules[atoms]))
    if len(missing := np.setdiff1d(whole, atoms)):
        raise ValueError(
            f"only whole molecules can be decoupled, and the selection leaves out {len(missing):,} "
            f"of their atoms, such as atom {missing[0]}"
        )
    if len(atoms) > MOST_ATOMS:
        raise ValueError(f"at most {MOST_ATOMS} atoms can be decoupled, not {len(atoms):,}")
    if len(atoms) == system.atoms:
        raise ValueError("the selection has every atom, which leaves nothing to decouple it from")
    if abs(charge := nonbonded.charges[atoms].sum()) > NEUTRAL and system.box is not None:
        raise ValueError(
            f"the selection has a net charge of {charge:+.3g} e, so its free energy would depend "
            "on the size of the box: select a counter-ion with it"
        )
    return nonbonded
