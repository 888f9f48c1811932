"""The options that say what is simulated, and on which device."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import mlx.core as mx
import typer

from ..files import Input, read_input
from ..files.reading import FileError
from ..jobs import RunFolder
from .arguments import option

Device = Annotated[
    Literal["auto", "cpu", "gpu"], typer.Option(help="With auto, the GPU if there is one.")
]


def use_device(device: str) -> None:
    if device == "gpu" and not (mx.is_available(mx.gpu) and mx.device_count(mx.gpu)):
        raise ValueError(
            "--device gpu: MLX finds no GPU here. It needs Apple silicon, or an NVIDIA GPU and "
            "mlx-md installed with the extra [cuda12] or [cuda13]"
        )
    if device != "auto":
        mx.set_default_device(mx.Device(mx.gpu if device == "gpu" else mx.cpu))


def check_new_file(path: Path) -> None:
    """Before slow work whose result would go there."""
    if os.path.lexists(path):
        raise FileError(path, "exists already, and is never overwritten; choose another name")
    if not path.parent.is_dir():
        raise FileError(path, f"cannot be written: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise FileError(path, "cannot be written: its folder is read-only")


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
    box_nm: Annotated[
        list[float] | None,
        option(
            "Input",
            "A B C",
            "Box lengths, then perhaps three angles; or three vectors.",
            "the files'",
        ),
    ] = None
    cutoff_nm: Annotated[float | None, option("Input", "R", "Cutoff of the pair terms.", "0.9")] = (
        None
    )
    switch_nm: Annotated[
        float | None, option("Input", "R", "Where Lennard-Jones starts to be switched off.", "none")
    ] = None
    ewald_tolerance: Annotated[
        float | None,
        option("Input", "E", "Relative force error that sets PME's parameters.", "5e-4"),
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
        option("Input", "KIND", "none, hbonds or allbonds. Water is always rigid.", "hbonds"),
    ] = None

    def read(self) -> Input:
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
            hydrogen_mass=self.hydrogen_mass,
            constraints=self.constraints,
        )
