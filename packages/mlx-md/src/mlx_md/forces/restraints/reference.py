"""How the reference positions of restraints move when the box changes."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...model.arrays import Floats, bounded_vectors
from ...system import System
from ...system.molecules import Complexes, middle_atoms
from ...system.restraints import Restraints
from ...system.whole import checked_positions
from ..interface import Setup
from .sets import atoms_of


def carried(
    system: System, sets: Sequence[Restraints], reference: Floats, box: Floats, new_box: Floats
) -> list[Floats]:
    """Where each set would take this `reference`, (atoms, 3) in nm, as the box changes."""
    atoms = [atoms_of(each.atoms, system).ravel() for each in sets]
    strain = np.linalg.solve(box, new_box) - np.eye(3)
    each_set = _anchored(system, sets, atoms, [reference] * len(sets), box)
    return [own + centers @ strain for own, centers in each_set]


def anchored(
    sets: Sequence[Restraints], atoms: Sequence[np.ndarray], setup: Setup
) -> Iterator[tuple[Floats, Floats]]:
    """For each set, which has these atoms: its reference, and for each atom of the system the point
    with which that scales. Both are (atoms, 3) in nm."""

    def reference_of(each: Restraints) -> Floats:
        if each.reference is None:
            return setup.positions
        if each.scaling == "com":
            return checked_positions(each.reference, setup.system, setup.box)
        return bounded_vectors(each.reference, "positions", setup.system.atoms)

    return _anchored(setup.system, sets, atoms, [*map(reference_of, sets)], setup.box)


def _anchored(
    system: System,
    sets: Sequence[Restraints],
    atoms: Sequence[np.ndarray],
    references: Sequence[Floats],
    box: Floats | None,
) -> Iterator[tuple[Floats, Floats]]:
    if box is None:
        yield from ((reference, np.zeros_like(reference)) for reference in references)
        return
    if rigid := [k for k, each in enumerate(sets) if each.scaling == "com"]:
        # In the body, a molecule is where the first set that restrains it has it.
        common = references[rigid[0]].copy()
        for k in reversed(rigid):
            own = np.isin(system.molecules, system.molecules[atoms[k]])
            common[own] = references[k][own]
        restrained = np.unique(np.concatenate([atoms[k] for k in rigid]))
        body, centers = one_body(system, restrained, common, box)
    for each, reference in zip(sets, references, strict=True):
        if each.scaling == "com":
            yield reference + np.rint((body - reference) @ np.linalg.inv(box)) @ box, centers
        else:
            yield reference, reference * (each.scaling == "all")


def one_body(
    system: System, restrained: np.ndarray, reference: Floats, box: Floats
) -> tuple[Floats, Floats]:
    """The reference with the restrained molecules in their nearest images, and for each atom the
    point with which it scales: their common centre, or else the middle of its own molecule."""
    molecules = system.molecules
    held = np.bincount(molecules[restrained], minlength=molecules.max() + 1) > 0
    middles, in_body = middle_atoms(molecules, reference), held[molecules]
    reference, leaders = Complexes(system, held).gather(reference, box)

    # Along each box vector, the body begins after the widest gap between its atoms.
    fractions = reference @ np.linalg.inv(box)
    ordered = np.sort(fractions[in_body] % 1, axis=0)
    gaps = np.diff(ordered, axis=0, append=ordered[:1] + 1)
    widest = gaps.argmax(axis=0), np.arange(3)
    first_atoms = np.unique(molecules, return_index=True)[1]
    images = np.floor(fractions[middles[first_atoms[leaders]]] - (ordered + gaps / 2)[widest])
    reference = reference - in_body[:, None] * (images - images[restrained[0]]) @ box

    centers = reference[middles]
    centers[in_body] = centers[restrained].mean(axis=0)
    return reference, centers
