"""What features cost, each against the plain step in the same process.

    python tools/benchmark_features.py [start] [baoab] [examples] [all-bonds] [barostat] [biases]
        [opc] [long-run]

It needs the DHFR cell that tools/benchmark.py prepares.
"""

import dataclasses
import resource
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import mlx.core as mx
import numpy as np
import openmm
import typer
from openmm import app

import mlx_md
import mlx_md.openmm
import workloads
from example_scripts import example
from mlx_md import files, terms
from workloads import FRICTION, TEMPERATURE, TIMESTEP


def main(
    names: Annotated[list[str] | None, typer.Argument()] = None,
    cells: Path = Path(".benchmarks"),
    scale: Annotated[float, typer.Option(help="Of step counts: 0.03 suits a CPU, 8 a GPU.")] = 1.0,
) -> None:
    for name in names or FEATURES:
        FEATURES[name](cells, scale)


def start(cells: Path, scale: float) -> None:
    for name in "dhfr", "dhfr-1m":
        system, positions = workloads.load(name, cells)
        began = time.perf_counter()
        simulation = workloads.simulation_of(name, system, positions)
        simulation.run(1)
        print(
            f"{name}: first step after {time.perf_counter() - began:.2f} s on {simulation.device}"
        )


def baoab(cells: Path, scale: float) -> None:
    loaded = workloads.load("dhfr-94k", cells)
    integrator = mlx_md.Integrator(example("baoab"), TIMESTEP, TEMPERATURE, FRICTION)
    theirs = workloads.simulation_of("dhfr-94k", *loaded, integrator=integrator)
    compare(
        "a user's BAOAB, 94k", workloads.simulation_of("dhfr-94k", *loaded), theirs, 1050 * scale
    )


def examples(cells: Path, scale: float) -> None:
    """Each for the same number of evaluations of the forces as `Langevin`."""
    loaded = workloads.load("dhfr-94k", cells)
    plain = workloads.simulation_of("dhfr-94k", *loaded)
    at_rest = {"velocities": np.zeros_like(loaded[1])}
    for name, substeps, options in [
        ("Nose-Hoover chain", 1, {"integrator": example("nose_hoover")(TIMESTEP, TEMPERATURE)}),
        (
            "hybrid Monte Carlo",
            10,
            {"integrator": example("hybrid_monte_carlo")(1e-3, TEMPERATURE)},
        ),
        ("cell rescaling", 1, {"moves": [example("cell_rescaling", "CellRescaling")()]}),
        ("FIRE", 1, {"integrator": example("fire")(), **at_rest}),
    ]:
        theirs = workloads.simulation_of("dhfr-94k", *loaded, **options)
        compare(f"{name}, 94k", plain, theirs, 1100 * scale, substeps)


def all_bonds(cells: Path, scale: float) -> None:
    system, positions = workloads.load("dhfr", cells)
    rigid = dataclasses.replace(
        system,
        bonds=terms.Bonds(),
        constraint_pairs=np.vstack([system.constraint_pairs, system.bonds.atoms]),
        constraint_lengths=np.r_[system.constraint_lengths, system.bonds.length],
    )
    plain, coupled = (workloads.simulation_of("dhfr", s, positions) for s in (system, rigid))
    compare("all bonds constrained, DHFR", plain, coupled, 2100 * scale)
    x, (i, j) = coupled.positions, rigid.constraint_pairs.T
    errors = np.linalg.norm(x[i] - x[j], axis=1) / rigid.constraint_lengths - 1
    print(f"  largest constraint error {np.abs(errors).max():.1e}, {coupled.temperature():.1f} K")


def barostat(cells: Path, scale: float) -> None:
    for name, steps in ("dhfr", 3100), ("dhfr-94k", 1050):
        loaded = workloads.load(name, cells)
        plain, changing = (workloads.simulation_of(name, *loaded) for _ in range(2))
        changing.barostat = mlx_md.MonteCarloBarostat(every=25)
        compare(f"barostat, {name}", plain, changing, steps * scale)


def biases(cells: Path, scale: float) -> None:
    """The first step of the biased run compiles only the biases, if the cache lacks them."""
    simulations = []
    for name in "dhfr", "dhfr-biased":
        loaded = workloads.load(name, cells)
        began = time.perf_counter()
        simulations.append(workloads.simulation_of(name, *loaded))
        simulations[-1].run(1)
        print(f"{name}: first step after {time.perf_counter() - began:.2f} s")
    compare("restraints and an umbrella, DHFR", *simulations, 31_000 * scale)


def opc(cells: Path, scale: float) -> None:
    """Four sites make 16 pairs of two molecules where three make 9, and a third more atoms."""
    simulations = []
    for name, sites in ("tip3p", "tip3p"), ("opc", "tip4pew"):
        force_field, box = app.ForceField(f"amber14/{name}.xml"), app.Modeller(app.Topology(), [])
        box.addSolvent(force_field, model=sites, boxSize=openmm.Vec3(6, 6, 6))
        system = mlx_md.from_openmm(force_field.createSystem(box.topology, app.PME, 0.9))
        simulations.append(workloads.simulation_of("water-30k", system, box.positions))
        simulations[-1].minimize(max_iterations=50)
    counts = " and ".join(f"{each.system.atoms:,}" for each in simulations)
    compare(f"OPC beside TIP3P water, {counts} sites", *simulations, 3100 * scale)


def long_run(cells: Path, scale: float) -> None:
    """200,000 steps of DHFR, half of them with a log row each 1,000 and a frame each 5,000."""
    simulation = workloads.simulation_of("dhfr", *workloads.load("dhfr", cells))
    simulation.run(int(5000 * scale))
    window, writes = int(5000 * scale), [False, True, True, False] * 10
    times, peaks, residents = [], [], []
    with (
        tempfile.TemporaryDirectory() as folder,
        files.LogWriter(Path(folder, "log.csv")) as log,
        files.TrajectoryWriter(
            Path(folder, "run.xtc"), simulation.system.atoms, interval=window
        ) as frames,
    ):
        for writing in writes:
            mx.reset_peak_memory()
            began = time.perf_counter()
            for _ in range(5 if writing else 1):
                simulation.run(window // 5 if writing else window)
                if writing:
                    log.write(row(simulation))
            if writing:
                frames.write(
                    simulation.step, simulation.time, simulation.wrapped_positions, simulation.box
                )
            times.append(1e3 * (time.perf_counter() - began) / window)
            peaks.append(mx.get_peak_memory() / 1e6)
            residents.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    quiet, loud = (np.median(np.compress(np.equal(writes, w), times)) for w in (False, True))
    print(f"output: {quiet:.4f} ms/step without, {loud:.4f} with, {loud / quiet - 1:+.1%}")
    for name, values in ("ms/step", times), ("peak MB", peaks), ("resident, relative", residents):
        quarters = np.median(np.reshape(values, (4, -1)), axis=1)
        quarters /= quarters[0] if values is residents else 1
        print(f"  by quarter, {name}: {' '.join(f'{q:.4g}' for q in quarters)}")


def row(simulation: mlx_md.Simulation) -> dict[str, float | None]:
    potential, kinetic = simulation.potential_energy(), simulation.kinetic_energy()
    return {
        "step": simulation.step,
        "time_ps": simulation.time,
        "potential_kj_mol": potential,
        "kinetic_kj_mol": kinetic,
        "total_kj_mol": potential + kinetic,
        "temperature_k": simulation.temperature(),
        "volume_nm3": simulation.volume(),
        "density_g_ml": simulation.density(),
        "ns_per_day": None,
    }


def compare(label: str, plain: Any, other: Any, steps: float, substeps: int = 1) -> None:
    """Of two things that `run`. Each of `other`'s steps counts as `substeps`."""
    own = max(int(steps / substeps), 1)
    # Until the lists' plan has settled, and is compiled.
    plain.run(2 * int(steps))
    other.run(2 * own)
    a = milliseconds(plain, int(steps))
    b, c = (milliseconds(other, own) / substeps for _ in range(2))
    d = milliseconds(plain, int(steps))
    print(f"{label}: {b:.4f} {c:.4f} ms/step against {a:.4f} {d:.4f}, {(b + c) / (a + d) - 1:+.1%}")


def milliseconds(simulation: Any, steps: int) -> float:
    """For each of so many steps."""
    began = time.perf_counter()
    simulation.run(steps)
    return 1e3 * (time.perf_counter() - began) / steps


FEATURES = {
    "start": start,
    "baoab": baoab,
    "examples": examples,
    "all-bonds": all_bonds,
    "barostat": barostat,
    "biases": biases,
    "opc": opc,
    "long-run": long_run,
}

if __name__ == "__main__":
    typer.run(main)
