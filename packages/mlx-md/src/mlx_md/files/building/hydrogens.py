"""Which residues are protonated, and their hydrogens from OpenMM's Modeller."""

from collections.abc import Mapping

import numpy as np

from ...model.arrays import Floats
from ...model.distances import nearest_distances
from ...model.topology import Names, in_water_residue
from ..names import STANDARD_RESIDUES
from ..pdb_input.structure import NONMETALS
from .fixer import cpu_platform
from .model import Model, Say

NEUTRAL_PH = 7.0
# Names that state a residue's protonation: its name in the PDB, and Modeller's for that state.
NAMED_STATES = {
    **dict.fromkeys(("HID", "HSD", "HISD", "HISA"), ("HIS", "HID")),
    **dict.fromkeys(("HIE", "HSE", "HISE", "HISB"), ("HIS", "HIE")),
    **dict.fromkeys(("HIP", "HSP", "HISH", "HISP"), ("HIS", "HIP")),
    **dict.fromkeys(("ASH", "ASPP", "ASPH"), ("ASP", "ASH")),
    **dict.fromkeys(("GLH", "GLUP", "GLUH"), ("GLU", "GLH")),
    **dict.fromkeys(("LYN", "LSN", "LYSN"), ("LYS", "LYN")),
    "CYM": ("CYS", "CYX"),
}
_TO_HYDROGEN, _TO_METAL = 0.125, 0.27  # nm, at most, from an atom that is bound to it
# The names of the states that are worth a mention, by which of these hydrogens a residue has.
_STATES: dict[str, tuple[tuple[str, ...], dict[tuple[int, ...], str]]] = {
    "HIS": (("HD1", "HE2"), {(1, 0): "HID", (0, 1): "HIE", (1, 1): "HIP", (0, 0): "HIN"}),
    "ASP": (("HD2",), {(1,): "ASH"}),
    "GLU": (("HE2",), {(1,): "GLH"}),
    "LYS": (("HZ3",), {(0,): "LYN"}),
    "CYS": (("HG",), {(0,): "CYM"}),
}


def chosen_states(model: Model, file_names: Names, by_hydrogens: bool) -> list[str | None]:
    """For each residue, Modeller's name for its state, or None to leave that to the pH.

    A name in `file_names` comes first, then perhaps the residue's hydrogens, and then a metal,
    which takes the place of a hydrogen on a cysteine or histidine.
    """
    numbers, residues = model.topology.atomic_numbers, model.topology.atom_residues
    metals = model.positions[~np.isin(numbers, NONMETALS)]
    on_metal = np.isfinite(nearest_distances(model.positions, metals, None, _TO_METAL))

    def state(residue: int, name: str) -> str | None:
        atoms, own = model.atoms[residue], slice(*np.searchsorted(residues, [residue, residue + 1]))
        hydrogens: Floats = model.positions[own][(numbers[own] == 1) & by_hydrogens]

        def protons(*names: str) -> int:
            places = model.positions[[atoms[each] for each in names if each in atoms]]
            return int((np.linalg.norm(places[:, None] - hydrogens, axis=2) < _TO_HYDROGEN).sum())

        def bound(atom: str) -> bool:
            return atom in atoms and bool(on_metal[atoms[atom]])

        if name == "HIS":
            delta, epsilon = protons("ND1") > 0, protons("NE2") > 0
            if not (delta or epsilon):
                delta, epsilon = bound("NE2"), bound("ND1") and not bound("NE2")
            return (None, "HID", "HIE", "HIP")[delta + 2 * epsilon]
        evidence = {
            "ASP": ("ASH", protons("OD1", "OD2") > 0),
            "GLU": ("GLH", protons("OE1", "OE2") > 0),
            "LYS": ("LYN", protons("NZ") == 2),
            "CYS": ("CYX", bound("SG")),
        }
        return evidence[name][0] if evidence[name][1] else None

    names = enumerate(zip(model.topology.residue_names.tolist(), file_names.tolist(), strict=True))
    return [
        NAMED_STATES[given][1]
        if given in NAMED_STATES
        else state(n, name)
        if name in _STATES
        else None
        for n, (name, given) in names
    ]


def stripped(model: Model) -> tuple[Model, int]:
    """Less the hydrogens of standard residues, which programs name variously, and their count.

    A water that has both keeps them.
    """
    topology, numbers = model.topology, model.topology.atomic_numbers
    standard = np.isin(topology.residue_names, list(STANDARD_RESIDUES))[topology.atom_residues]
    gone = standard & (numbers == 1) & ~in_water_residue(numbers, topology.atom_residues)
    return model.keeping(~gone), int(gone.sum())


def added(
    bare: Model, states: Mapping[int, str | None], ph: float | None, replaced: int, say: Say
) -> Model:
    """`states` is by residue. `replaced` is the count of hydrogens that the file had."""
    modeller, used = bare.modeller(), NEUTRAL_PH if ph is None else ph
    variants = [states.get(residue) for residue in range(len(bare.atoms))]
    modeller.addHydrogens(pH=used, variants=variants, platform=cpu_platform())
    model = _without_false_ends(Model.from_openmm(modeller))
    text = f"{model.topology.atoms - bare.topology.atoms:,} added at pH {used:g}"
    if replaced:
        text += f", in place of the file's {replaced:,}" + ", whose protonation is kept" * (
            ph is None
        )
    say("hydrogens", text)
    _describe_states(model, say)
    return model


def _without_false_ends(model: Model) -> Model:
    """Modeller takes the first residue of any chain for a free end, even in a cyclic peptide."""
    topology, kept = model.topology, np.ones(model.topology.atoms, bool)
    nitrogens = model.links[topology.atom_names[model.links] == "N"]
    for residue in topology.atom_residues[nitrogens].tolist():
        atoms = model.atoms[residue]
        if {"CA", "H2", "H3"} <= atoms.keys():
            kept[[atoms["H2"], atoms["H3"]]] = False
    return model.keeping(kept)


def _describe_states(model: Model, say: Say) -> None:
    """The histidines, the residues that differ from their state at pH 7, and the disulfides."""
    topology = model.topology
    found: dict[str, list[str]] = {}
    bridges = model.links[(topology.atom_names[model.links] == "SG").all(axis=1)]
    bridged = topology.atom_residues[model.links[topology.atom_names[model.links] == "SG"]]
    for residue, name in enumerate(topology.residue_names.tolist()):
        hydrogens, states = _STATES.get(name, ((), {}))
        present = tuple(int(each in model.atoms[residue]) for each in hydrogens)
        if present in states and residue not in bridged:
            found.setdefault(states[present], []).append(model.label(residue).split()[1])
    pairs = topology.atom_residues[bridges].tolist()
    for state, where in found.items():
        say("protonation", f"{state} at {', '.join(where)}")
    say("disulfides", ", ".join(f"{model.label(a)} to {model.label(b)}" for a, b in pairs))
