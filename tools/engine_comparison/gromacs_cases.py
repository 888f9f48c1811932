"""What is compared with gmx: its own force fields, the reference cases, and random topologies."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import openmm.app

from .gmx import Settings, compare_files, gmx, grompp
from .random_topologies import compare_random
from .results import Case, Result, call

VILLIN = Path(openmm.app.__file__).parent / "data" / "test.pdb"
RANDOM_TOPOLOGIES = 300
TOP, GRO = Path("topol.top"), Path("conf.gro")
_SOLVENT_BOXES = {
    "tip4p": "tip4p",
    "tip4pew": "tip4p",
    "opc": "tip4p",
    "tip5p": "tip5p",
    "tip5pe": "tip5p",
}
_MINIMIZATION = {"integrator": "steep", "nsteps": 30, "continuation": "no", "nstfout": 0}
_MINIMIZATION |= {"coulombtype": "reaction-field", "rcoulomb": 0.8, "rvdw": 0.8, "rlist": 0.8}
_SWITCHED = {"rcoulomb": 1.2, "rvdw": 1.2, "rvdw-switch": 1.0}
SCHEMES: dict[str, Settings] = {
    "force switch": {**_SWITCHED, "vdw-modifier": "force-switch"},
    "potential switch": {**_SWITCHED, "vdw-modifier": "potential-switch"},
    "potential shift": {
        "vdw-modifier": "potential-shift",
        "coulomb-modifier": "potential-shift",
        "rvdw": 0.9,
    },
    "LJ-PME": {
        "vdwtype": "PME",
        "vdw-modifier": "potential-shift",
        "ewald-rtol-lj": 1e-4,
        "DispCorr": "no",
    },
    "reaction field": {"coulombtype": "reaction-field", "epsilon-rf": 61, "epsilon-r": 2},
}


def cases(shared: Path | None) -> Iterator[Case]:
    for folder in force_fields():
        name = folder.stem
        lines = (folder / "watermodels.dat").read_text().splitlines()
        waters = [line.split()[0] for line in lines if line.strip()]
        for water in waters:
            yield Case(name, f"villin in {water}", partial(protein, VILLIN, name, water))
        flexible = {"define": "-DFLEXIBLE", "constraints": "none"}
        run = partial(protein, VILLIN, name, "spc", settings=flexible)
        yield Case(name, "villin in flexible spc, without constraints", run)
        # DHFR has all twenty amino acids.
        pdb = shared / "dhfr" / "5dfr_solv-cube_equil.pdb" if shared else VILLIN
        if shared:
            yield Case(name, "DHFR", partial(protein, pdb, name, waters[0], shell=0.3))
        if list(folder.glob("*.vsd")):
            run = partial(
                protein,
                pdb,
                name,
                waters[0],
                shell=0.3,
                sites=True,
                settings={"constraints": "all-bonds"},
            )
            yield Case(name, "virtual-site hydrogens", run)
    for scheme, settings in SCHEMES.items():
        for field in ("amber99sb-ildn", "gromos54a7"):
            yield Case(scheme, field, partial(protein, VILLIN, field, "spc", settings=settings))
    for file in sorted(shared.glob("*/case.json")) if shared else []:
        case = json.loads(file.read_text())
        if case["format"] == "gromacs":
            top, gro = (file.parent / case[key] for key in ("topology", "coordinates"))
            for scheme, settings in {"a plain cutoff": {}, **SCHEMES}.items():
                run = partial(compare_files, top=top, gro=gro, settings=settings)
                yield Case(scheme if settings else file.parent.name, file.parent.name, run)
    for seed in range(RANDOM_TOPOLOGIES):
        yield Case("random topologies", f"seed {seed}", partial(compare_random, seed))


def force_fields() -> list[Path]:
    """The folders of those that pdb2gmx ships."""
    prefix = re.search(r"Data prefix: *(.*)", call(["gmx", "-version"], Path()))
    assert prefix
    return sorted(Path(prefix[1], "share/gromacs/top").glob("*.ff"))


def protein(
    pdb: Path,
    field: str,
    water: str,
    folder: Path,
    *,
    shell: float = 0,
    sites: bool = False,
    settings: Settings | None = None,
) -> Result:
    """As a user builds it, with salt, in a dodecahedron of water or in a `shell` of so many nm."""
    lines = [line for line in pdb.read_text().splitlines() if line.startswith("ATOM")]
    own = [line for line in lines if line[17:20].strip().upper() not in ("HOH", "WAT", "CL", "NA")]
    (folder / "protein.pdb").write_text(re.sub(" HI[DE] ", " HIS ", "\n".join(own)) + "\n")
    hydrogens = ["-vsite", "hydrogens"] if sites else []
    # pdb2gmx offers tip5pe only in its menu.
    model = water.replace("tip5pe", "tip5p")
    gmx(folder, "pdb2gmx", "-f", "protein.pdb", "-ff", field, "-water", model, "-ignh", *hydrogens)
    (folder / TOP).write_text((folder / TOP).read_text().replace(f"{model}.itp", f"{water}.itp"))
    gmx(folder, "editconf", "-f", GRO, "-o", "box.gro", "-bt", "dodecahedron", "-d", 0.6)
    solvent = f"{_SOLVENT_BOXES.get(water, 'spc216')}.gro"
    gmx(folder, "solvate", "-cp", "box.gro", "-cs", solvent, "-shell", shell, "-o", GRO, "-p", TOP)
    grompp(folder, TOP, GRO, {})
    gmx(
        folder,
        "genion",
        "-p",
        TOP,
        "-o",
        GRO,
        "-np",
        2,
        "-nn",
        2,
        "-neutral",
        "-rmin",
        0.25,
        "-seed",
        1,
        answer="SOL",
    )
    # Clashes would make the RMS force large, and so any error small.
    grompp(folder, TOP, GRO, _MINIMIZATION)
    gmx(folder, "mdrun", "-nt", 1, "-nb", "cpu", "-c", GRO)
    return compare_files(folder, TOP, GRO, settings or {})
