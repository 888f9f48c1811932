"""Water and ions around a structure, from OpenMM's Modeller."""

import itertools
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
import scipy

from ...model.arrays import Floats
from ...model.box import checked_box, least_width, standard_form, volume_of
from ...model.distances import nearest_distances
from ...selection import Mask
from ..limits import check_size
from .chains import in_solvent
from .model import Model, Say, counted
from .options import Preparation

PADDING, SALT_MOLAR, BOX_SHAPE = 1.0, 0.15, "dodecahedron"
# The box vectors of each, for images that are 1 nm apart.
_SHAPES = {
    "dodecahedron": [[1, 0, 0], [0, 1, 0], [1 / 2, 1 / 2, 2**0.5 / 2]],
    "octahedron": [[1, 0, 0], [1 / 3, 8**0.5 / 3, 0], [-1 / 3, 2**0.5 / 3, 6**0.5 / 3]],
    "cube": np.eye(3).tolist(),
}
# Modeller's box of water with as many sites. The force field then gives them its own geometry.
_WATER_BOXES = {3: "tip3p", 4: "tip4pew", 5: "tip5p"}
FIRST_SHELLS = 0.5  # nm from the solute, within which the file's water and ions are kept
_CONTACT = 0.3  # nm between images, at least
_ROOM_TO_SHRINK = 1.12  # of the least width, as a barostat has yet to find the density
_SITES_PER_NM3 = 100
ADD_WATER_MODEL = (
    "add a water model, such as amber14/tip3p.xml, amber19/opc.xml or charmm36/water.xml"
)


def without_far_solvent(model: Model, say: Say) -> Mask:
    """(atoms,) all but the water and ions that would make the new box much larger."""
    topology, residues = model.topology, model.topology.atom_residues
    solvent, heavy = in_solvent(model), topology.atomic_numbers > 1
    solute = model.positions[~solvent & heavy]
    near = np.isfinite(nearest_distances(model.positions, solute, None, FIRST_SHELLS)) & heavy
    kept = np.isin(residues, residues[near | ~solvent])
    far, own = (
        counted(topology.residue_names[np.unique(residues[m])]) for m in (~kept, kept & solvent)
    )
    say("removed", far and f"{far}, over {FIRST_SHELLS:g} nm from the solute")
    say("kept", own)
    return kept


def _new_box(model: Model, options: Preparation, given: Floats | None, cutoff: float) -> Floats:
    """The box that is given, or the smallest that has the padding and suits the cutoff, in nm."""
    if given is not None:
        if options.padding or options.box_shape:
            raise ValueError("give a box, or a padding and a shape, but not both")
        box = checked_box(standard_form(given)[0], cutoff)
        shifts = np.array(list(itertools.product((-1, 0, 1), repeat=3))[:13]) @ box
        images = (model.positions + shifts[:, None]).reshape(-1, 3)
        if np.isfinite(nearest_distances(images, model.positions, None, _CONTACT)).any():
            raise ValueError("in the box that is given, the structure overlaps its own images")
        return box
    solute = model.positions[~in_solvent(model)]
    unit = np.array(_SHAPES[options.box_shape or BOX_SHAPE], np.float64)
    width: float = max(
        _diameter(solute) + 2 * (options.padding or PADDING),
        _diameter(model.positions) + _CONTACT,
        _ROOM_TO_SHRINK * 2 * cutoff / least_width(unit),
    )
    return width * unit


def solvated(
    model: Model,
    forcefield: Any,
    options: Preparation,
    given: Floats | None,
    cutoff: float,
    say: Say,
) -> tuple[Model, Floats]:
    """Also returns the box. The structure comes first, and is moved to the middle."""
    from openmm import Vec3, unit

    box = _new_box(model, options, given, cutoff)
    salt = SALT_MOLAR if options.salt_molar is None else options.salt_molar
    check_size(round(_SITES_PER_NM3 * volume_of(box)), Path("the solvated structure"))
    middle = (model.positions.min(axis=0) + model.positions.max(axis=0)) / 2
    modeller = Model(model.topology, model.positions - middle + box.sum(axis=0) / 2).modeller()
    modeller.addSolvent(
        forcefield,
        model=_water_box(forcefield),
        boxVectors=tuple(Vec3(*vector) for vector in box.tolist()),
        positiveIon=f"{options.cation or 'Na'}+",
        ionicStrength=salt * unit.molar,
    )
    full = _with_solvent_numbered(Model.from_openmm(modeller), model)
    if given is None:
        say(
            "new box",
            f"{options.box_shape or BOX_SHAPE}, padded by {options.padding or PADDING:g} nm",
        )
    new = counted(full.topology.residue_names[len(model.atoms) :])
    say("solvent", f"{new} added, for no net charge and {salt:g} M salt")
    return full, box


def _diameter(points: Floats) -> float:
    if len(points) > 1000:
        points = points[scipy.spatial.ConvexHull(points, qhull_options="QJ").vertices]
    return float(scipy.spatial.distance.pdist(points).max(initial=0))


def _water_box(forcefield: Any) -> str:
    from openmm import Vec3, app, unit

    topology = app.Topology()
    water = topology.addResidue("HOH", topology.addChain())
    oxygen = topology.addAtom("O", app.element.oxygen, water)
    for name in "H1", "H2":
        topology.addBond(oxygen, topology.addAtom(name, app.element.hydrogen, water))
    probe = app.Modeller(
        topology, [Vec3(0, 0, 0), Vec3(0.1, 0, 0), Vec3(0, 0.1, 0)] * unit.nanometer
    )
    try:
        probe.addExtraParticles(forcefield)
        return _WATER_BOXES[probe.topology.getNumAtoms()]
    except (ValueError, KeyError):
        raise ValueError(f"the force field has no water; {ADD_WATER_MODEL}") from None


def _with_solvent_numbered(model: Model, solute: Model) -> Model:
    """With residue numbers and chains that no selection of the solute's own would take in."""
    topology, old = model.topology, solute.topology
    last = max((int(text) for text in old.residue_ids.tolist() if text.isdecimal()), default=0)
    numbers = last + 1 + np.arange(len(topology.residue_ids) - len(old.residue_ids))
    letter = next((each for each in "W" + ascii_uppercase if each not in old.chain_ids), "W")
    chains = [letter] * (len(topology.chain_ids) - len(old.chain_ids))
    return model.changing(
        residue_ids=np.array([*old.residue_ids, *map(str, numbers)]),
        chain_ids=np.array([*old.chain_ids, *chains]),
    )
