"""Reading an mdp file, and what it makes of a system."""

import math
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import input_samples
import mlx_md
from membrane import FORCES, STAGES, write_membrane
from mlx_md.files.mdp import Mdp
from mlx_md.files.mdp.keys import HONOURED, NO_BEARING, REFUSED
from mlx_md.files.mdp.nonbonded import nonbonded_options
from mlx_md.files.mdp.system import defines, distance_restraint_k, include_dirs
from mlx_md.files.parameterised import ForceFieldOptions
from mlx_md.files.reading import FileError
from mlx_md.files.scheme import describe
from mlx_md.jobs import RunSettings
from mlx_md.jobs.mdp_settings import stated_settings
from mlx_md.selection import select

needs_gmx = pytest.mark.skipif(not shutil.which("gmx"), reason="needs gmx on the PATH")


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_membrane()


def mdp(text):
    Path("a.mdp").write_text(text.replace("|", "\n") + "\n; end", encoding="utf-8")
    return Mdp("a.mdp")


def read(text, **options):
    return mlx_md.read_input("topol.top", "step5_input.gro", mdp=mdp(text), **options)


def gmx(line):
    variables = os.environ | {"GMX_MAXBACKUP": "-1", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(["gmx", *line.split()], capture_output=True, text=True, env=variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


def grompp(name):
    gmx(f"grompp -f {name} -c step5_input.gro -r step5_input.gro -n index.ndx -maxwarn 5")


def test_spelling_is_free_as_in_grompp():
    found = mdp(
        "\ufeff; title|Vdw_Modifier\t=\tforceSwitch ; why\r|nstxtcout=7|DT =|pull_coord1_k = 3"
    )
    assert found.choice("vdw-modifier") == "force-switch"
    assert (found.count("nstxout-compressed"), found.number("dt")) == (7, 0.001)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dt 0.002", "line 1: 'dt 0.002' is not of the form key = value"),
        ("|rcolomb = 1", "line 2: 'rcolomb' is no key of an mdp file; did you mean rcoulomb?"),
        (
            "nstxtcout = 1|nstxout_compressed = 2",
            "line 2: nstxout_compressed is set already, in line 1",
        ),
        ("dt = 0,002", "line 1: dt = 0,002: '0,002' is not a number"),
        ("nsteps = 5e5", "line 1: nsteps = 5e5: it must be one whole number"),
        ("nstlist = 20 dt = 0.002", "line 1: nstlist = 20 dt = 0.002: it must be one whole"),
        ("tcoupl = langevin", "line 1: tcoupl = langevin: GROMACS takes one of no, v-rescale"),
        ("pull = yes", "line 1: pull = yes: this asks for pulling"),
        ("electric-field-z = 0.1 0 0 0", "line 1: electric-field-z = 0.1 0 0 0: this asks for an"),
        ("colvars-active = true", "line 1: colvars-active = true: "),
        ("pbc = xy", "line 1: pbc = xy: "),
        ("coulombtype = PME-Switch", "line 1: coulombtype = PME-Switch: "),
        ("coulombtype = PME|ewald-geometry = 3dc", "line 2: ewald-geometry = 3dc: "),
        ("rvdw = 1.2", "line 1: rvdw = 1.2: it must not be longer than rcoulomb = 1.0"),
        ("rcoulomb = 0.9", ": rvdw is absent, so rvdw = 1.0: it must not be longer"),
        ("vdwtype = PME|lj-pme-comb-rule = Lorentz-Berthelot", "line 2: lj-pme-comb-rule = "),
        ("DispCorr = AllEnerPres", "line 1: DispCorr = AllEnerPres: "),
        ("define = POSRES", "line 1: define = POSRES: 'POSRES' is not of the form -DNAME"),
        ("define = -DPOSRE", "line 1: define = -DPOSRE: topol.top never uses POSRE"),
        ("disre = simple|disre-tau = 5", "line 2: disre-tau = 5: "),
        ("comm-mode = angular", "line 1: comm-mode = angular: "),
        ("freezegrps = LIP|freezedim = N N Y", "line 2: freezedim = N N Y: "),
        ("freezegrps = MEMB|freezedim = Y Y Y", "line 1: freezegrps = MEMB: there is no group"),
        ("mass-repartition-factor = 7", "line 1: mass-repartition-factor = 7: atom "),
    ],
)
def test_a_refusal_names_the_file_the_line_and_the_key(text, cause):
    with pytest.raises(FileError, match=f"^a.mdp(, )?{re.escape(cause)}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("", {}, "1 nm|potential shift|off|reaction field, epsilon-rf 1"),
        (FORCES, {}, "1.2 nm|force switch from 1 nm (GROMACS's)|off|PME, with a potential shift"),
        (
            "coulombtype = ewald|coulomb-modifier = none|vdw-modifier = none|DispCorr = EnerPres",
            {},
            "1 nm|plain cutoff|on|PME",
        ),
        (
            "vdwtype = switch|rvdw-switch = 0.8|rcoulomb = 1.1|coulombtype = pme",
            {},
            "1.1 nm, and 1 nm for Lennard-Jones|potential switch from 0.8 nm|off|"
            "PME, with a potential shift",
        ),
        (
            "coulombtype = reaction-field|epsilon_r = 15|vdwtype = pme",
            {},
            "1 nm|LJ-PME, potential shift|off|reaction field, epsilon-rf inf, epsilon-r 15",
        ),
        (
            FORCES,
            {"lj_modifier": "switch", "cutoff": 1.1, "tail_correction": True},
            "1.1 nm|potential switch from 1 nm|on|PME, with a potential shift",
        ),
        (
            FORCES,
            {"lj_modifier": "pme"},
            "1.2 nm|LJ-PME, potential shift|off|PME, with a potential shift",
        ),
        (
            "coulombtype = user|rvdw = 5",
            {"cutoff": 0.9, "switch": 0.8, "electrostatics": "reaction-field", "epsilon_rf": 60},
            "0.9 nm|potential switch from 0.8 nm|off|reaction field, epsilon-rf 60",
        ),
    ],
)
def test_the_scheme_is_the_files_unless_an_option_wins(text, options, expected):
    start = read(text, **options)
    assert "|".join(describe(start.system.nonbonded).values()) == expected
    assert start.origin.scheme == "as given, and otherwise " * bool(options) + "as a.mdp states"


def test_an_empty_file_is_refused():
    Path("a.mdp").write_text("\n")
    with pytest.raises(FileError, match="empty"):
        Mdp("a.mdp")


def test_the_mesh_is_that_of_the_file():
    text = "coulombtype = pme|ewald-rtol = 1e-4|fourierspacing = 0.1|fourier-ny = 32"
    nonbonded = read(text).system.nonbonded
    assert (math.erfc(nonbonded.alpha), nonbonded.grid) == (pytest.approx(1e-4), (27, 32, 30))
    assert read(f"{text}|pme-order = 6").system.nonbonded.grid[0] > 27
    assert read(text, ewald_tolerance=1e-3).system.nonbonded.grid is None


def test_constraints_are_none_unless_stated_or_given():
    def count(text, **options):
        return len(read(text, **options).system.constraint_pairs) - 3 * 256

    assert count("") == 0
    assert count("constraints = h-bonds") == count("", constraints="hbonds") == 32
    assert count("constraints = all-bonds") == 32 * 5 + 2


def test_macros_of_the_options_are_added_and_win():
    text = "define = -DDIHRES -DDIHRES_FC=1.5"
    assert np.unique(read(text).system.restraints[0].force_constant) == [1.5]
    for given_macros in ["DIHRES_FC=7"], {"DIHRES_FC": 7}, "-DDIHRES_FC=7":
        assert np.unique(read(text, defines=given_macros).system.restraints[0].force_constant) == [
            7
        ]
    with pytest.warns(UserWarning, match="never uses POSRES_FC_DNA"):
        assert read(f"{text} -DPOSRES_FC_DNA=1").origin.notes[-1].endswith("POSRES_FC_DNA")
    with pytest.raises(FileError, match="never uses the macro POSRE"):
        read(text, defines=["POSRE"])


def test_distance_restraints_need_disre():
    assert not read("define = -DNOE").system.restraints
    (found,) = read("define = -DNOE|disre = simple|disre-fc = 250").system.restraints
    assert np.unique(found.force_constant) == [250]


def test_include_folders_and_the_centre_of_mass():
    Path("elsewhere").mkdir()
    shutil.move("toppar", "elsewhere")
    assert read("include = -Inowhere -Ielsewhere").system.remove_center_of_mass_motion
    for text in "comm-mode = None", "nstcomm = 0":
        assert not read(f"include = -Ielsewhere|{text}").system.remove_center_of_mass_motion


def test_other_formats_take_an_mdp_file_too():
    Path("system.parm7").write_text(input_samples.prmtop())
    Path("system.rst7").write_text(input_samples.amber_restart())
    text = "coulombtype = pme|rcoulomb = 0.8|rvdw = 0.8|constraints = all-bonds"
    stated = mlx_md.read_input("system.parm7", "system.rst7", mdp=mdp(text)).system
    expected = mlx_md.read_input("system.parm7", "system.rst7", constraints="allbonds").system
    np.testing.assert_array_equal(stated.constraint_pairs, expected.constraint_pairs)
    assert stated.nonbonded.modifier == ("shift", 0.8, 0.8)
    with pytest.raises(FileError, match="line 1: define = -DPOSRES: an AMBER topology has no"):
        mlx_md.read_input("system.parm7", "system.rst7", mdp=mdp("define = -DPOSRES"))


def test_masses_are_repartitioned_in_water_too():
    masses = read("mass-repartition-factor = 3").system.masses
    assert masses[[3, 4, 8, -3, -2, -1]] == pytest.approx(
        [12.011, 14.027, 3.024, 11.9674, 3.024, 3.024]
    )
    assert read("mass-repartition-factor = 3", hydrogen_mass=2).system.masses[[8, -1]].tolist() == [
        2,
        1.008,
    ]


def test_index_groups_in_selections():
    Path("more.ndx").write_text("[ Backbone ]\n2 1\n[ r_1-3 ]\n5\n[ none ]\n[ R_1-3 ]\n6\n")
    topology = read("", index="more.ndx").system.topology
    assert select(topology, "Backbone or R_1-3").tolist() == [0, 1, 4]
    assert select(topology.subset([1, 4]), "group backbone r_1-3").tolist() == [0, 1]
    for text, cause in (
        ("backbone", "no atom"),
        ("group none", "no atom"),
        ("group Bakbone", "'Backbone'"),
    ):
        with pytest.raises(ValueError, match=cause):
            select(topology, text)


@needs_gmx
def test_all_keys_and_defaults_of_grompp_are_known():
    empty = mdp("")
    grompp("a.mdp")
    full = Mdp("mdout.mdp")
    assert sum(map(full.has, HONOURED)) > 40
    for key, default in HONOURED.items():
        if isinstance(default, tuple):
            assert full.choice(key).removesuffix("-verlet") == empty.choice(key), key
        elif default == "":
            assert not full.has(key)
        elif key != "gen-seed":  # which grompp draws
            assert full.number(key) == empty.number(key), key
    # Empty values are passed over, so each of those keys is tried with one.
    for key in re.findall(r"^([\w-]+) *= *$", Path("mdout.mdp").read_text(), re.MULTILINE):
        try:
            mdp(f"{key} = 0")
        except FileError as error:
            assert "this asks for" in str(error)  # noqa: PT017


@needs_gmx
@pytest.mark.parametrize("stage", [STAGES[0], STAGES[3], STAGES[7]])
def test_grompp_takes_the_protocol_and_gives_the_same_masses(stage):
    text = Path(f"{stage}.mdp").read_text() + "mass-repartition-factor = 2.5"
    masses = read(text).system.masses
    grompp("a.mdp")
    theirs = re.findall(r"m= *([\d.e+-]+), q=", gmx("dump -s topol.tpr"))
    assert masses[[*range(9), -3, -2, -1]] == pytest.approx(np.array(theirs, float), rel=1e-5)


_NUMBERS = st.sampled_from(
    ["0", "1", "-1", "2", "3", "0.002", "300", "4.5e-5", "1e300", "1e-300", "9" * 30, "nan"]
)
_WORDS = st.sampled_from(
    ["System", "A", "Y", "N", "no", "yes", "single", "periodic", "-DA=1", "-I", "-D", "="]
)


def _lines_of(key):
    default = (HONOURED | NO_BEARING).get(key)
    if isinstance(default, tuple):
        values = st.sampled_from(default)
    elif isinstance(default, int | float):
        values = _NUMBERS
    else:
        values = st.lists(_NUMBERS | _WORDS, max_size=7).map(" ".join)
    return values.map(lambda value: f"{key} = {value}")


@settings(
    max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(
    st.lists(st.sampled_from(list(HONOURED)).flatmap(_lines_of), max_size=4),
    st.lists(
        st.sampled_from([*REFUSED, *NO_BEARING]).flatmap(_lines_of) | st.text(max_size=30),
        max_size=1,
    ),
)
def test_any_file_gives_sound_settings_or_a_message(changes, others):
    """The changes are to a file with a thermostat, a barostat and annealing."""
    annealing = ["annealing = no no no", "annealing-npoints = 0 0 0"]
    lines = [*Path(f"{STAGES[3]}.mdp").read_text().split("\n"), *annealing, *changes]
    by_key = {line.split("=")[0].strip().replace("_", "-"): line for line in lines}
    try:
        found = mdp("\n".join([*by_key.values(), *others]))
        nonbonded_options(found, ForceFieldOptions())
        defines(found), include_dirs(found), distance_restraint_k(found)
        fields = {"seed": 0} | stated_settings(found, {})
    except FileError as error:
        assert str(error).startswith("a.mdp")  # noqa: PT017
    else:
        RunSettings.from_fields(fields).make_integrator()
