"""A named implicit solvent for a system, with radii from its file or from OpenMM."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..forces.implicit import models
from ..forces.implicit.description import CustomGBForce
from ..model.arrays import Floats, floats
from ..model.units import in_units
from ..system import System
from .amber.sections import Sections
from .assembly import ANGSTROM
from .chemistry import find_water
from .from_openmm.custom_nonbonded import over_pairs
from .parameterised import ForceFieldOptions
from .reading import read_text

MOST_WATERS = 1000  # more are an explicit solvent


@dataclass(frozen=True, eq=False)
class ImplicitSolvent:
    """A named model of generalized Born, for `read_input` or `force_for`. See docs/implicit.md.

    Attributes:
        model: "HCT", "OBC1", "OBC2", "GBn" or "GBn2": AMBER's igb 1, 2, 5, 7 and 8.
        salt_molar: The concentration of a 1:1 salt, in mol/l.
        surface_tension: Of the surface term, in kJ/mol/nm². Zero leaves it out.
        permittivity: The solvent's. That of the solute is the system's `epsilon_r`.
        temperature: In K. It only sets the screening length of the salt.
        radii: (atoms,) in nm. By default a prmtop's, or else those that go with the model.
        scales: (atoms,) the factors by which atoms' spheres screen others. By default a prmtop's,
            or else the model's. GBn and GBn2 always default to their own.
    """

    model: str
    _: KW_ONLY
    salt_molar: float = 0.0
    surface_tension: float = models.SURFACE_TENSION
    permittivity: float = models.SOLVENT_PERMITTIVITY
    temperature: float = 298.15
    radii: Any = None
    scales: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", models.model_named(self.model))
        object.__setattr__(self, "temperature", in_units(self.temperature, "K"))
        least = {"salt_molar": 0, "surface_tension": 0, "permittivity": 1, "temperature": 1}
        for name, value in least.items():
            floats(self, name, (), value)
            object.__setattr__(self, name, float(getattr(self, name)))
        for name in "radii", "scales":
            if getattr(self, name) is not None:
                floats(self, name, (None,))

    def force_for(self, system: System) -> CustomGBForce:
        """The force to add to `system.forces`. It has the system's charges, cutoff and boundaries.

        It needs OpenMM and a topology, unless the model is HCT or OBC and has `radii` and `scales`.
        """
        own, model = system.nonbonded, models.MODELS[self.model]
        if (
            own is None
            or own.electrostatics not in ("coulomb", "reaction-field")
            or own.reaction_field[0]
        ):
            raise ValueError(
                "an implicit solvent needs charges that meet by plain Coulomb terms: the "
                "electrostatics coulomb, or a reaction field whose epsilon_rf is epsilon_r"
            )
        given = {"radius": self.radii, "scale": self.scales}
        values = {name: each for name, each in given.items() if each is not None}
        for name, each in values.items():
            if len(each) != system.atoms:
                raise ValueError(f"there are {system.atoms} atoms, and {len(each)} have a {name}")
        necks: dict[str, Any] = {}
        if model.neck or len(values) < 2:
            values, necks = _from_openmm(self.model, system, values)
        if len(small := np.flatnonzero(values["radius"] <= model.offset)):
            radius = values["radius"][small[0]]
            raise ValueError(
                f"atom {small[0]} has a radius of {radius:g} nm, too small for a solvent"
            )
        return models.generalized_born(
            self.model,
            {"charge": own.charges, **values},
            cutoff=own.cutoff,
            necks=necks,
            solute_permittivity=own.epsilon_r,
            solvent_permittivity=self.permittivity,
            kappa=models.debye_kappa(self.salt_molar, self.permittivity, self.temperature),
            surface_tension=self.surface_tension,
        )


def _from_openmm(
    model: str, system: System, given: dict[str, Floats]
) -> tuple[dict[str, Floats], dict[str, Any]]:
    """Each atom's values, and the tables of the necks, from the classes of its implicit/*.xml."""
    from openmm.app.internal import customgbforces

    if system.topology is None:
        raise ValueError(f"the radii and other values of {model} need a system with a topology")
    force = getattr(customgbforces, f"GBSA{model}Force")()
    try:
        standard = np.array(force.getStandardParameters(system.topology.to_openmm()))
    except IndexError:
        raise ValueError("a hydrogen has no bond, on which its radius would depend") from None
    values = dict(zip(("radius", "scale", "alpha", "beta", "gamma"), standard.T, strict=False))
    values |= given
    if not models.MODELS[model].neck:
        return values, {}
    if len(outside := np.flatnonzero((values["radius"] < 0.1) | (values["radius"] > 0.2))):
        raise ValueError(
            f"{model} takes radii from 0.1 to 0.2 nm, and atom {outside[0]} has "
            f"{values['radius'][outside[0]]:g}: in tleap, set PBRadii to "
            + ("mbondi3" if model == "GBn2" else "bondi")
        )
    force.addParticles(np.column_stack([np.zeros(system.atoms), *values.values()]))
    force.finalize()
    read = over_pairs(force)
    necks = {"neck_height": read["functions"]["getm0"], "neck_place": read["functions"]["getd0"]}
    return values | {"size": read["per_atom"]["radindex"]}, necks


def has_solvent(system: System) -> bool:
    return any(isinstance(force, CustomGBForce) for force in system.forces)


def options_for_solvent(options: ForceFieldOptions) -> ForceFieldOptions:
    """With plain Coulomb terms, which a cutoff only shifts."""
    if options.electrostatics not in (None, "coulomb") or options.epsilon_rf is not None:
        raise ValueError("an implicit solvent takes the place of PME or a reaction field")
    if options.cutoff is None or options.electrostatics:
        return replace(options, electrostatics="coulomb")
    return replace(options, electrostatics="reaction-field", epsilon_rf=options.epsilon_r or 1.0)


def with_solvent(
    system: System, solvent: ImplicitSolvent | None, prmtop: Path | None
) -> tuple[System, list[str]]:
    """The system in `solvent`, or if None in that of its force field, and notes for the header."""
    names = system.topology
    assert names is not None
    if (waters := len(find_water(names.atomic_numbers, names.bonds))) > MOST_WATERS:
        raise ValueError(f"it has {waters} water molecules; an implicit solvent takes their place")
    if system.nonbonded and system.nonbonded.cutoff < math.inf:
        system = replace(system, nonbonded=replace(system.nonbonded, rf_exclusions=False))
    if solvent is None:
        return system, []
    if has_solvent(system):
        raise ValueError("its force field has an implicit solvent already")
    source = "as given" if solvent.radii is not None else "the model's own"
    if prmtop is not None:
        file, atoms = Sections(read_text(prmtop)), system.atoms
        if solvent.radii is None and "RADII" in file:
            solvent = replace(solvent, radii=file.floats("RADII", atoms) * ANGSTROM)
            source = "from the prmtop"
        if solvent.scales is None and "SCREEN" in file and not models.MODELS[solvent.model].neck:
            solvent = replace(solvent, scales=file.floats("SCREEN", atoms))
    note = (
        f"implicit solvent {solvent.model}, with {solvent.salt_molar:g} M salt, a surface tension "
        f"of {solvent.surface_tension:g} kJ/mol/nm^2, and radii {source}"
    )
    return replace(system, forces=(*system.forces, solvent.force_for(system))), [note]
