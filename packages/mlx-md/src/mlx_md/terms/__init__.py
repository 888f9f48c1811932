"""Tables of bonded terms and virtual sites, for the fields of `mlx_md.System`.

A table has one array for each parameter, with one entry for each term. It is empty by default,
takes lists as well as arrays, and keeps read-only copies. Atoms are numbered from zero. A dihedral
angle φ is zero for cis and follows IUPAC's sign, from -π to π.
"""

from .angles import (
    Angles,
    BondAngleTerms,
    BondBondTerms,
    CosineAngles,
    LinearAngles,
    QuarticAngles,
    RestrictedAngles,
)
from .bonds import (
    Bonds,
    CubicBonds,
    Exclusions,
    FeneBonds,
    FlatBottomedBonds,
    MorseBonds,
    Pairs,
    QuarticBonds,
)
from .sites import (
    BisectorSites,
    CenterSites,
    FrameSites,
    OffsetSites,
    sites_at_angle,
    sites_on_normal,
    sites_toward,
)
from .table import Table
from .torsions import (
    MAX_PERIODICITY,
    BendingTorsions,
    Cmaps,
    Impropers,
    PeriodicTorsions,
    RestrictedTorsions,
    RyckaertBellemansTorsions,
)

__all__ = [
    "MAX_PERIODICITY",
    "Angles",
    "BendingTorsions",
    "BisectorSites",
    "BondAngleTerms",
    "BondBondTerms",
    "Bonds",
    "CenterSites",
    "Cmaps",
    "CosineAngles",
    "CubicBonds",
    "Exclusions",
    "FeneBonds",
    "FlatBottomedBonds",
    "FrameSites",
    "Impropers",
    "LinearAngles",
    "MorseBonds",
    "OffsetSites",
    "Pairs",
    "PeriodicTorsions",
    "QuarticAngles",
    "QuarticBonds",
    "RestrictedAngles",
    "RestrictedTorsions",
    "RyckaertBellemansTorsions",
    "Table",
    "sites_at_angle",
    "sites_on_normal",
    "sites_toward",
]
