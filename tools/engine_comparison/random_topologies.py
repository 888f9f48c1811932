"""Seeded random topologies, which we and GROMACS must both refuse or both read alike."""

import re
from itertools import product
from pathlib import Path
from random import Random

import numpy as np

from mlx_md.model.arrays import Floats

from . import gmx
from .random_force_field import TYPES, ForceField, line, parameters
from .random_molecules import Molecule
from .results import Refused, Result

TOP, GRO, REFERENCE = Path("topol.top"), Path("conf.gro"), Path("reference.gro")
_BOXES = (np.diag([3.0, 3.1, 3.2]), np.array([[3.2, 0, 0], [0.5, 3.1, 0], [-0.6, 0.7, 3.0]]))
_WATER = """[ moleculetype ]
water 1
[ atoms ]
1 t1 1 SOL OW 1 -0.8 16
2 t2 1 SOL HW1 1 0.4 1
3 t2 1 SOL HW2 1 0.4 1
#ifdef FLEXIBLE
[ bonds ]
1 2 1 0.1 3e4
1 3 1 0.1 3e4
[ angles ]
2 1 3 1 109 400
#else
[ settles ]
1 1 0.1 0.16
#endif"""
_WATER_SHAPE = np.array([[0, 0, 0], [0.08, 0.06, 0], [-0.08, 0.06, 0]])
# Slips of the hand, as a pattern and its replacement. grompp takes some of them.
_SLIPS = (
    (r"^(\[ angles \]\n\d+ \d+) \d+", r"\1 99"),
    (r"^(\[ bonds \]\n(\d+)) \d+", r"\1 \2"),
    (r"^(\[ angles \]\n\d+ \d+ \d+).*", r"\1 7"),
    (r"^(\[ angles \]\n\d+ \d+ \d+).*", r"\1 1 100"),
    (r"^(\[ angles \]\n\d+ \d+ \d+).*", r"\1 1 UNDEFINED"),
    (r"^(\[ dihedrals \]\n\d+ \d+ \d+ \d+).*", r"\1 5"),
    (r"^(\[ dihedrals \]\n\d+ \d+ \d+ \d+).*", r"\1 1 0 5 2.5"),
    (r"^(\[ pairs \]\n\d+ \d+).*", r"\1 2 0.5"),
    (r"^(\[ atoms \]\n)1", r"\g<1>2"),
    (r"^(\[ atoms \]\n1) \S+", r"\1 ca"),
    (r"^(\[ atoms \]\n1 \S+ \S+ \S+ \S+ \S+).*", r"\1 0 0"),
    (r"^\[ bondtypes \]", r"\g<0>\nCA ZZ 1 0.1 100"),
    (r"^\[ nonbond_params \]", r"\g<0>\nCA ZZ 1 0.1 0.1"),
    (r"^\[ cmaptypes \]", r"X X X X 9 1 2 3\n\g<0>"),
    (r"^\[ cmaptypes \]", r"[ defaults ]\n1 1\n\g<0>"),
    (r"^\[ system \]", r"[ atomtypes ]\nZZ 1 0 A 0 0\n\g<0>"),
    (r"^\[ system \]", r"[ moleculetype ]\nwater 1\n\g<0>"),
    (r"^\[ system \]", r"[ bond ]\n\g<0>"),
    (r"^\[ system \]", r"#if 0\n#endif\n\g<0>"),
    (r"^\[ system \]", r"#else\n\g<0>"),
    (r"^\[ system \]", r'#include "absent.itp"\n\g<0>'),
    (r"^\[ molecules \]", r"\g<0>\nabsent 0"),
    (r"^\[ molecules \]", r"\g<0>\nwater 1"),
    (r"^M1 \d\n\[ atoms", r"m1 3\n[ atoms"),
    (r"^(\[ intermolecular_interactions \]\n)", r"\1[ bonds ]\n1 2 1 0.1 100\n"),
    (r"^(1 2 3 4 5) 1$", r"5 4 3 2 1 1"),
)


def compare_random(seed: int, folder: Path) -> Result | None:
    """None if both refuse it. Raises if only one does."""
    settings, pairs_nb = write_random(seed, folder)
    try:
        gmx.grompp(folder, TOP, GRO, settings, REFERENCE)
    except Refused:
        try:
            gmx.read(folder, TOP, GRO, REFERENCE)
        except ValueError:
            return None
        raise
    loaded = gmx.read(folder, TOP, GRO, REFERENCE)
    return gmx.compare_with_mdrun(folder, GRO, loaded, pairs_nb=pairs_nb)


def write_random(seed: int, folder: Path) -> tuple[gmx.Settings, bool]:
    """Write the files. Returns the mdp's settings, and whether there is a [ pairs_nb ]."""
    random = Random(seed)
    field = ForceField(random)
    counts = [1, random.randint(1, 3), random.randint(0, 2)]
    plain = random.random() < 0.1
    molecules = [Molecule(random, field, n == 0, plain) for n in range(len(counts))]
    lines = list(field.lines)
    for n, molecule in enumerate(molecules):
        lines += ["[ moleculetype ]", line(f"M{n}", random.choice((0, 1, 2, 3, 3, 4)))]
        for name in sorted(molecule.sections, key=lambda s: (s != "atoms") + (s == "exclusions")):
            lines += [f"[ {name} ]", *molecule.sections[name]]
    listed = [(f"M{n}", count) for n, count in enumerate(counts) if count] + [("Water", 2)]
    random.shuffle(listed)
    lines += [_WATER, "[ system ]", "random", "[ molecules ]", *(line(*each) for each in listed)]

    shapes = {f"M{n}": (each.names, each.positions) for n, each in enumerate(molecules)}
    shapes["Water"] = ["OW", "HW1", "HW2"], _WATER_SHAPE
    copies = [shapes[name] for name, count in listed for _ in range(count)]
    if random.random() < 0.3:
        lines += _between_molecules(random, len(copies[0][0]))
    box = random.choice(_BOXES)
    # Neighbours on this grid, which the box cuts through.
    centers = [np.array(cell) * 0.75 - 0.7 for cell in product(range(2), repeat=3)]
    positions = np.vstack(
        [x - x.mean(axis=0) + c for (_, x), c in zip(copies, centers, strict=False)]
    )
    names = [name for each, _ in copies for name in each]
    wrapped = (positions @ np.linalg.inv(box) % 1) @ box
    _write_gro(folder / GRO, names, wrapped, box)
    # None is zero: just there, GROMACS gives an inverted flat bottom no energy.
    shifts = [[random.choice((1, -1)) * random.uniform(0.01, 0.15) for _ in "xyz"] for _ in names]
    _write_gro(folder / REFERENCE, names, positions + shifts, box)

    text = "\n".join(lines)
    if random.random() < 0.25:
        text = re.sub(*random.choice(_SLIPS), text, count=1, flags=re.MULTILINE)
    _write_as_people_do(random, text, folder)
    choices = ["h-angles", "all-angles"] if plain else ["none", "none", "h-bonds", "all-bonds"]
    settings = {
        "constraints": random.choice(choices),
        "define": random.choice(("-DFLEXIBLE", "")),
        "disre-fc": random.uniform(500, 2000),
    }
    return settings, "pairs_nb" in text


def _between_molecules(random: Random, atoms_of_first: int) -> list[str]:
    """Restraints as on a bound ligand, from the first molecule to the second."""
    a, b = atoms_of_first + 1, atoms_of_first + 2
    return [
        "[ intermolecular_interactions ]",
        "[ bonds ]",
        line(1, a, random.choice(("6 0.5 900", "10 0.2 0.3 0.6 900"))),
        "[ angles ]",
        line(2, 1, a, 1, random.choice(("", parameters(random, "angles", 1)))),
        "[ dihedrals ]",
        line(2, 1, a, b, 2, parameters(random, "dihedrals", 2)),
    ]


def _write_as_people_do(random: Random, text: str, folder: Path) -> None:
    """With comments, macros, conditions, continued lines and includes."""
    lines, macros = [], []
    for each in text.split("\n"):
        words, choice = each.split(), random.random()
        if each.endswith("\\") or (lines and lines[-1].endswith("\\")) or each.startswith("#"):
            lines.append(each)
        elif each.startswith("["):
            name = words[1].replace("virtual_sites", random.choice(("dummies", "virtual-sites")))
            lines.append(random.choice((each, each, f"[{name.upper()}]", f"  {each} ; a comment")))
        elif choice < 0.05 and len(words) > 2:
            macros.append(f"#define p_{len(macros)} {' '.join(words[-2:])} ; a comment")
            lines.append(line(*words[:-2], f"p_{len(macros) - 1}"))
        elif choice < 0.08:
            test, other = random.choice(
                (("#ifdef ON", "#ifndef ON"), ("# ifndef OFF", "#ifdef OFF"))
            )
            lines += [
                other,
                "#ifdef ON",
                "wrong",
                "#endif",
                "#else",
                test,
                each,
                "#endif",
                "#endif",
            ]
        elif choice < 0.11 and len(words) > 2:
            lines += [line(*words[:2]) + " \\", line(*words[2:])]
        else:
            lines.append(random.choice((each, "\t".join(words), f"  {each}; {TYPES[0]} 1 2")))
    (folder / "my.ff").mkdir()
    cut = next(n for n, each in enumerate(lines) if "moleculetype" in each.lower())
    (folder / "my.ff/macros.itp").write_text("\n".join(["#define OFF", *macros, "#undef OFF"]))
    banner = ["* A banner", '#include "macros.itp"']
    (folder / "my.ff/forcefield.itp").write_text("\n".join(banner + lines[:cut]) + "\n")
    start = ["#define ON", '#include "my.ff/forcefield.itp"']
    (folder / TOP).write_text("\n".join(start + lines[cut:]) + "\n")


def _write_gro(path: Path, names: list[str], positions: Floats, box: Floats) -> None:
    lines = [
        f"{1:5}{'MOL':5}{name:>5}{n:5}{x:8.3f}{y:8.3f}{z:8.3f}"
        for n, (name, (x, y, z)) in enumerate(zip(names, positions, strict=True), 1)
    ]
    cell = box[[0, 1, 2, 0, 0, 1, 1, 2, 2], [0, 1, 2, 1, 2, 0, 2, 0, 1]]
    path.write_text("\n".join(["random", str(len(names)), *lines, line(*cell.tolist())]) + "\n")
