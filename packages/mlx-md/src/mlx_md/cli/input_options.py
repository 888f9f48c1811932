"""The options that say what is simulated, and on which device."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import mlx.core as mx
import typer

from ..files import Input, Preparation, read_input
from ..files.formats import Format, identify
from ..files.mdp import Mdp
from ..files.reading import FileError
from ..files.run_files import run_folder_of
from ..files.solvent import ImplicitSolvent
from ..jobs import RunFolder
from ..jobs.reference import with_reference
from ..model.box import volume_of
from ..selection import matching
from ..simulation import GRAMS_PER_ML
from .arguments import option

Device = Annotated[
    Literal["auto", "cpu", "gpu"], typer.Option(help="With auto, the GPU if there is one.")
]
AllowVacuum = Annotated[
    bool,
    typer.Option("--allow-vacuum", help="Accept a protein with no solvent in a periodic box."),
]
# In g/ml. A box lacks solvent below the first, or below the second if most of its mass is solute.
_NEARLY_EMPTY, _LIQUID = 0.2, 0.85


def use_device(device: str) -> None:
    if device == "gpu" and not (mx.is_available(mx.gpu) and mx.device_count(mx.gpu)):
        raise ValueError(
            "--device gpu: MLX finds no GPU here. It needs Apple silicon, or an NVIDIA GPU and "
            "mlx-md installed with the extra [cuda12] or [cuda13]"
        )
    if device != "auto":
        mx.set_default_device(mx.Device(mx.gpu if device == "gpu" else mx.cpu))


@dataclass(frozen=True)
class InputOptions:
    topology: Annotated[
        Path,
        typer.Argument(
            metavar="TOPOLOGY",
            help="prmtop, PSF, GROMACS top, PDB, mmCIF, OpenMM System XML, prepared system, or "
            "a run: its folder if it has finished, or a state or checkpoint in it.",
        ),
    ]
    coordinates: Annotated[
        Path | None,
        typer.Argument(
            metavar="COORDINATES",
            help="PDB, mmCIF, GRO, AMBER or CHARMM coordinates or restart, OpenMM State XML, "
            "checkpoint, or the folder of a finished run.",
        ),
    ] = None
    params: Annotated[
        list[Path] | None, option("Input", "FILE...", "CHARMM parameter files, for a PSF.")
    ] = None
    forcefield: Annotated[
        list[Path] | None,
        option("Input", "XML...", "OpenMM force fields, for a PDB or mmCIF file."),
    ] = None
    include: Annotated[
        list[Path] | None, option("Input", "DIR...", "Where a GROMACS topology's includes are.")
    ] = None
    mdp: Annotated[
        Path | None,
        option("Input", "FILE", "GROMACS settings for this stage. Other options win over them."),
    ] = None
    define: Annotated[
        list[str] | None,
        option("Input", "NAME[=VALUE]", "A macro for a GROMACS topology. May be repeated."),
    ] = None
    index: Annotated[
        Path | None,
        option("Input", "FILE.ndx", "Index groups, for selections and --mdp.", "the last stage's"),
    ] = None
    box_nm: Annotated[
        list[float] | None,
        option(
            "Input",
            "A B C",
            "Box lengths, then perhaps three angles; or three vectors.",
            "the files'",
        ),
    ] = None
    cutoff_nm: Annotated[
        float | None,
        option(
            "Nonbonded",
            "R",
            "Cutoff of the pair terms.",
            "0.9, 1.2 for CHARMM36, or none without a box",
        ),
    ] = None
    switch_nm: Annotated[
        float | None,
        option(
            "Nonbonded", "R", "Where a Lennard-Jones switch starts.", "none, or 1.0 for CHARMM36"
        ),
    ] = None
    lj_modifier: Annotated[
        str | None,
        option(
            "Nonbonded",
            "KIND",
            "none, shift, switch, force-switch, or pme for LJ-PME.",
            "none, or force-switch for CHARMM36",
        ),
    ] = None
    tail_correction: Annotated[
        bool | None,
        typer.Option(
            "--tail-correction/--no-tail-correction",
            help="For Lennard-Jones beyond the cutoff. Default: on, but not for CHARMM36, a PSF "
            "or LJ-PME.",
            show_default=False,
            rich_help_panel="Nonbonded",
        ),
    ] = None
    electrostatics: Annotated[
        Literal["pme", "ewald", "reaction-field", "coulomb"] | None,
        option(
            "Nonbonded",
            "KIND",
            "pme, ewald, reaction-field, or coulomb for no box and no cutoff.",
            "pme if there is a box",
        ),
    ] = None
    epsilon_r: Annotated[
        float | None, option("Nonbonded", "E", "Relative permittivity of all Coulomb terms.", "1")
    ] = None
    epsilon_rf: Annotated[
        float | None,
        option("Nonbonded", "E", "That beyond the cutoff of a reaction field.", "infinite"),
    ] = None
    implicit: Annotated[
        str | None,
        option("Nonbonded", "NAME", "Implicit solvent: HCT, OBC1, OBC2, GBn or GBn2.", "none"),
    ] = None
    salt_molar: Annotated[
        float | None,
        option("Nonbonded", "C", "Salt, for --implicit or prepare --solvate.", "0, or 0.15"),
    ] = None
    no_surface_term: Annotated[
        bool,
        typer.Option(
            "--no-surface-term",
            help="Leave out an implicit solvent's nonpolar term.",
            rich_help_panel="Nonbonded",
        ),
    ] = False
    ewald_tolerance: Annotated[
        float | None,
        option("Nonbonded", "E", "Relative force error that sets PME's parameters.", "5e-4"),
    ] = None
    hydrogen_mass: Annotated[
        float | None,
        option(
            "Input",
            "M",
            "Repartition to this mass; 1.5 allows 4 fs.",
            "as in the last stage, or unchanged",
        ),
    ] = None
    constraints: Annotated[
        Literal["none", "hbonds", "allbonds"] | None,
        option("Input", "KIND", "none, hbonds or allbonds.", "hbonds"),
    ] = None
    flexible_water: Annotated[
        bool,
        typer.Option("--flexible-water", help="Do not hold water rigid.", rich_help_panel="Input"),
    ] = False
    restraint_reference: Annotated[
        Path | None,
        option(
            "Restraints",
            "PATH",
            "Coordinates to restrain to, or a restrained run whose reference to keep.",
            "the input's",
        ),
    ] = None

    @cached_property
    def mdp_file(self) -> Mdp | None:
        return None if self.mdp is None else Mdp(self.mdp)

    def read(self, preparation: Preparation | None = None) -> Input:
        start = self.read_files(self.hydrogen_mass, preparation)
        if self.restraint_reference is None:
            return start
        return with_reference(start, self.restraint_reference)[0]

    def read_files(
        self, hydrogen_mass: float | None, preparation: Preparation | None = None
    ) -> Input:
        """Without the reference of the restraints."""
        for path in filter(None, (self.topology, self.coordinates)):
            RunFolder(path).check_single()
        box: Any = self.box_nm or None
        if box and len(box) not in (3, 6, 9):
            raise ValueError(f"--box-nm takes 3, 6 or 9 numbers, not {len(box)}")
        return read_input(
            self.topology,
            self.coordinates,
            params=self.params or (),
            forcefield=self.forcefield or (),
            include_dirs=self.include or (),
            box=[box[:3], box[3:6], box[6:]] if box and len(box) == 9 else box,
            cutoff=self.cutoff_nm,
            switch=self.switch_nm,
            ewald_tolerance=self.ewald_tolerance,
            hydrogen_mass=hydrogen_mass,
            constraints=self.constraints,
            mdp=self.mdp_file,
            defines=self.define or (),
            index=self.index,
            flexible_water=self.flexible_water,
            lj_modifier=self.lj_modifier,
            tail_correction=self.tail_correction,
            electrostatics=self.electrostatics,
            epsilon_r=self.epsilon_r,
            epsilon_rf=self.epsilon_rf,
            implicit=self._solvent(salt_is_used=bool(preparation and preparation.solvate)),
            preparation=preparation,
        )

    def _solvent(self, salt_is_used: bool) -> ImplicitSolvent | None:
        if self.implicit is None:
            if (self.salt_molar is not None and not salt_is_used) or self.no_surface_term:
                raise ValueError("each of --salt-molar and --no-surface-term goes with --implicit")
            return None
        solvent = ImplicitSolvent(self.implicit, salt_molar=self.salt_molar or 0.0)
        return replace(solvent, surface_tension=0.0) if self.no_surface_term else solvent


def check_solvent(source: InputOptions, start: Input, allow_vacuum: bool) -> None:
    """Refuse a protein or nucleic acid in an empty box, unless an earlier command accepted it."""
    system, paths = start.origin.thawed(start.system), (source.topology, source.coordinates)
    if allow_vacuum or system.box is None or system.topology is None:
        return
    density = system.masses.sum() * GRAMS_PER_ML / volume_of(system.box)
    if density >= _LIQUID or any(map(run_folder_of, filter(None, paths))):
        return
    share = (
        system.masses[matching(system.topology, "protein or nucleic")].sum() / system.masses.sum()
    )
    lacks_solvent = share > 0.5 or (share and density < _NEARLY_EMPTY)
    if lacks_solvent and identify(source.topology) is not Format.PREPARED:
        raise FileError(
            source.topology,
            f"its periodic box has too little solvent around the solute, at {density:.2g} g/ml. "
            "Add water with 'mlx-md prepare --solvate', or give --implicit NAME, or "
            "--electrostatics coulomb for a vacuum with no box. --allow-vacuum runs it as it is",
        )
