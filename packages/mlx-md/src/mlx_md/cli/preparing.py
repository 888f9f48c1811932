"""The prepare command."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..files import Input, Preparation, write_pdb, write_prepared
from ..files.reading import FileError, noting_inputs
from ..files.writing import check_new_file
from ..jobs.header import as_text, describe_box, describe_composition, describe_net_charge
from ..model.text import printable
from .arguments import flag, option
from .console import say, shell_word
from .input_options import AllowVacuum, Device, InputOptions, check_solvent, use_device
from .records import with_record

_PANEL = "Completing a PDB or mmCIF file"
_OF_SOLVENT = ("padding_nm", "box_shape", "cation")


@dataclass(frozen=True)
class Completion:
    """None or False stands for an option that was not given."""

    solvate: Annotated[
        bool, flag(_PANEL, "--solvate", "Add missing atoms, hydrogens, water and ions.")
    ] = False
    repair: Annotated[bool, flag(_PANEL, "--repair", "Add only missing atoms and hydrogens.")] = (
        False
    )
    ph: Annotated[
        float | None, option(_PANEL, "X", "Of the protonation.", "the file's hydrogens, or 7")
    ] = None
    padding_nm: Annotated[
        float | None, option(_PANEL, "D", "The least water on each side of the solute.", "1")
    ] = None
    box_shape: Annotated[
        Literal["dodecahedron", "octahedron", "cube"] | None,
        option(_PANEL, "SHAPE", "dodecahedron, octahedron or cube.", "dodecahedron"),
    ] = None
    cation: Annotated[
        Literal["Na", "K", "Li", "Rb", "Cs"] | None,
        option(_PANEL, "ION", "Na, K, Li, Rb or Cs, beside chloride.", "Na"),
    ] = None
    remove: Annotated[
        str | None, option(_PANEL, "SELECTION", "Leave these out, such as 'resname SO4 GOL'.")
    ] = None
    replace_nonstandard: Annotated[
        bool, flag(_PANEL, "--replace-nonstandard", "Turn MSE into MET, and the like.")
    ] = False
    gaps: Annotated[
        Literal["cap", "break"] | None,
        option(_PANEL, "WAY", "At a missing loop: cap its ends, or break the chain.", "refuse it"),
    ] = None
    seed: Annotated[int | None, option(_PANEL, "S", "Of new atoms' and ions' places.", "1")] = None

    def preparation(self, salt_molar: float | None) -> Preparation | None:
        given = {k: v for k, v in asdict(self).items() if v is not None and v is not False}
        for name in () if self.solvate else given:
            if name in _OF_SOLVENT or not self.repair:
                needed = "--solvate" + " or --repair" * (name not in _OF_SOLVENT)
                raise ValueError(f"--{name.replace('_', '-')} needs {needed}")
        if not given:
            return None
        given.pop("repair", None)
        given |= {"solvate": self.solvate, "padding": given.pop("padding_nm", None)}
        return Preparation(**given, salt_molar=salt_molar if self.solvate else None)


def prepare(
    source: InputOptions,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new file, such as system.mlxmd.")],
    completion: Completion,
    pdb: Annotated[
        Path | None, typer.Option(metavar="FILE.pdb", help="Also save the atoms, to look at.")
    ] = None,
    allow_vacuum: AllowVacuum = False,
    device: Device = "auto",
) -> None:
    """Complete and solvate a structure, or save any system as one file."""
    use_device(device)
    preparation = completion.preparation(source.salt_molar)
    for path in filter(None, (out, pdb)):
        check_new_file(path)
    if pdb and pdb.resolve() == out.resolve():
        raise FileError(pdb, "--pdb and --out need two files")
    with noting_inputs() as opened:
        start = source.read(preparation)
    check_solvent(source, start, allow_vacuum)
    write_prepared(out, with_record(start, source, opened))
    if pdb:
        assert start.system.topology
        write_pdb(pdb, start.system.topology, start.positions, start.system.box)
    if preparation:
        say(_describe(start) + "\n")
    say(f"{printable(str(out))}: {start.system.atoms:,} atoms")
    if preparation:
        length = "--pressure 1 " * preparation.solvate + "--time-ns 1"
        say(
            f"It needs minimizing first: mlx-md run {shell_word(out)} --minimize {length} --out run"
        )


def _describe(start: Input) -> str:
    changes = "\n".join(as_text({heading: text}) for heading, text in start.origin.changes)
    result = {
        "force field": start.origin.force_field,
        "composition": describe_composition(start.system.topology),
        "net charge": describe_net_charge(start.system),
        "box": describe_box(start.system.box),
    }
    return f"{changes}\n\n{as_text(result)}"
