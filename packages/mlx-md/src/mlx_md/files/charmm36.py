"""Knowing CHARMM36 by its parameters, since no format says which force field it holds."""

import numpy as np

from ..model.arrays import Floats
from ..model.lennard_jones import mixed_like, own_coefficients
from ..system import System
from ..terms import Pairs

# Each type is its well depth in kcal/mol and its Rmin/2 in angstroms, as CHARMM's files list them.
# Nearly any system of any CHARMM force field has one of these hydrogens: polar (also that of its
# water), aliphatic or aromatic.
_HYDROGENS = [
    (0.046, 0.2245),
    (0.022, 1.32),
    (0.024, 1.34),
    (0.028, 1.34),
    (0.035, 1.34),
    (0.030, 1.3582),
]
# The ester and ether oxygen, and the CH carbon and CH2 hydrogen of proteins, are new in CHARMM36.
_ONLY_IN_36 = [(0.100, 1.65), (0.032, 2.0), (0.034, 1.34)]
# The methyl carbon of CHARMM22's proteins. CHARMM36 has it only in choline, beside an ester oxygen.
_FROM_22 = [(0.080, 2.06)]
_ROUNDING = 1e-3  # relative; files that were converted to other units keep few digits


def is_charmm36(system: System) -> bool:
    """Whether the system has CHARMM's parameters, and those are not plainly of an older version.

    So CHARMM's water alone counts, and so does an older protein among CHARMM36's lipids.
    """
    if system.nonbonded is None:
        return False
    own = mixed_like(*own_coefficients(system.nonbonded.lennard_jones))
    depths, radii = own.epsilon / 4.184, own.sigma * 2 ** (1 / 6) * 5

    def has(types: list[tuple[float, float]]) -> bool:
        return any(
            ((abs(depths / depth - 1) < _ROUNDING) & (abs(radii / radius - 1) < _ROUNDING)).any()
            for depth, radius in types
        )

    is_charmm = has(_HYDROGENS) and not _scales_charges_of_pairs(
        system.pairs_14, system.nonbonded.charges
    )
    return is_charmm and (has(_ONLY_IN_36) or not has(_FROM_22))


def _scales_charges_of_pairs(pairs: Pairs, charges: Floats) -> bool:
    """CHARMM does not. Force fields that borrow its types or its water, such as Slipids, do."""
    in_full = charges[pairs.atoms].prod(axis=1)
    scaled = ~np.isclose(pairs.charge_product, in_full, rtol=_ROUNDING, atol=0)
    return bool(2 * scaled.sum() > np.count_nonzero(in_full))
