"""The dynamics that an mdp file states, and the options that win over it."""

import re
from pathlib import Path

import numpy as np
import pytest

import mlx_md
from command_line import assert_same_run, header_of, log_of, refusal, succeed
from methanes import write_methanes
from mlx_md import files
from mlx_md.cli.run_options import Length, RunOptions
from mlx_md.cli.run_settings import make_settings
from mlx_md.files.mdp import Mdp
from mlx_md.jobs import RunSettings
from mlx_md.jobs.setup import make_simulation
from simulations import gas

NVT = "nsteps = 10|tcoupl = v-rescale|tc-grps = System|tau-t = 0.5|ref-t = 310"
TWO_GROUPS = "nsteps = 10|tcoupl = nose-hoover|tc-grps = A B"
NPT = f"{NVT}|pcoupl = Parrinello-Rahman"
SEMI = f"{NPT}|pcoupltype = semiisotropic"
ANNEALING = (
    "annealing-npoints = 4|annealing-time = 0 0.004 0.004 0.01|annealing-temp = 100 140 200 170"
)
RUN = "run methanes.top methanes.xml --mdp a.mdp"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_methanes(5)


def write(text):
    Path("a.mdp").write_text(text.replace("|", "\n") + "\n; end")


def settings_of(text, last=None, steps=None, **options):
    write(text)
    return make_settings(RunOptions(**options), Length(steps), last, mdp=Mdp("a.mdp"))


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (
            "",
            {},
            {
                "integrator": "verlet",
                "timestep": 0.001,
                "steps": 0,
                "pressure": None,
                "frame_every": 0,
                "report_every": 1000,
            },
        ),
        (
            NVT,
            {},
            {
                "integrator": "rescale",
                "temperature": 310,
                "friction": 2,
                "steps": 10,
                "mdp_notes": [],
            },
        ),
        (
            f"{NVT}|integrator = sd",
            {},
            {"integrator": "langevin", "friction": 2, "thermostat_every": 1},
        ),
        (f"{NVT}|nsttcouple = 7", {}, {"thermostat_every": 7}),
        (NVT, {"friction": 20}, {"thermostat_every": 5}),
        (NVT, {"log_conserved": True}, {"thermostat_every": 1}),
        (f"{TWO_GROUPS}|ref-t = 300 300|tau-t = -1 -1", {}, {"integrator": "verlet"}),
        (
            f"{TWO_GROUPS}|ref-t = 0 290|tau-t = 0 2|freezegrps = a|freezedim = Y Y Y",
            {},
            {"temperature": 290, "friction": 0.5},
        ),
        (
            f"{TWO_GROUPS}|ref-t = 300 320|tau-t = 1 4",
            {"temperature": 280},
            {"temperature": 280, "friction": 1},
        ),
        (
            f"{NVT}|gen-vel = yes|gen-temp = 50|gen-seed = 7",
            {},
            {"drawing_temperature": 50, "temperature": 310, "seed": 7},
        ),
        (
            f"{NVT}|gen-vel = yes|gen-seed = 7",
            {"temperature": 280, "seed": 3},
            {"drawing_temperature": 280, "seed": 3},
        ),
        (f"{NVT}|gen-seed = 7|ld-seed = 8", {}, {"seed": 8}),
        (
            "nsteps = -1|dt = 0.002|init-step = 5|tinit = 3",
            {"steps": 4, "timestep_fs": 4},
            {"last_step": 9, "timestep": 0.004, "time_origin": 3},
        ),
        (f"{NPT}|ref-p = 2|compressibility = 1e-5", {}, {"pressure": 2, "semi_isotropic": False}),
        (f"{NPT}|ref-p = 2|compressibility = 0", {}, {"pressure": None}),
        (
            f"{SEMI}|ref-p = 5 2|compressibility = 0 1e-5",
            {},
            {"pressure": 2, "semi_isotropic": True, "fixed_axes": "xy"},
        ),
        (f"{SEMI}|ref-p = 5 2|compressibility = 1e-5 0", {}, {"pressure": 5, "fixed_axes": "z"}),
        (
            f"{SEMI}|ref-p = 5 2|compressibility = 0 1e-5",
            {"isotropic": True, "pressure": 3},
            {"pressure": 3, "semi_isotropic": False, "fixed_axes": ""},
        ),
        (f"{SEMI}|ref-p = 5 2", {"constant_volume": True}, {"pressure": None}),
        (f"{NPT}|ref-p = 1|compressibility = 1e-5", {"integrator": "verlet"}, {"pressure": None}),
        (
            f"{NVT}|pcoupltype = semiisotropic",
            {"pressure": 4},
            {"pressure": 4, "semi_isotropic": True},
        ),
        (
            f"{NPT}|pcoupltype = surface-tension|ref-p = 200 2|compressibility = 1 1",
            {},
            {"pressure": 2, "surface_tension": 200, "semi_isotropic": True},
        ),
        (
            f"{NPT}|pcoupltype = anisotropic|ref-p = 1 9 1 0 0 0|compressibility = 1 0 1 0 0 0",
            {},
            {"anisotropic": True, "fixed_axes": "y"},
        ),
        (
            f"{NPT}|pcoupltype = anisotropic|ref-p = 1 1 1 0 0 0|compressibility = 1 1 1 1 1 1",
            {},
            {"anisotropic": False, "flexible_cell": True},
        ),
        (f"{NVT}|nstxout = 4|nstenergy = 0|nstlog = 3", {}, {"frame_every": 4, "report_every": 3}),
        (
            f"{NVT}|nstxout = 4|nstxout-compressed = 2|nstvout = 4",
            {},
            {"frame_every": 2, "mdp_notes": ["nstxout = 4, nstvout = 4: not written"]},
        ),
        (
            f"{NVT}|nstxout = 4",
            {"frame_every": 0, "report_every": 7},
            {"frame_every": 0, "report_every": 7},
        ),
        (
            "integrator = steep|emtol = 50|nsteps = 9|pcoupl = mttk",
            {},
            {
                "minimize": True,
                "minimize_tolerance": 50,
                "minimize_iterations": 9,
                "steps": 0,
                "pressure": None,
            },
        ),
    ],
)
def test_settings(text, options, expected):
    found = settings_of(text, **options)
    assert {name: getattr(found, name) for name in expected} == expected
    assert RunSettings.from_json(found.to_json()) == found


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("integrator = bd", "integrator = bd"),
        ("nsteps = -1", "nsteps = -1"),
        ("dt = 2", "dt = 2"),
        (f"{TWO_GROUPS}|ref-t = 300 320|tau-t = 1 1", "ref-t = 300 320"),
        (f"{TWO_GROUPS}|ref-t = 300|tau-t = 1 1", "ref-t = 300"),
        (f"{TWO_GROUPS}|ref-t = 300 300|tau-t = 1 -1", "tau-t = 1 -1"),
        ("continuation = yes|gen-vel = yes", "gen-vel = yes"),
        ("pcoupl = berendsen|ref-p = 1|compressibility = 1", "pcoupl = berendsen"),
        (f"{SEMI}|ref-p = 1|compressibility = 1 1", "ref-p = 1"),
        (f"{SEMI}|ref-p = -30 1|compressibility = 1 1", "ref-p = -30 1"),
        (
            f"{NPT}|pcoupltype = anisotropic|ref-p = 1 1 1 5 0 0|compressibility = 1 1 1 1 1 1",
            "ref-p = 1 1 1 5 0 0",
        ),
        (
            f"{NPT}|pcoupltype = anisotropic|ref-p = 1 1 1 0 0 0|compressibility = 1 1 1 1 0 0",
            "compressibility = 1 1 1 1 0 0",
        ),
        (
            f"{TWO_GROUPS}|ref-t = 1 1|tau-t = 1 1|annealing = single no|"
            "annealing-npoints = 2 0|annealing-time = 0 1|annealing-temp = 1 2",
            "annealing = single no",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(text, key):
    line = text.split("|").index(key) + 1
    with pytest.raises(ValueError, match=f"^a.mdp, line {line}: {re.escape(key)}: "):
        settings_of(text)


def test_nothing_is_kept_that_the_file_leaves_to_its_default():
    last = RunSettings(1, 1, pressure=1, timestep=0.004, temperature=350, hydrogen_mass=2)
    found = settings_of(NVT, last)
    assert (found.pressure, found.timestep, found.kept) == (None, 0.001, ["hydrogen_mass"])
    assert settings_of(f"{NVT}|mass-repartition-factor = 1", last).hydrogen_mass is None


def test_velocities_are_zero_or_drawn_or_those_of_the_input():
    write("nsteps = 0|tinit = 7")
    succeed(f"{RUN} --out at-rest")
    state = files.read_state("at-rest")
    assert (state.velocities.any(), state.time) == (False, 7)
    write(f"{NVT}|gen-vel = yes|gen-temp = 50|gen-seed = 1")
    simulation = mlx_md.Stage(
        mlx_md.read_input("methanes.top", "methanes.xml", mdp="a.mdp")
    ).simulation
    assert (simulation.temperature(), simulation.target_temperature) == (
        pytest.approx(50, rel=0.1),
        310,
    )
    succeed(f"{RUN} --out cold")
    assert log_of("cold")["step"].tolist() == [10]
    assert header_of(succeed("run cold --mdp a.mdp --out again"))["velocities"] == "drawn at 50 K"
    write(NVT)
    assert header_of(succeed("run cold --mdp a.mdp --out on"))["velocities"] == "from the input"


@pytest.mark.parametrize(
    ("kind", "then"), [("single", [170] * 6), ("periodic", [100, 110, 120, 130, 200, 195])]
)
def test_annealing_follows_its_points(kind, then):
    write(f"{NVT}|annealing = {kind}|{ANNEALING}")
    simulation = mlx_md.Stage(
        mlx_md.read_input("methanes.top", "methanes.xml", mdp="a.mdp")
    ).simulation
    targets = []
    for _ in range(16):
        targets.append(simulation.target_temperature)
        simulation.run(1)
    assert targets == pytest.approx([100, 110, 120, 130, 200, 195, 190, 185, 180, 175, *then])


def test_rescaling_at_intervals_has_the_coupling_time_and_the_canonical_spread():
    """With no forces, only the thermostat changes the kinetic energy."""
    write("dt = 0.002|tcoupl = v-rescale|tc-grps = System|tau-t = 0.02|ref-t = 300|nsttcouple = 5")
    settings = make_settings(RunOptions(seed=1), Length(), mdp=Mdp("a.mdp"))
    system, positions, _ = gas(4)
    simulation = make_simulation(settings, files.Input(system, positions), None)
    ratios = []
    for _ in range(800):
        simulation.run(5)
        ratios.append(simulation.temperature() / 300)
    assert np.mean(ratios) == pytest.approx(1, abs=0.06)
    assert np.var(ratios) == pytest.approx(2 / simulation.degrees_of_freedom, rel=0.25)
    assert np.corrcoef(ratios[1:], ratios[:-1])[0, 1] == pytest.approx(np.exp(-0.5), abs=0.09)


def test_annealing_resumes_and_hands_on_its_last_temperature():
    write(f"{NVT}|annealing = periodic|{ANNEALING}|nstenergy = 1|nstxout = 1|nsttcouple = 3")
    succeed(f"{RUN} --out whole --steps 16 --seed 1")
    succeed(f"{RUN} --out parts --steps 2 --seed 1")
    succeed("resume parts --steps 16")
    assert_same_run(Path("parts"), Path("whole"))
    assert header_of(succeed("run parts --steps 1 --out next"))["thermostat"].startswith("190 K")


def test_frozen_groups_and_heavy_hydrogens_end_with_their_file():
    own = files.read_input("methanes.top", "methanes.xml")
    Path("index.ndx").write_text("[ wall ]\n" + " ".join(map(str, range(1, 51))))
    heavy = f"{NVT}|gen-vel = yes|mass-repartition-factor = 2"
    write(f"{heavy}|freezegrps = Wall|freezedim = Y Y Y|nstxtcout = 5|xtc-grps = wall")
    said = header_of(succeed(f"{RUN} --index index.ndx --out frozen"))
    assert "50 atoms frozen" in said["system"]
    assert said["trajectory"].startswith("50 atoms")
    moved = np.linalg.norm(
        (files.read_state("frozen").positions - own.positions + 1) % 2.5 - 1, axis=1
    )
    assert moved[:50].max() < 1e-6 < moved[50:].min()
    assert log_of("frozen")["density_g_ml"] == pytest.approx(125 * 16.043 * 1.660539e-3 / 2.5**3)

    assert files.read_input("frozen/checkpoint.mlxmd").system.masses[1] == 2.016
    for text, mass in (heavy, 2.016), (NVT, 1.008):
        write(text)
        for source in "frozen", "methanes.top frozen":
            succeed(f"run {source} --mdp a.mdp --steps 0 --out {(out := f'{mass}-{len(source)}')}")
            assert files.read_input(f"{out}/system.mlxmd").system.masses[1] == mass


def test_a_folder_takes_a_new_scheme_but_no_new_constraints():
    write(NVT)
    succeed(f"{RUN} --out first")
    write(f"{NVT}|rcoulomb = 1.1|rvdw = 1.1")
    assert header_of(succeed("run first --mdp a.mdp --out longer"))["cutoff"] == "1.1 nm"
    write(f"{NVT}|constraints = h-bonds")
    assert "line 6: constraints = h-bonds: " in refusal("run first --mdp a.mdp --out other")


def test_the_pressure_is_that_of_a_virial():
    pressure = f"{NPT}|ref-p = 1|compressibility = 1"
    write(f"{pressure}|vdw-modifier = none")
    assert header_of(succeed(f"{RUN} --out shifted"))["Lennard-Jones"].startswith("potential shift")
    write(f"{pressure}|DispCorr = Ener")
    assert "DispCorr = Ener: " in refusal(f"{RUN} --out other")


def test_temperature_groups_must_cover_the_system_of_an_index_file():
    Path("index.ndx").write_text("[ A ]\n1 2 3\n[ B ]\n5\n")
    write(f"{TWO_GROUPS}|ref-t = 300 300|tau-t = 1 1")
    assert "line 3: tc-grps = A B: atom 4 is in 0 " in refusal(f"{RUN} --index index.ndx --out a")
    assert "tcoupl = nose-hoover: stochastic velocity rescaling" in succeed(f"{RUN} --out a")
