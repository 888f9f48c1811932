"""The area per lipid of a CHARMM36 DPPC bilayer, from mlx-md and GROMACS with the same mdp file.

    python tools/membrane_area.py start CASE OUT     # gmx minimizes, and equilibrates for 1 ns
    python tools/membrane_area.py gromacs CASE OUT   # these two may run at the same time
    python tools/membrane_area.py ours CASE OUT
    python tools/membrane_area.py report OUT
    python tools/membrane_area.py switch CASE OUT    # times the force switch

CASE is a folder with bilayer.top and bilayer.gro: 80 lipids in water, with potassium chloride.

So small a patch fluctuates in area by 3%, for nanoseconds at a time. One mean over 2 ns would be
off by nearly 2% by chance, so each program makes three runs from the common start, each with
its own noise. Hydrogens weigh 3 amu and steps are 4 fs long, which pays for that.
"""

import os
import subprocess
import time
from pathlib import Path
from typing import Annotated

import chemfiles
import numpy as np
import typer

import mlx_md
from mlx_md import cli
from mlx_md.files.scheme import describe

LIPIDS_PER_LEAFLET = 40
TEMPERATURE = 323.0  # K
BLOCKS = 4  # of each run
GREATEST_DIFFERENCE = 0.03

# CHARMM36's scheme, which is also what mlx-md gives this system by default.
FORCES = {
    "coulombtype": "PME",
    "rcoulomb": 1.2,
    "rvdw": 1.2,
    "vdw-modifier": "force-switch",
    "rvdw-switch": 1.0,
    "DispCorr": "no",
    "constraints": "h-bonds",
}
DYNAMICS = FORCES | {
    "dt": 0.004,
    "mass-repartition-factor": 3,
    "tcoupl": "v-rescale",
    "tc-grps": "System",
    "tau-t": 0.5,
    "ref-t": TEMPERATURE,
    # GROMACS 2026 would draw velocities for the masses before repartitioning, at over 650 K.
    "gen-vel": "no",
    "lincs-order": 6,
    "pcoupl": "c-rescale",
    "pcoupltype": "semiisotropic",
    "tau-p": 3,
    "ref-p": "1 1",
    "compressibility": "4.5e-5 4.5e-5",
    "nstlist": 50,
    **dict.fromkeys(("nsttcouple", "nstpcouple"), 25),
    **dict.fromkeys(("nstcomm", "nstcalcenergy"), 1000),
    "nstenergy": 10_000,
    "compressed-x-grps": "POT",  # only the box is read
}
STAGES = {
    "minimize": FORCES | {"integrator": "steep", "emtol": 1000, "nsteps": 2000},
    # The case is below liquid density. At constant area, closing its gaps does not squeeze it.
    "settle": DYNAMICS
    | {"dt": 0.001, "nsteps": 20_000, "tau-t": 0.2, "compressibility": "0 4.5e-5"},
    "equilibrate": DYNAMICS | {"nsteps": 250_000},
    "production": DYNAMICS | {"nsteps": 500_000, "nstxout-compressed": 1000},
}

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, help=__doc__)
Gmx = Annotated[str, typer.Option(help="The executable.")]
Gpu = Annotated[bool, typer.Option(help="Whether gmx does everything on the GPU.")]
Threads = Annotated[int, typer.Option(help="Of gmx.")]


@app.command()
def start(
    case: Path,
    out: Path,
    gmx: Gmx = "gmx",
    gpu: Gpu = True,
    threads: Threads = 8,
    steps: Annotated[
        int | None, typer.Option(help="Of each stage of dynamics, for a trial.")
    ] = None,
) -> None:
    """Write the mdp files, and let gmx make the common start."""
    out.mkdir(parents=True)
    for name, keys in STAGES.items():
        if steps and name != "minimize":
            keys = keys | {"nsteps": steps, "nstxout-compressed": max(steps // 10, 1)}
        (out / f"{name}.mdp").write_text("".join(f"{k} = {v}\n" for k, v in keys.items()))
    last = case.resolve() / "bilayer.gro"
    for name in "minimize", "settle", "equilibrate":
        last = run_gmx(gmx, gpu, threads, case, out, name, last, name)
        a, b, c = map(float, last.read_text().split()[-3:])
        print(f"{name}: {100 * a * b / LIPIDS_PER_LEAFLET:.2f} A^2 a lipid, {c:.3f} nm high")


@app.command()
def gromacs(
    case: Path, out: Path, gmx: Gmx = "gmx", gpu: Gpu = True, threads: Threads = 8, runs: int = 3
) -> None:
    """GROMACS's runs, one after another."""
    for run in range(runs):
        common = out.resolve() / "equilibrate.gro"
        run_gmx(gmx, gpu, threads, case, out, "production", common, f"gromacs-{run}")


@app.command()
def ours(case: Path, out: Path, runs: int = 3) -> None:
    """Our runs, as replicas. `mlx-md resume OUT/ours` finishes them if they were stopped."""
    inputs = case / "bilayer.top", out / "equilibrate.gro"
    default, stated = (
        describe(mlx_md.read_input(*inputs, mdp=mdp).system.nonbonded)
        for mdp in (None, out / "production.mdp")
    )
    assert all(default[k] == stated[k] for k in ("cutoff", "Lennard-Jones", "tail correction"))
    options = "--mdp", out / "production.mdp", "--replicas", runs, "--out", out / "ours"
    words = ["run", *inputs, *options]
    raise typer.Exit(cli.main(list(map(str, words))))


@app.command()
def report(out: Path) -> None:
    """Both mean areas, with standard errors from blocks and from the runs' own means."""
    means = []
    for program, files in ("mlx-md", "ours/replica-*/trajectory.xtc"), ("GROMACS", "gromacs-*.xtc"):
        runs = [areas(file) for file in sorted(out.glob(files))]
        blocks = [block.mean() for run in runs for block in np.array_split(run, BLOCKS)]
        each = ", ".join(f"{run.mean():.2f} ({len(run)} frames)" for run in runs)
        means.append(np.concatenate(runs).mean())
        errors = f"{error(blocks):.2f} by blocks, {error([run.mean() for run in runs]):.2f} by runs"
        print(f"{program}: {means[-1]:.2f} A^2 a lipid, +- {errors}. Each run: {each}")
    difference = means[0] / means[1] - 1
    print(f"mlx-md against GROMACS: {difference:+.2%}")
    raise typer.Exit(int(abs(difference) > GREATEST_DIFFERENCE))


@app.command()
def switch(case: Path, out: Path, steps: int = 2000, rounds: int = 4) -> None:
    """A step with the default force switch against one with the potential switch, in turns."""
    simulations = {}
    for name, modifier in ("force switch", None), ("potential switch", "switch"):
        loaded = mlx_md.read_input(
            case / "bilayer.top", out / "equilibrate.gro", lj_modifier=modifier
        )
        assert describe(loaded.system.nonbonded)["Lennard-Jones"].startswith(f"{name} from 1 nm")
        integrator = mlx_md.Langevin(0.002, TEMPERATURE)
        simulations[name] = mlx_md.Simulation(loaded.system, integrator, loaded.positions, seed=0)
        simulations[name].run(2 * steps)  # until the lists' plan has settled, and is compiled
    times: dict[str, list[float]] = {name: [] for name in simulations}
    for name in [*simulations, *reversed(simulations)] * rounds:
        began = time.perf_counter()
        simulations[name].run(steps)
        times[name].append(1e3 * (time.perf_counter() - began) / steps)
    for name, values in times.items():
        each = " ".join(f"{value:.4f}" for value in values)
        print(f"{name}: median {np.median(values):.4f} ms a step, of {each}")
    force, potential = map(np.median, times.values())
    print(f"{force / potential - 1:+.1%} on {simulations['force switch'].device}")


def run_gmx(
    gmx: str, gpu: bool, threads: int, case: Path, out: Path, stage: str, begin: Path, name: str
) -> Path:
    """Returns the last positions."""
    where = ["-nb", "gpu" if gpu else "cpu"]
    if gpu and stage != "minimize":
        where += ["-pme", "gpu", "-bonded", "gpu", "-update", "gpu", "-notunepme"]
    topology, began = case.resolve() / "bilayer.top", time.perf_counter()
    for words in (
        [
            "grompp",
            "-f",
            f"{stage}.mdp",
            "-c",
            begin,
            "-p",
            topology,
            "-o",
            name,
            "-po",
            f"{name}-all",
        ],
        ["mdrun", "-deffnm", name, "-ntmpi", 1, "-ntomp", threads, *where],
    ):
        variables = os.environ | {"GMX_CUDA_GRAPH": "1", "OMP_NUM_THREADS": str(threads)}
        command = [gmx, *map(str, words)]
        done = subprocess.run(command, cwd=out, env=variables, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr[-3000:])
    print(f"{name} took {time.perf_counter() - began:.0f} s", flush=True)
    return out.resolve() / f"{name}.gro"


def areas(trajectory: Path) -> np.ndarray:
    """In A^2 for each lipid, in each frame after the start."""
    with chemfiles.Trajectory(str(trajectory)) as frames:
        lengths = np.array([frame.cell.lengths for frame in frames if frame.step])
    return lengths[:, 0] * lengths[:, 1] / LIPIDS_PER_LEAFLET


def error(values: list[float]) -> float:
    return float(np.std(values, ddof=1) / np.sqrt(len(values))) if len(values) > 1 else np.nan


if __name__ == "__main__":
    app()
