"""What is compared with sander: systems built from AmberTools' data, and the reference cases."""

import json
import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from .results import Case, Refused, Result, call
from .sander import compare_files, distort, minimize

PRMTOP, START, RESTART = Path("system.parm7"), Path("start.rst7"), Path("system.rst7")

_AMINO_ACIDS = "PRO ALA ARG ASN ASP CYS GLN GLU GLY HIE ILE LEU LYS MET PHE SER THR TRP TYR VAL"
PEPTIDE = "m = sequence { ACE ALA LYS PRO TRP ASP NME }"
_SUGAR = "m = sequence { ROH 4GB 0YB }"
_LIPID = "m = sequence { PA PC OL }"
_ONE_OF_EACH = f"m = sequence {{ ACE {_AMINO_ACIDS} NME }}"


def cases(shared: Path | None) -> Iterator[Case]:
    for row, systems in _SYSTEMS.items():
        for name, (script, edits) in systems.items():
            yield Case(row, name, partial(built, script, edits))
            yield Case(row, f"{name}, flexible", partial(built, script, edits, flexible=True))
    for file in sorted(shared.glob("*/case.json")) if shared else []:
        case, name = json.loads(file.read_text()), file.parent.name
        top, start = (file.parent / case[key] for key in ("topology", "coordinates"))
        if case["format"] == "amber":
            yield Case(name, "as it is", partial(compare_files, prmtop=top, restart=start))
        elif case["format"] == "charmm":
            params = [file.parent / each for each in case["parameters"]]
            run = partial(chamber, top, params, start, np.diag(case["box"]))
            yield Case(f"{name}, as a CHAMBER file", "converted by ParmEd", run)
            yield Case(f"{name}, as a PSF", "beside its CHAMBER file", partial(run, as_psf=True))


def solvated(
    force_fields: str, molecule: str, solvent: str, ions: str = "Na+ 1 Cl- 1", shape: str = "Box"
) -> str:
    """A script for tleap, in which `molecule` makes the unit m."""
    sources = (
        f"loadAmberParams {name}" if name.startswith("frcmod") else f"source {name}"
        for name in force_fields.split()
    )
    lines = [*sources, molecule, f"solvate{shape} m {solvent} 10"]
    return "\n".join(lines + [f"addIons m {ions}"] * bool(ions))


_FF14SB, _FF19SB = "leaprc.protein.ff14SB", "leaprc.protein.ff19SB"
_TIP3P, _OPC, _TIP4PEW = (f"leaprc.water.{name}" for name in ("tip3p", "opc", "tip4pew"))
# For each row of the table, each system's script for tleap and its commands for ParmEd.
_SYSTEMS: dict[str, dict[str, tuple[str, Sequence[str]]]] = {
    "ff14SB": {
        "every amino acid in TIP3P": (
            solvated(f"{_FF14SB} {_TIP3P}", _ONE_OF_EACH, "TIP3PBOX"),
            (),
        ),
        "an octahedron, with heavy hydrogens": (
            solvated(f"{_FF14SB} {_TIP3P}", PEPTIDE, "TIP3PBOX", shape="Oct"),
            ["HMassRepartition"],
        ),
    },
    "ff19SB with OPC": {
        "every amino acid": (solvated(f"{_FF19SB} {_OPC}", _ONE_OF_EACH, "OPCBOX"), ()),
    },
    "TIP4P-Ew": {"a peptide": (solvated(f"{_FF14SB} {_TIP4PEW}", PEPTIDE, "TIP4PEWBOX"), ())},
    "TIP5P": {
        "a peptide": (solvated(f"{_FF14SB} {_TIP4PEW} frcmod.tip5p", PEPTIDE, "TIP5PBOX"), ()),
    },
    "12-6-4 ions": {
        "magnesium chloride in TIP3P": (
            solvated(
                f"{_FF14SB} {_TIP3P} frcmod.ions234lm_1264_tip3p", PEPTIDE, "TIP3PBOX", "MG 2 Cl- 4"
            ),
            ["add12_6_4 :MG watermodel TIP3P"],
        ),
        "zinc chloride in OPC": (
            solvated(f"{_FF19SB} {_OPC} frcmod.ionslm_1264_opc", PEPTIDE, "OPCBOX", "ZN 2 Cl- 4"),
            ["add12_6_4 :ZN,Cl- watermodel OPC"],
        ),
    },
    "GLYCAM": {
        "a sugar beside a peptide, each with its 1-4 factors": (
            solvated(
                f"leaprc.GLYCAM_06j-1 {_FF14SB} {_TIP3P}",
                f"{PEPTIDE}\npeptide = m\n{_SUGAR}\ntranslate m {{ 0 0 10 }}\n"
                "m = combine { m peptide }",
                "TIP3PBOX",
            ),
            (),
        ),
    },
    "Extra points on solutes": {
        "GLYCAM's lone pairs in TIP5P": (
            solvated(
                f"leaprc.GLYCAM_06EPb {_TIP4PEW} frcmod.tip5p",
                "m = sequence { OME 4GB 0GA }",
                "TIP5PBOX",
            ),
            (),
        ),
        "ff02EP without polarization": (
            solvated(
                f"oldff/leaprc.ff02polEP.r1 {_TIP3P}",
                "set default ipol 0\nm = sequence { ACE SER MET HID CYS ASN NME }",
                "TIP3PBOX",
            ),
            (),
        ),
    },
    "Edited with ParmEd": {
        name: (solvated(f"{_FF14SB} {_TIP3P}", PEPTIDE, "TIP3PBOX"), edits)
        for name, edits in {
            "an off-diagonal pair": [
                "changeLJPair :4@O @%OW 3.1 0.4",
                "changeLJPair :2@N :2@O 3 0.4",
            ],
            "further exclusions": ["addExclusions :2 :4"],
            "deleted torsions": [
                "deleteDihedral :3@N :3@CA :3@CB :3@CG",
                "deleteDihedral :2@N :2@CA :2@CB :2@HB1",
            ],
            "a periodicity of zero": ["addDihedral :2@N :3@CA :4@CA :3@CE 1.5 0 40 1.1 1.7"],
            "a torsion between distant atoms": [
                "addDihedral :2@N :3@CA :4@CA :3@CE 1.5 2 40 1.1 1.7"
            ],
        }.items()
    },
    "Lipid21": {"POPC": (solvated(f"leaprc.lipid21 {_TIP3P}", _LIPID, "TIP3PBOX"), ())},
    "OL21 DNA": {
        "four bases in SPC/E": (
            solvated(
                "leaprc.DNA.OL21 leaprc.water.spce",
                "m = sequence { DA5 DC DG DT3 }",
                "SPCBOX",
                "K+ 3",
            ),
            (),
        ),
    },
}


def built(script: str, edits: Sequence[str], folder: Path, flexible: bool = False) -> Result:
    build(script, edits, folder)
    minimize(folder, PRMTOP, START, RESTART)
    if flexible:
        distort(folder / RESTART)
    return compare_files(folder, PRMTOP, RESTART, flexible)


def build(script: str, edits: Sequence[str], folder: Path) -> None:
    """Write `PRMTOP` and `START`."""
    (folder / "leap.in").write_text(f"{script}\nsaveAmberParm m {PRMTOP} {START}\nquit\n")
    if "Errors = 0" not in (output := call(["tleap", "-f", "leap.in"], folder)):
        raise Refused(f"tleap failed:\n{output[-2000:]}")
    if edits:
        parmed(folder, f"parm {PRMTOP}", *edits, f"outparm {PRMTOP}")


def chamber(
    psf: Path,
    params: Sequence[Path],
    start: Path,
    lengths: Sequence[float],
    folder: Path,
    as_psf: bool = False,
) -> Result:
    """Without constraints, as sander cannot hold water rigid unless it has an H-H bond."""
    for file in (psf, start, *params):  # ParmEd's commands do not take every path
        (folder / file.name).symlink_to(file)
    files = " ".join(f"-{'str' if p.suffix == '.str' else 'param'} {p.name}" for p in params)
    box = ",".join(str(10 * length) for length in lengths)
    command = f"chamber {files} -psf {psf.name} -crd {start.name} -box {box}"
    parmed(folder, command, f"outparm {PRMTOP} {RESTART}")
    ours = {"topology": psf, "params": params} if as_psf else {}
    return compare_files(folder, PRMTOP, RESTART, flexible=True, **ours)


def parmed(folder: Path, *commands: str) -> None:
    (folder / "parmed.in").write_text("\n".join([*commands, ""]))
    home = Path(shutil.which("sander") or "").resolve().parents[1]  # where it finds its data
    call(["env", f"AMBERHOME={home}", "parmed", "--overwrite", "--input", "parmed.in"], folder)
