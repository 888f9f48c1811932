"""What is to be done to a structure."""

import math
from dataclasses import dataclass

from ...model.units import in_units

_CHOICES = {
    "gaps": (None, "cap", "break"),
    "box_shape": (None, "dodecahedron", "octahedron", "cube"),
    "cation": (None, "Li", "Na", "K", "Rb", "Cs"),
}
# The least and the greatest value.
_RANGES = {"ph": (0, 14), "salt_molar": (0, 4), "padding": (0.3, 6), "seed": (1, 2**31 - 1)}


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """Give it to `mlx_md.read_input` with a PDB or mmCIF file, to complete that structure.

    Missing atoms, hydrogens and the force field's extra sites are always added.

    Attributes:
        solvate: Whether water and ions are added too, in a new box.
        ph: Sets each residue's protonation, unless its name does, as HIP or ASH. By default it is
            7, and the file's own hydrogens also count.
        salt_molar: Beyond the ions that make the system neutral. By default 0.15.
        padding: Half the least distance, in nm, between the solute and its images, however it
            turns. By default 1.
        box_shape: "dodecahedron" (the default), "octahedron" or "cube".
        cation: "Na" (the default), "K", "Li", "Rb" or "Cs". The anion is chloride.
        remove: A selection of atoms to leave out, such as "resname SO4 GOL".
        replace_nonstandard: Whether a modified residue that has no parameters becomes its parent,
            as MSE becomes MET.
        gaps: Where residues are missing within a chain: "cap" the two ends with NME and ACE, or
            "break" the chain and leave them charged. By default a gap is refused.
        seed: Of the places of new atoms and of ions.
    """

    solvate: bool = True
    ph: float | None = None
    salt_molar: float | None = None
    padding: float | None = None
    box_shape: str | None = None
    cation: str | None = None
    remove: str | None = None
    replace_nonstandard: bool = False
    gaps: str | None = None
    seed: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "padding", in_units(self.padding, "nm"))
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                listed = ", ".join(filter(None, choices))
                raise ValueError(f"{name} must be one of {listed}, not {value!r}")
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not (math.isfinite(value) and least <= value <= most):
                unit = " nm" * (name == "padding")
                raise ValueError(f"{name} must be from {least} to {most}{unit}, not {value}")
        for name in "salt_molar", "padding", "box_shape", "cation":
            if getattr(self, name) is not None and not self.solvate:
                raise ValueError(f"{name} has no effect unless the structure is solvated")
