"""What a mesh or a reaction field does to the excluded pairs. The bonded kernel computes these."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ...model.arrays import Floats
from ...model.lennard_jones import mesh_coefficients
from ...system import COULOMB, Nonbonded
from ...terms import Exclusions, Table
from ...terms.table import empty


@dataclass(frozen=True)
class ReactionFieldExclusions(Table):
    """The energy quadratic r² - constant, within the cutoff, in kJ/mol and nm."""

    quadratic: Floats = field(default_factory=empty)
    constant: Floats = field(default_factory=empty)
    cutoff: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(2, "quadratic", "constant", "cutoff")


@dataclass(frozen=True)
class DispersionExclusions(Table):
    """Takes back the mesh's share of -c6 / r⁶, for LJ-PME's `alpha`, at any distance."""

    c6: Floats = field(default_factory=empty)
    alpha: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(2, "c6", "alpha")


def follow_parameters(nonbonded: Nonbonded) -> NDArray[np.bool_]:
    """(exclusions,) whether an offset changes the charge of either atom."""
    changed = np.zeros(len(nonbonded.charges), bool)
    for each in nonbonded.offsets:
        changed[each.atoms[each.scales[:, 0] != 0]] = True
    return np.asarray(changed[nonbonded.exclusions].any(axis=1))


def corrections_of(nonbonded: Nonbonded | None, lj_alpha: float) -> dict[str, Table]:
    """By the names under which their energies are reported. Not those that `follow_parameters`."""
    if nonbonded is None or not nonbonded.direct_space:
        return {}
    pairs = nonbonded.exclusions
    product = nonbonded.charges[pairs].prod(axis=1) / nonbonded.epsilon_r
    product[follow_parameters(nonbonded)] = 0
    charged, product = pairs[product != 0], product[product != 0]
    coulomb: Table = Exclusions()
    if nonbonded.is_ewald_sum:
        coulomb = Exclusions(charged, product)
    elif nonbonded.has_cutoff and nonbonded.rf_exclusions:
        k, c = nonbonded.reaction_field
        cutoffs, strength = np.full(len(charged), nonbonded.cutoff), COULOMB * product
        coulomb = ReactionFieldExclusions(charged, k * strength, c * strength, cutoffs)
    tables = {"exclusion_correction": coulomb}
    if nonbonded.lj_pme:
        c6 = mesh_coefficients(nonbonded.lennard_jones)[pairs].prod(axis=1)
        alphas = np.full(np.count_nonzero(c6), lj_alpha)
        tables["lj_exclusion_correction"] = DispersionExclusions(pairs[c6 > 0], c6[c6 > 0], alphas)
    return tables
