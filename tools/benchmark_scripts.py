"""Plain OpenMM scripts, each run with `python` and then with `python -m mlx_md.openmm`.

    python tools/benchmark_scripts.py plain baoab steered watched --dhfr 5dfr_solv-cube_equil.pdb
    python tools/benchmark_scripts.py metadynamics --steps 300000

A row gives a process's time up to the end of its first steps, and then its time for a step. From
those follows how long mlx-md takes for the steps that OpenMM does in a minute, start-up included.
"steered" sets a parameter every ten steps, and "watched" also reads a collective variable then.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import openmm
from openmm import app, unit

import small_systems

KELVIN, TIMESTEP, STEPS_PER_PULL = 300, 0.002, 10
KT = KELVIN * 0.0083144626
KINDS = "plain", "baoab", "steered", "watched", "metadynamics"
LAUNCHERS = {"OpenMM": [], "mlx-md": ["-m", "mlx_md.openmm"]}
RUNS, AGREEMENT = 8, 1.5  # of metadynamics in each engine, and the most kJ/mol between their means

# A script that is ready: its simulation, what takes so many steps, and what gives its results.
Script = tuple[app.Simulation, Callable[[int], None], Callable[[], dict[str, float]]]


def baoab(timestep: float = TIMESTEP, friction: float = 1.0) -> openmm.CustomIntegrator:
    integrator = openmm.CustomIntegrator(timestep)
    integrator.addGlobalVariable("a", np.exp(-friction * timestep))
    integrator.addGlobalVariable("kT", KT)
    integrator.addPerDofVariable("free", 0)
    integrator.addUpdateContextState()
    for letter in "VRORV":
        if letter == "R":
            integrator.addComputePerDof("x", "x+dt/2*v")
            integrator.addComputePerDof("free", "x")
            integrator.addConstrainPositions()
        change = {
            "V": "v+dt/2*f/m",
            "R": "v+(x-free)/(dt/2)",
            "O": "a*v+sqrt((1-a^2)*kT/m)*gaussian",
        }
        integrator.addComputePerDof("v", change[letter])
        integrator.addConstrainVelocities()
    return integrator


def started(topology, system, integrator, positions) -> app.Simulation:
    """On the fastest platform, which for a few atoms is the simplest."""
    platforms = map(openmm.Platform.getPlatform, range(openmm.Platform.getNumPlatforms()))
    choose = max if system.getNumParticles() > 100 else min
    fastest = choose(platforms, key=lambda platform: platform.getSpeed())
    mixed = {"Precision": "mixed"} if "Precision" in fastest.getPropertyNames() else {}
    simulation = app.Simulation(topology, system, integrator, fastest, mixed)
    simulation.context.setPositions(positions)
    simulation.context.setVelocitiesToTemperature(KELVIN)
    return simulation


def dhfr(kind: str, path: Path, folder: str) -> Script:
    pdb = app.PDBFile(str(path))
    system = app.ForceField("amber99sb.xml", "tip3p.xml").createSystem(
        pdb.topology, app.PME, 0.9, app.HBonds
    )
    if pulls := kind in ("steered", "watched"):
        carbons = [atom.index for atom in pdb.topology.atoms() if atom.name == "CA"]
        ends = carbons[0], carbons[-1]
        length = unit.norm(pdb.positions[ends[1]] - pdb.positions[ends[0]]) / unit.nanometer
        spring = bond = openmm.CustomBondForce("500*(r-r0)^2" if kind == "steered" else "r")
        bond.addBond(*ends)
        if kind == "watched":
            spring = openmm.CustomCVForce("500*(r-r0)^2")
            spring.addCollectiveVariable("r", bond)
        spring.addGlobalParameter("r0", length)
        system.addForce(spring)
    langevin = openmm.LangevinMiddleIntegrator(KELVIN, 1, TIMESTEP)
    integrator = baoab() if kind == "baoab" else langevin
    simulation = started(pdb.topology, system, integrator, pdb.positions)
    simulation.reporters += [
        app.DCDReporter(f"{folder}/frames.dcd", 5000),
        app.StateDataReporter(f"{folder}/log.csv", 1000, potentialEnergy=True, temperature=True),
    ]

    def pull(steps: int) -> None:
        context = simulation.context
        for _ in range(0, steps, STEPS_PER_PULL):
            context.setParameter("r0", length + 0.001 * TIMESTEP * simulation.currentStep)
            simulation.step(STEPS_PER_PULL)
            if kind == "watched":
                spring.getCollectiveVariableValues(context)

    return simulation, pull if pulls else simulation.step, dict


def metadynamics() -> Script:
    topology, positions = small_systems.alanine_dipeptide()
    system = app.ForceField("amber99sb.xml").createSystem(
        topology, constraints=app.HBonds, hydrogenMass=3 * unit.amu
    )
    backbone = [atom.index for atom in topology.atoms() if atom.name in ("N", "CA", "C")][:5]
    variables, points = [], 61
    for atoms in backbone[:4], backbone[1:]:
        angle = openmm.CustomTorsionForce("theta")
        angle.addTorsion(*atoms)
        variables.append(app.BiasVariable(angle, -np.pi, np.pi, 0.35, True, points))
    sampler = app.Metadynamics(system, variables, KELVIN, 10, 2.5, 100)
    integrator = openmm.LangevinMiddleIntegrator(KELVIN, 2, 2 * TIMESTEP)
    simulation = started(topology, system, integrator, positions)
    simulation.minimizeEnergy()

    def results() -> dict[str, float]:
        """The free energy of the basin with phi above zero, less that of the other."""
        surface = sampler.getFreeEnergy().value_in_unit(unit.kilojoule_per_mole)[:-1, :-1]
        weights = np.exp(-(surface - surface.min()) / KT).sum(axis=0)
        phi = np.linspace(-np.pi, np.pi, points)[:-1]
        axial = (phi > 0) & (phi < 2.2)
        return {"difference": -KT * np.log(weights[axial].sum() / weights[~axial].sum())}

    return simulation, lambda steps: sampler.step(simulation, steps), results


def run_script(kind: str, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        script = metadynamics() if kind == "metadynamics" else dhfr(kind, options.dhfr, folder)
        (simulation, step, results), times, samples = script, [], []
        # A free energy is the mean of those after each of the later parts.
        parts = 20 if kind == "metadynamics" else 1
        for steps in options.first, *[options.steps // parts] * parts:
            step(steps)
            simulation.context.getState(energy=True)
            times.append(time.time())
            samples.append(results())
    later = {k: np.mean([each[k] for each in samples[-parts // 2 :]]) for k in samples[0]}
    each = (times[-1] - times[0]) / (simulation.currentStep - options.first)
    platform = simulation.context.getPlatform().getName()
    print(json.dumps({"platform": platform, "ready": times[0], "step": each, **later}))


def timed(kind: str, launcher: list[str], options: argparse.Namespace) -> dict[str, float]:
    given = [f"--{name}={getattr(options, name)}" for name in ("steps", "first", "dhfr")]
    command, start = [sys.executable, *launcher, __file__, kind, "--here", *given], time.time()
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    found["ready"] -= start
    line = f"{kind:13}{found['platform']:7}{found['ready']:6.1f} s to step {options.first}, "
    line += f"then {1e6 * found['step']:.0f} us a step"
    print(line + "".join(f", {found[k]:.2f} kJ/mol" for k in {"difference"} & found.keys()))
    return dict(found)


def compare(kind: str, options: argparse.Namespace) -> None:
    if kind == "metadynamics":
        verdict = free_energy_verdict(options)
    else:
        theirs, ours = (timed(kind, launcher, options) for launcher in LAUNCHERS.values())
        seconds = ours["ready"] + (60 - theirs["ready"]) / theirs["step"] * ours["step"]
        verdict = f"OpenMM's minute takes {seconds:.0f} s: {'pass' if seconds <= 60 else 'FAIL'}"
    print(f"{kind:13}{verdict}")


def free_energy_verdict(options: argparse.Namespace) -> str:
    """From the means of several runs, as single ones scatter by 1 kJ/mol in either engine."""
    means = []
    for engine, launcher in LAUNCHERS.items():
        runs = [timed("metadynamics", launcher, options)["difference"] for _ in range(RUNS)]
        means.append(np.mean(runs))
        print(f"{engine}: {means[-1]:.2f} +- {np.std(runs, ddof=1) / RUNS**0.5:.2f} kJ/mol")
    apart = np.ptp(means)
    return f"{apart:.2f} kJ/mol apart: {'pass' if apart <= AGREEMENT else 'FAIL'}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kinds", nargs="+", choices=KINDS)
    parser.add_argument("--steps", type=int, default=20_000, help="that are timed")
    parser.add_argument("--first", type=int, default=5000, help="steps that count as start-up")
    parser.add_argument("--dhfr", type=Path, default="5dfr_solv-cube_equil.pdb")
    parser.add_argument("--here", action="store_true", help="only run, in this process")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    for kind in options.kinds:
        (run_script if options.here else compare)(kind, options)


if __name__ == "__main__":
    main()
