"""The prepared system: a System with its coordinates, in a file that needs no OpenMM.

Every version must stay readable. The names of classes and fields are part of the format: to add,
rename or reinterpret one, raise VERSION and convert older files in `read_prepared`.
"""

import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import terms
from ..dispersion import is_on
from ..expressions import TabulatedFunction
from ..forces.expression import centroids, collective, hbonds, listed, rmsd
from ..forces.implicit.description import CustomGBForce
from ..forces.pairs.description import CustomNonbondedForce
from ..model.arrays import Floats, Indices, atom_vectors
from ..model.topology import Topology
from ..selection import select
from ..system import MixedLennardJones, Nonbonded, System, TabulatedLennardJones
from ..system.offsets import OffsetPairs, Offsets
from ..system.restraints import DihedralRestraints, DistanceRestraints, Restraints
from .archive import read_archive, write_archive
from .formats import Format
from .mdp import Mdp
from .origin import Origin
from .reading import PathLike, blame

VERSION = 2
_KIND = "prepared system"

# Reading builds these and nothing else.
CLASSES: dict[str, type] = {
    "System": System,
    "Topology": Topology,
    "Origin": Origin,
    "Nonbonded": Nonbonded,
    "Offsets": Offsets,
    "OffsetPairs": OffsetPairs,
    "MixedLennardJones": MixedLennardJones,
    "TabulatedLennardJones": TabulatedLennardJones,
    "Bonds": terms.Bonds,
    "Angles": terms.Angles,
    "PeriodicTorsions": terms.PeriodicTorsions,
    "RyckaertBellemansTorsions": terms.RyckaertBellemansTorsions,
    "Impropers": terms.Impropers,
    "Cmaps": terms.Cmaps,
    "Pairs": terms.Pairs,
    "OffsetSites": terms.OffsetSites,
    "FrameSites": terms.FrameSites,
    "QuarticBonds": terms.QuarticBonds,
    "MorseBonds": terms.MorseBonds,
    "CubicBonds": terms.CubicBonds,
    "FeneBonds": terms.FeneBonds,
    "FlatBottomedBonds": terms.FlatBottomedBonds,
    "CosineAngles": terms.CosineAngles,
    "RestrictedAngles": terms.RestrictedAngles,
    "QuarticAngles": terms.QuarticAngles,
    "LinearAngles": terms.LinearAngles,
    "BondBondTerms": terms.BondBondTerms,
    "BondAngleTerms": terms.BondAngleTerms,
    "RestrictedTorsions": terms.RestrictedTorsions,
    "BendingTorsions": terms.BendingTorsions,
    "CenterSites": terms.CenterSites,
    "BisectorSites": terms.BisectorSites,
    "Restraints": Restraints,
    "DihedralRestraints": DihedralRestraints,
    "DistanceRestraints": DistanceRestraints,
    "TabulatedFunction": TabulatedFunction,
    "CustomAngleForce": listed.CustomAngleForce,
    "CustomBondForce": listed.CustomBondForce,
    "CustomCompoundBondForce": listed.CustomCompoundBondForce,
    "CustomExternalForce": listed.CustomExternalForce,
    "CustomTorsionForce": listed.CustomTorsionForce,
    "CustomCentroidBondForce": centroids.CustomCentroidBondForce,
    "NonbondedVariable": collective.NonbondedVariable,
    "CustomCVForce": collective.CustomCVForce,
    "CustomHbondForce": hbonds.CustomHbondForce,
    "RGForce": rmsd.RGForce,
    "RMSDForce": rmsd.RMSDForce,
    "CustomNonbondedForce": CustomNonbondedForce,
    "CustomGBForce": CustomGBForce,
}
_NAMES = {kind: name for name, kind in CLASSES.items()}

Arrays = dict[str, NDArray[Any]]


# For `Input.openmm_system`, where OpenMM did not build the system as it is.
ON_DEMAND: Any = object()


class _OpenMMSystem:
    """A field that is written from the `system` beside it when it is first read, if `ON_DEMAND`."""

    def __get__(self, owner: Any, _: type) -> Any:
        if owner is None:
            return self
        if vars(owner)["openmm_system"] is ON_DEMAND:
            if importlib.util.find_spec("openmm") is None:
                return None
            from .to_openmm import to_openmm

            vars(owner)["openmm_system"] = to_openmm(owner.system, owner.positions)
        return vars(owner)["openmm_system"]

    def __set__(self, owner: Any, value: Any) -> None:
        vars(owner)["openmm_system"] = value


@dataclass(frozen=True)
class Input:
    """All that a run starts from.

    Attributes:
        system: With its topology, and the box that goes with `positions`.
        positions: (atoms, 3) in nm, with whole molecules.
        velocities: (atoms, 3) in nm/ps, or None if the input has none.
        openmm_system: The `openmm.System` that `system` was copied from, or else one that is
            written from it on first use, without its restraints. None for a prepared system, or
            if OpenMM is not installed.
        origin: How the system was built, for the header of a run and for the next stage.
        mdp: The mdp file that it was read with, if any. A prepared system does not keep it.
    """

    system: System
    positions: Floats
    velocities: Floats | None = None
    openmm_system: Any = field(default=None, repr=False, compare=False)
    origin: Origin = field(default_factory=Origin, repr=False)
    mdp: Mdp | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name in ("positions", "velocities")[: 1 if self.velocities is None else 2]:
            checked = atom_vectors(getattr(self, name), name, self.system.atoms)
            object.__setattr__(self, name, checked)

    def select(self, text: str) -> Indices:
        """The atoms of a selection, as `mlx_md.selection.select` finds them at these positions."""
        return select(self.system.topology, text, self.positions, self.system.box)


Input.openmm_system = _OpenMMSystem()


def write_prepared(path: PathLike, input: Input) -> None:
    """Write a new file, atomically, that `read_input` turns back into this input."""
    arrays: Arrays = {}
    names = ("system", "positions", "velocities", "origin")
    content = {name: _encode(getattr(input, name), name, arrays) for name in names}
    write_archive(path, _KIND, VERSION, content, arrays)


def read_prepared(path: PathLike) -> Input:
    archive = read_archive(path, _KIND, VERSION)
    with blame(path, Format.PREPARED):
        return Input(**{k: _decode(v, archive.arrays) for k, v in archive.content.items()})


def _encode(value: Any, name: str, arrays: Arrays) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if name.endswith(".dispersion") and is_on(value) and not value:
        return True  # a tail correction that is zero only until a parameter changes
    if isinstance(value, float) and not np.isfinite(value):  # which JSON has no number for
        return {"float": str(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray):
        arrays[name] = value
        return {"array": name}
    if isinstance(value, tuple | list | range):
        return [_encode(item, f"{name}.{n}", arrays) for n, item in enumerate(value)]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        # The keys are users' text, so they name no member of the archive.
        return {"keys": list(value), "values": _encode(list(value.values()), name, arrays)}
    if not is_dataclass(value) or type(value) not in _NAMES:
        raise ValueError(f"a prepared system cannot hold {name}, a {type(value).__name__}")
    parts = {f.name: getattr(value, f.name) for f in fields(value)}
    encoded = {key: _encode(part, f"{name}.{key}", arrays) for key, part in parts.items()}
    return {"class": _NAMES[type(value)], "fields": encoded}


def _decode(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "float" in value:
        return float(value["float"])
    if "array" in value:
        return arrays[value["array"]]
    if "keys" in value:
        return dict(zip(value["keys"], _decode(value["values"], arrays), strict=True))
    if value["class"] not in CLASSES:
        raise ValueError(f"it holds the unknown class {value['class']!r}")
    return CLASSES[value["class"]](**{k: _decode(v, arrays) for k, v in value["fields"].items()})
