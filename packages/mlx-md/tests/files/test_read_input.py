"""Input as people have it: every format, damaged files, and options that cannot apply."""

import bz2
import gzip
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import openmm
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import input_samples as samples
from cases import FOLDER as CASES
from input_samples import ATOMS, EDGE, POSITIONS, VELOCITIES, reference_energy, save
from mlx_md.files import Input, read_input, write_pdb, write_state
from mlx_md.files.prepared import ON_DEMAND
from mlx_md.selection import select

# On OpenMM's Reference platform, as the cases' README gives them.
ENERGIES = {
    "dhfr": -299_765.6,
    "villin_charmm36": -116_324.3,
    "opc_water": -11_082.5,
    "trpzip_octahedron": -75_714.1,
    "peptide_ff14ipq": -29_700.5,
    "peptide_ff19sb": -350_914.5,
    "dhfr_charmm22": -281_762.4,
    "ala3_charmm36": -33_583.4,
}
BOX = [EDGE] * 3


@pytest.fixture
def write(tmp_path):
    return lambda name, text: save(tmp_path / "my files (é)", name, text)


@pytest.fixture
def top(write):
    return write("water.top", samples.TOP)


@pytest.fixture
def prmtop(write):
    return write("water.prmtop", samples.prmtop())


def refused(file, cause):
    return pytest.raises(ValueError, match=f"(?s){re.escape(Path(file).name)}.*{cause}")


def read_pdb(path, **options):
    return read_input(path, forcefield="tip3p.xml", **options)


@pytest.mark.skipif(not CASES.is_dir(), reason="the reference cases are not beside the repository")
@pytest.mark.parametrize("name", ENERGIES)
def test_reference_case(name):
    folder = CASES / name
    case = json.loads((folder / "case.json").read_text())
    loaded = read_input(
        folder / case["topology"],
        None if case["format"] == "pdb" else folder / case["coordinates"],
        params=[folder / file for file in case.get("parameters", ())],
        forcefield=case.get("forcefield", ()),
        box=case["box"],
        cutoff=case["cutoff_nm"],
        lj_modifier="none",
    )
    if case["format"] == "gromacs":  # the energies have OpenMM's tail correction
        nonbonded = replace(loaded.system.nonbonded, dispersion=True, tail_formula="openmm")
        loaded = Input(
            replace(loaded.system, nonbonded=nonbonded), loaded.positions, None, ON_DEMAND
        )
    topology = loaded.system.topology
    assert loaded.system.atoms == topology.atoms == case["atoms"]
    assert reference_energy(loaded) == pytest.approx(ENERGIES[name], abs=0.1)


SAVED = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "latin-1": lambda text: text.encode("latin-1", "replace"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "no final newline": str.rstrip,
    "blank lines after": lambda text: text + "\n\n",
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_every_topology_gives_the_same_system_whatever_its_name(write, saved):
    def file(name, text):
        return write(name, saved(text))

    serialised = openmm.XmlSerializer.serialize(samples.openmm_system(nonbondedCutoff=0.9))
    inputs = [
        read_pdb(file("a", samples.pdb())),
        read_pdb(file("b", samples.mmcif())),
        read_input(file("c.top", samples.prmtop()), file("d.crd", samples.amber_restart())),
        read_input(file("g", serialised), file("h", samples.pdb())),
        read_input(file("e.txt", samples.TOP), file("f", samples.gro())),
        read_input(
            file("i", samples.psf()),
            file("j.crd", samples.charmm_crd()),
            params=[file("k", samples.PRM), file("l", samples.RTF)],
            box=BOX,
        ),
    ]
    expected = reference_energy(inputs[0])
    for loaded in inputs:
        assert_allclose(loaded.positions, POSITIONS, atol=1e-12)
        assert_allclose(loaded.system.box, np.diag(BOX), atol=1e-12)
        assert loaded.velocities is None
        assert len(loaded.system.constraint_pairs) == ATOMS
        assert len(loaded.system.topology.bonds) == 2 * samples.WATERS
        assert len(select(loaded.system.topology, "water and hydrogen")) == 2 * samples.WATERS
    for loaded in inputs[1:-2]:  # a top has GROMACS's dispersion correction, and a PSF none
        assert reference_energy(loaded) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_text_coordinates_with_touching_columns(write, top, saved):
    far = POSITIONS - 20  # -200 angstroms fills the columns of PDB, CHARMM and AMBER
    for text, positions, velocities in [
        (samples.pdb(far), far, None),
        (samples.gro(far - 100, VELOCITIES), far - 100, VELOCITIES),
        (samples.gro(far + 1e-8, VELOCITIES, decimals=8), far + 1e-8, VELOCITIES),
        (samples.gro(far, 0 * VELOCITIES), far, None),
        (samples.gro(far) + samples.gro(), far, None),
        (samples.amber_restart(far, VELOCITIES), far, VELOCITIES),
        (samples.charmm_crd(far), far, None),
        (samples.charmm_crd(far, extended=True), far, None),
        (samples.charmm_restart(far), far, VELOCITIES),
    ]:
        loaded = read_input(top, write("frame", saved(text)), box=BOX)
        assert_allclose(loaded.positions, positions, rtol=0, atol=1e-10)
        if velocities is None:
            assert loaded.velocities is None
        else:
            assert_allclose(loaded.velocities, velocities, atol=1e-6)


@pytest.mark.parametrize("velocities", [None, VELOCITIES], ids=["still", "moving"])
@pytest.mark.parametrize("cell", [None, (21, 22, 23, 80, 85, 95)], ids=["no box", "box"])
def test_amber_restarts(write, prmtop, velocities, cell):
    for restart in (
        write("text.nc", samples.amber_restart(POSITIONS, velocities, cell)),
        samples.netcdf_restart(write("binary.rst7", ""), velocities, cell),
        samples.netcdf_restart(write("unscaled.inpcrd", ""), velocities, cell, scale=None),
    ):
        loaded = read_input(prmtop, restart)
        assert_allclose(loaded.positions, POSITIONS, atol=1e-12)
        if velocities is None:
            assert loaded.velocities is None
        else:
            assert_allclose(loaded.velocities, velocities, atol=1e-6)
        # The coordinates' box wins, with all three angles; the prmtop's is a cube of 2.5 nm.
        box = loaded.system.box
        lengths = np.linalg.norm(box, axis=1)
        cosines = (box @ box.T / np.outer(lengths, lengths))[[1, 0, 0], [2, 2, 1]]
        found = np.r_[10 * lengths, np.degrees(np.arccos(cosines))]
        assert_allclose(found, cell or (25, 25, 25, 90, 90, 90))


@pytest.mark.parametrize(
    ("box", "volume"),
    [
        ((3, 3, 3, 109.47, 109.47, 109.47), 27 * 0.76984),
        ((3, 3, 3, 109.4712190, 109.4712190, 109.4712190), 27 * 4 / 27**0.5),
        ((3, 3, 3, 60, 60, 90), 27 / 2**0.5),
        (3 * np.eye(3) + 1e-6, 27),
        ([[3, 0, 0], [7, 3, 0], [-5, 8, 3]], 27),
        ([[0, 3, 0], [3, 0, 0], [0, 0, 3]], 27),
    ],
)
def test_awkward_boxes(write, box, volume):
    loaded = read_pdb(write("water.pdb", samples.pdb()), box=box)
    assert np.linalg.det(loaded.system.box) == pytest.approx(volume, rel=1e-5)
    assert np.isfinite(reference_energy(loaded))  # OpenMM takes only the reduced form
    assert_allclose(loaded.positions @ loaded.positions.T, POSITIONS @ POSITIONS.T, atol=1e-12)


def test_triclinic_gro(write, top):
    loaded = read_input(top, write("a.gro", samples.gro(box=(3, 4, 5, 0, 0, 0.1, 0, 0.2, 0.3))))
    assert_allclose(loaded.system.box, [[3, 0, 0], [0.1, 4, 0], [0.2, 0.3, 5]])


def test_charmm_symmetric_cell_turns_with_its_atoms(write, top):
    shape = np.array([[28, -6, -6], [-6, 28, -6], [-6, -6, 28]])
    loaded = read_input(top, write("a.rst", samples.charmm_restart(shape=shape)))
    turn = np.linalg.lstsq(POSITIONS, loaded.positions)[0]
    assert_allclose(turn @ turn.T, np.eye(3), atol=1e-9)
    assert_allclose(loaded.velocities, VELOCITIES @ turn, atol=1e-6)
    multiples = shape / 10 @ turn @ np.linalg.inv(loaded.system.box)
    assert_allclose(multiples, np.rint(multiples), atol=1e-9)
    assert np.linalg.det(multiples) == pytest.approx(1)


@pytest.mark.parametrize("box", [None, [3, 3, 3]])
def test_broken_molecules_are_made_whole(write, top, box):
    assert (POSITIONS < 0).any()
    loaded = read_input(top, write("broken.gro", samples.gro(POSITIONS % EDGE)), box=box)
    assert_allclose(loaded.positions, POSITIONS, atol=1e-12)


def test_pdb_dialects(write, top):
    clean = samples.pdb()
    head, *atoms, _ = clean.splitlines(keepends=True)
    moved = samples.pdb(POSITIONS + 0.1).splitlines(keepends=True)[1:-1]
    alternates = [f"{a[:16]}A{a[17:]}{b[:16]}B{b[17:]}" for a, b in zip(atoms, moved, strict=True)]
    for text in [
        *(samples.pdb(water=name) for name in ("WAT", "SOL", "TIP3")),
        samples.pdb(serial=lambda n: str((n + 99_990) % 100_000)),
        samples.pdb(serial=lambda n: str(n % 20)) + "CONECT    1    2\n",
        samples.pdb(serial=lambda n: f"{n + 99_999:x}"),
        samples.pdb(serial=lambda n: "*****") + "CONECT**********\n",
        re.sub("ATOM  .{5}", "ATOM 100001", clean),
        "".join([head, *alternates]),
        "".join([head, "MODEL 1\n", *atoms, "ENDMDL\nMODEL 2\n", *moved, "ENDMDL\n"]),
        "".join([clean, *moved, "END\n"]),
        "".join([head, *atoms[:30], "END\n", *atoms[30:]]),
    ]:
        path = write("water.pdb", text)
        for loaded in (read_pdb(path), read_input(top, path)):
            assert_allclose(loaded.positions, POSITIONS, atol=1e-12)
            assert set(loaded.system.topology.residue_names) == {"HOH"}
            assert len(loaded.system.constraint_pairs) == ATOMS


def test_pdb_coordinates_keep_atoms_of_one_name(write, top):
    text = re.sub(r"(HOH A).{4}", r"\1   1", samples.pdb())
    assert_allclose(read_input(top, write("a.pdb", text)).positions, POSITIONS, atol=1e-12)
    assert len(read_pdb(write("a.pdb", text)).system.constraint_pairs) == ATOMS


COORDINATES = {
    "pdb": samples.pdb(),
    "gro": samples.gro(),
    "rst7": samples.amber_restart(POSITIONS, VELOCITIES),
    "crd": samples.charmm_crd(),
    "rst": samples.charmm_restart(),
    "cif": samples.mmcif(),
}


@pytest.mark.parametrize("suffix", COORDINATES)
def test_cut_off_coordinates_are_refused(write, top, suffix):
    text = COORDINATES[suffix]
    for length in range(0, len(text) - 60, len(text) // 23):
        with refused(f"cut.{suffix}", ""):
            read_input(top, write(f"cut.{suffix}", text[:length]))


def test_cut_off_box_lines_are_refused(write, top):
    for suffix in ("gro", "rst7"):
        with refused(f"cut.{suffix}", "cut off"):
            read_input(top, write(f"cut.{suffix}", COORDINATES[suffix][:-5]))
    whole = samples.netcdf_restart(write("cut.nc", "")).read_bytes()
    with refused("cut.nc", "cut off"):
        read_input(top, write("cut.nc", whole[:-20]))


@pytest.mark.parametrize(
    ("text", "options"),
    [(samples.prmtop(), {}), (samples.psf(), {"params": samples.STREAM}), (samples.TOP, {})],
    ids=["prmtop", "psf", "top"],
)
def test_cut_off_topologies_are_refused(write, text, options):
    options = {name: write(name, value) for name, value in options.items()}
    frame = write("water.gro", samples.gro())
    for length in range(0, len(text) - 30, len(text) // 23):
        with refused("cut.topology", ""):
            read_input(write("cut.topology", text[:length]), frame, **options)


@pytest.mark.parametrize(
    ("suffix", "line", "start", "width"),
    [
        ("pdb", 1, 30, 8),
        ("gro", 2, 20, 8),
        ("gro", 9, 28, 8),
        ("rst7", 2, 0, 12),
        ("crd", 5, 20, 10),
    ],
)
def test_asterisks_and_nan_are_refused(write, top, suffix, line, start, width):
    for cell, cause in (("*" * width, "asterisks"), ("NaN".rjust(width), "not finite")):
        lines = COORDINATES[suffix].split("\n")
        lines[line] = lines[line][:start] + cell + lines[line][start + width :]
        with refused(f"bad.{suffix}", cause):
            read_input(top, write(f"bad.{suffix}", "\n".join(lines)), box=BOX)


def test_coordinates_of_another_system_are_refused(write, top):
    with refused("short.gro", "78 atoms.*water.top has 81"):
        read_input(top, write("short.gro", samples.gro(POSITIONS[:-3])))
    with refused("mixed.rst7", "does not fit.*water.top"):
        mixed = np.random.default_rng(0).permutation(POSITIONS)
        read_input(top, write("mixed.rst7", samples.amber_restart(mixed)))
    with refused("hoh.gro", "order.*atom 1 is H0"):
        text = samples.gro().replace("    O", "   H0").replace("   H1", "    O")
        read_input(top, write("hoh.gro", text))


def test_a_missing_box_is_open_space_and_a_wrong_one_is_refused(write, top):
    for cell in (None, (1, 1, 1, 90, 90, 90)):
        path = write("dry.pdb", samples.pdb(cell=cell))
        assert read_pdb(path).system.box is None
        assert_allclose(read_pdb(path, box=BOX).system.box, np.diag(BOX))
    assert read_input(top, write("zero.gro", samples.gro(box=(0, 0, 0)))).system.box is None
    restart = write("dry.rst7", samples.amber_restart(cell=None))
    dry = read_input(write("dry.prmtop", samples.prmtop(box=None)), restart, cutoff=1.5).system
    assert (dry.box, dry.nonbonded.electrostatics) == (None, "reaction-field")
    with refused("skewed.prmtop", "one angle"):
        read_input(write("skewed.prmtop", samples.prmtop(box=(60, 30, 30, 30))), restart)
    with refused(restart, "twice the cutoff"):
        read_input(top, restart, box=BOX, cutoff=1.2)
    with refused(restart, "not in angstroms"):
        read_input(top, restart, box=[21, 21, 21], cutoff=0.4)


def test_wrong_files_are_named(write, top, prmtop):
    frame = write("water.gro", samples.gro())
    for arguments, file, cause in [
        ((top.with_name("absent.top"), frame), "absent.top", "No such file"),
        ((frame, top), frame, "not a topology"),
        ((top, prmtop), prmtop, "not a coordinate file"),
        ((top,), top, "coordinate file"),
        ((top, write("empty", "")), "empty", "empty"),
        ((top, write("notes", "Dear diary\n")), "notes", "not a topology"),
        ((top, write("a.gz", gzip.compress(frame.read_bytes())[:-9])), "a.gz", "cut off"),
        ((top, write("a.bz2", bz2.compress(b"x"))), "a.bz2", "compressed with bzip2"),
        ((top, top.parent), top.parent, "no state.xml"),
        ((write("a.pdb", samples.pdb()),), "a.pdb", "needs force-field XML"),
        ((write("a.psf", samples.psf()), frame), "a.psf", "needs CHARMM parameter"),
    ]:
        with refused(file, cause):
            read_input(*arguments)
    with refused("tip33p.xml", "locate"):
        read_input(top.with_name("a.pdb"), forcefield=["tip33p.xml"])
    with refused("a.pdb", "amber99sb.xml.*No template"):
        read_input(top.with_name("a.pdb"), forcefield=["amber99sb.xml"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"params": ["a.prm"]}, "CHARMM parameter files cannot"),
        ({"forcefield": ["tip3p.xml"]}, "force-field XML files cannot"),
        ({"include_dirs": ["."]}, "include folders cannot"),
        ({"constraints": "h-bonds"}, "none, hbonds, allbonds"),
        ({"cutoff": 0}, "cutoff must be"),
        ({"cutoff": float("nan")}, "cutoff must be"),
        ({"switch": 1.0}, "below the cutoff"),
        ({"ewald_tolerance": 0}, "tolerance"),
        ({"hydrogen_mass": -1}, "hydrogen mass"),
        ({"box": [3, 3]}, "a box is"),
        ({"box": [3, 3, 3, 1.57, 1.57, 1.57]}, "no box has"),
        ({"box": [3, 3, 3, 120, 120, 120]}, "no box has"),
    ],
)
def test_options_that_cannot_apply_are_refused(write, prmtop, options, cause):
    with pytest.raises(ValueError, match=cause):
        read_input(prmtop, write("water.gro", samples.gro()), **options)


def test_options_reach_every_kind_of_topology(write, top, prmtop):
    frame = write("water.pdb", samples.pdb())
    serialised = write("system.xml", openmm.XmlSerializer.serialize(samples.openmm_system()))
    for topology, extra in [
        (top, {}),
        (prmtop, {}),
        (serialised, {}),
        (frame, {"forcefield": ["tip3p.xml"]}),
        (write("water.psf", samples.psf()), {"params": write("water.str", samples.STREAM)}),
    ]:
        loaded = read_input(topology, frame, cutoff=0.8, switch=0.7, ewald_tolerance=1e-4, **extra)
        nonbonded = loaded.system.nonbonded
        assert (nonbonded.cutoff, nonbonded.switch, nonbonded.ewald_tolerance) == (0.8, 0.7, 1e-4)
    assert read_input(serialised, frame).system.nonbonded.cutoff == 1.0
    with refused(serialised, "constraints cannot"):
        read_input(serialised, frame, constraints="hbonds")


CHAIN = f"""{samples.FORCEFIELD_ITP}
[ moleculetype ]
chain 3
[ atoms ]
1 HW 41 ONE H1 1 0
2 OW 41 ONE O1 1 0
3 OW 42 TWO O2 1 0
[ bonds ]
1 2 1 0.1 1000
2 3 1 0.1 1000
{samples.WATER_ITP}
[ molecules ]
chain 1
SOL 26
"""


def test_constraints_and_hydrogen_mass(write):
    files = write("chain.top", CHAIN), write("a.rst7", samples.amber_restart())
    for constraints, count in (("none", 0), (None, 1), ("hbonds", 1), ("allbonds", 2)):
        assert (
            len(read_input(*files, constraints=constraints).system.constraint_pairs) == 78 + count
        )
    loaded = read_input(*files, hydrogen_mass=3)
    assert_allclose(loaded.system.masses[:6], [3, 14.0074, 15.9994, 15.9994, 1.008, 1.008])


def test_options_with_units_are_converted(write):
    from openmm import unit

    files = write("chain.top", CHAIN), write("a.rst7", samples.amber_restart())
    lengths = {"cutoff": 8, "switch": 7, "box": [21, 22, 23]}
    options = {name: value * unit.angstrom for name, value in lengths.items()}
    system = read_input(*files, hydrogen_mass=3 * unit.dalton, **options).system
    assert_allclose([system.nonbonded.cutoff, system.nonbonded.switch], [0.8, 0.7])
    assert_allclose([system.masses[0], *np.diag(system.box)], [3, 2.1, 2.2, 2.3])
    with pytest.raises(ValueError, match="in nm"):
        read_input(*files, cutoff=9 * unit.kelvin)


def test_a_stretched_spring_is_no_sign_of_a_wrong_box(write):
    import openmm

    system, springs = samples.openmm_system(nonbondedCutoff=0.9), openmm.HarmonicBondForce()
    for other in (39, 78):
        springs.addBond(0, other, 0.3, 100)
    system.addForce(springs)
    xml = write("system.xml", openmm.XmlSerializer.serialize(system))
    loaded = read_input(xml, write("a.rst7", samples.amber_restart()))
    assert_allclose(loaded.positions, samples.POSITIONS, atol=1e-6)


def test_gromacs_residues_keep_their_numbers(write):
    files = write("chain.top", CHAIN), write("a.rst7", samples.amber_restart())
    topology = read_input(*files).system.topology
    assert topology.residue_ids.tolist() == [str(n) for n in range(41, 69)]
    assert_array_equal(select(topology, "chain A"), [0, 1, 2])
    assert topology.chain_ids.tolist() == ["A", "B"]


def test_gromacs_includes(write, monkeypatch):
    frame = write("water.gro", samples.gro())
    library = write("library/my.ff/forcefield.itp", '\ufeff#include "types.itp"\r\n').parents[1]
    write("library/my.ff/types.itp", samples.FORCEFIELD_ITP)
    write("types.itp", "a file of the same name beside the topology must not win")
    write("top par/water.itp", samples.WATER_ITP.replace("1 SOL", "1 ODD"))
    includes = '#include "my.ff/forcefield.itp"\n  #include "top par/water.itp" ; rigid\n'
    path = write("topol.top", includes + samples.MOLECULES)
    with refused(path, "line 1.*my.ff/forcefield.itp. is not"):
        read_input(path, frame)
    assert len(read_input(path, frame, include_dirs=[library]).system.constraint_pairs) == ATOMS
    monkeypatch.setenv("GMXLIB", str(library))
    assert read_input(path, frame).system.atoms == ATOMS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (samples.TOP + "[ intermolecular_interactions ]\n[ bonds ]\n1 4 1 1 1", "cannot join"),
        (samples.TOP.replace("[ exclusions ]", "[ exclusion ]"), r"\[ exclusion \]"),
        ("#if 0\n" + samples.TOP, "#if 0"),
        (samples.TOP + "#ifdef A\n", "no #endif"),
        ('#include "bad.top"\n', "includes itself"),
        (samples.TOP.replace("OW 8 15.9994", "OW 8 0"), "no mass"),
    ],
    ids=range(6),
)
def test_gromacs_terms_are_never_dropped(write, text, cause):
    with refused("bad.top", cause):
        read_input(write("bad.top", text), write("water.gro", samples.gro()))


def test_charmm_gui_layouts(write):
    files = write("openmm/step3.psf", samples.psf()), write("openmm/a.pdb", samples.pdb())
    rtf, prm = write("toppar/top.rtf", samples.RTF), write("toppar/par.prm", samples.PRM)
    write("toppar/water.str", samples.STREAM)
    script = (
        "* parameters\n*\nopen read card unit 10 name toppar/top.rtf\nread rtf card unit 10\n"
        "open read card unit 20 name toppar/par.prm ! protein\nread para card unit 20 flex\n"
    )
    expected = reference_energy(read_input(*files, params=[rtf, prm]))
    for params in (
        write("openmm/toppar.str", "../toppar/top.rtf\n\n../toppar/par.prm\n"),
        write("toppar.str", script),
        write("streams.str", "* streams\n*\nstream toppar/water.str\n"),
    ):
        assert reference_energy(read_input(*files, params=params)) == expected
    with refused("list.str", "toppar/gone.prm"):
        read_input(*files, params=write("list.str", "toppar/gone.prm\n"))
    with refused("step3.psf", "incomplete"):
        read_input(*files, params=rtf)
    with refused("a.pdb", "not a CHARMM"):
        read_input(*files, params=[rtf, prm, files[1]])


def test_nbfix_counts_in_any_order_of_files(write):
    files = write("water.psf", samples.psf()), write("water.pdb", samples.pdb())
    water = write("water.str", samples.STREAM)
    fix = write("fix.str", "read para card flex append\nNBFIX\nOT OT -0.5 4.0\nEND\n")
    plain, first, last = (
        reference_energy(read_input(*files, params=params))
        for params in ([water], [fix, water], [water, fix])
    )
    assert first == pytest.approx(last)
    assert abs(first - plain) > 10


def test_a_stage_starts_from_the_folder_of_the_last(write, top, tmp_path):
    write_state(tmp_path, POSITIONS + 5, VELOCITIES, [2.2, 2.3, 2.4])
    loaded = read_input(top, tmp_path)
    assert_array_equal(loaded.positions, POSITIONS + 5)
    assert_array_equal(loaded.velocities, VELOCITIES)
    assert_array_equal(loaded.system.box, np.diag([2.2, 2.3, 2.4]))

    serialised = write("system.xml", openmm.XmlSerializer.serialize(samples.openmm_system()))
    assert set(read_input(serialised, tmp_path).system.topology.residue_names) == {"UNK"}
    write_pdb(tmp_path / "topology.pdb", loaded.system.topology, POSITIONS, BOX)
    assert set(read_input(serialised, tmp_path).system.topology.residue_names) == {"HOH"}
