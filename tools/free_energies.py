"""Free energies against published values, each other and OpenMM's speed.

    python tools/free_energies.py --freesolv ../shared/freesolv        all parts
    python tools/free_energies.py hydration openmm --molecules ethanol --freesolv ../shared/freesolv
    python tools/free_energies.py profile --scale 0.1                  a short trial

hydration: each molecule and seed by the command, in a new process, with its default length and
           states, and the scatter of the results over their errors.
openmm:    the total ns/day of the ladder, over that of the same states in OpenMM.
profile:   alanine dipeptide's phi in vacuum, by umbrella sampling and by metadynamics.
exact:     the tests against float64 and a restrained pair's closed form. It needs the test extra.

The folder has NAME.top and NAME.gro, with the solute in the residue MOL, and hydration.csv with
the columns molecule and kcal_mol.
"""

import argparse
import contextlib
import csv
import io
import itertools
import json
import shlex
import subprocess
import sys
import tempfile
import time
import traceback
from collections import defaultdict
from pathlib import Path

import numpy as np
from openmm import app, unit
from scipy.stats import chi2

import mlx_md
import openmm_ladder
import small_systems
from mlx_md import files
from mlx_md.cli import main as command
from mlx_md.free_energy import Difference, estimate, read_samples

KCAL = 4.184
# FreeSolv's own. All else has the command's default.
CONDITIONS = "--temperature 298.15 --pressure 1.01325 --cutoff-nm 1.0 --switch-nm 0.9"
DEFAULT_STEPS = 250_000
MISS, ERROR, SECONDS, SPEED_UP, AGREEMENT = 0.2, 0.1, 120, 4, 1.5  # kcal/mol twice ... kJ/mol
PHI = "'resname ACE and name C' " + " ".join(
    f"'resname ALA and name {n}'" for n in ("N", "CA", "C")
)
PROGRAM = sys.executable, "-m", "mlx_md"
TESTS = Path(__file__).parents[1] / "packages" / "mlx-md" / "tests" / "sampling"


def verdict(text: str, passed: bool) -> bool:
    print(f"{'ok    ' if passed else 'FAILED'} {text}", flush=True)
    return passed


def run_here(line: str) -> float:
    """A command in this process, which spares its start. Returns the seconds."""
    began = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        if command(shlex.split(line)):
            raise RuntimeError(f"failed: mlx-md {line}")
    return time.perf_counter() - began


def decoupling(options: argparse.Namespace, name: str, out: Path, steps: int, seed: int) -> str:
    inputs = [str(options.freesolv / f"{name}.{kind}") for kind in ("top", "gro")]
    length = f"--steps {steps}" * (steps != DEFAULT_STEPS)
    words = shlex.join(["run", *inputs, "--decouple", "resname MOL", "--out", str(out)])
    return f"{words} {CONDITIONS} --seed {seed} {length}"


def ladder_speed(folder: Path) -> float:
    """The total ns/day after the first rows of the log, with exchanges, samples and outputs."""
    speeds = files.read_log(folder / "replica-000" / "log.csv")["ns_per_day"][2:]
    return len(list(folder.glob("replica-*"))) / float(np.mean(1 / speeds))


def scatter(text: str, groups: list[list[Difference]]) -> bool:
    """Whether the results within each group scatter as their errors say, at 99% confidence."""
    variance = sum(np.var([d.delta_g for d in g], ddof=1) for g in groups)
    ratio = np.sqrt(variance / sum(np.mean([d.error**2 for d in g]) for g in groups))
    freedom = sum(len(group) - 1 for group in groups)
    low, high = np.sqrt(np.array(chi2.interval(0.99, freedom)) / freedom)
    text += f": scatter over error {ratio:.2f}, expected {low:.2f} to {high:.2f}"
    return verdict(text, bool(low < ratio < high))


def hydration(options: argparse.Namespace) -> bool:
    with open(options.freesolv / "hydration.csv") as file:
        published = {row["molecule"]: float(row["kcal_mol"]) for row in csv.DictReader(file)}
    passed, by_seed, by_period = True, defaultdict(list), []
    for seed, name in itertools.product(options.seeds, options.molecules or published):
        out, began = options.work / f"{name}-{seed}", time.perf_counter()
        line = decoupling(options, name, out, round(DEFAULT_STEPS * options.scale), seed)
        subprocess.run([*PROGRAM, *shlex.split(line)], stdout=subprocess.DEVNULL, check=True)
        found = json.loads(subprocess.check_output([*PROGRAM, "free-energy", str(out), "--json"]))
        seconds = time.perf_counter() - began
        value, error = -found["delta_g_kj_mol"] / KCAL, found["error_kj_mol"] / KCAL
        passed &= verdict(
            f"{name}, seed {seed}: {value:.3f} +- {error:.3f} kcal/mol, published "
            f"{published[name]:.2f}; {seconds:.0f} s in all, {ladder_speed(out):,.0f} ns/day",
            abs(value - published[name]) < MISS and error < ERROR and seconds < SECONDS,
        )
        samples = read_samples(out)
        by_seed[name].append(estimate(samples).difference)
        ends = np.linspace(len(samples) // 10, len(samples), 6).astype(int)
        by_period.append([estimate(samples[a:b]).difference for a, b in itertools.pairwise(ends)])
    if len(options.seeds) > 1:
        passed &= scatter(f"{len(options.seeds)} seeds of each molecule", [*by_seed.values()])
    return scatter("five periods of each run", by_period) and passed


def openmm(options: argparse.Namespace) -> bool:
    name = (options.molecules or ["ethanol"])[0]
    seed = options.seeds[0]
    if not ((out := options.work / f"{name}-{seed}") / "completed.json").exists():
        out = options.work / f"{name}-timed"
        run_here(decoupling(options, name, out, round(40_000 * options.scale), seed))
    ours, samples = ladder_speed(out), read_samples(out)
    last = json.loads((out / "completed.json").read_text())["final_states"]
    start = mlx_md.read_input(out / f"replica-{last.index(0):03}")
    seconds, speeds = 2 * options.scale, {}
    for way, speed in openmm_ladder.speeds(start, samples.method.lambdas, seconds):
        speeds[way] = speed
        print(f"       OpenMM on {way}: {speed:,.0f} ns/day", flush=True)
    ratio = ours / max(speeds.values())
    return verdict(
        f"{name}: {ours:,.0f} ns/day, {ratio:.2f} times OpenMM's best", ratio >= SPEED_UP
    )


def profile(options: argparse.Namespace) -> bool:
    topology, positions = small_systems.alanine_dipeptide()
    light = {"constraints": app.HBonds, "hydrogenMass": 3 * unit.amu}
    source = app.ForceField("amber99sb.xml").createSystem(topology, **light)
    prepared = options.work / "dipeptide.mlxmd"
    files.write_prepared(prepared, files.Input(mlx_md.from_openmm(source, topology), positions))
    steps, profiles = round(200_000 * options.scale), []
    common = f"--dihedral {PHI} --timestep-fs 4 --seed {options.seeds[0]}"
    common += f" --frame-every 0 --report-every {steps}"
    # The windows' errors add up along the profile, so those run twice as long.
    hills = f"--steps {steps} --replicas {options.replicas} --sample-every {min(50, steps // 50)}"
    for name, more in ("umbrella", f"--steps {2 * steps}"), ("metadynamics", hills):
        out = options.work / name
        seconds = run_here(
            f"{shlex.join(['run', str(prepared), '--out', str(out)])} --{name} {common} {more}"
        )
        profiles.append(found := estimate(read_samples(out), bins=36).profile)
        print(f"       {name}: {seconds:.0f} s, largest error {np.nanmax(found.error):.2f} kJ/mol")
        print("      ", *(f"{value:.1f}" for value in found.free_energy), flush=True)
    differences = profiles[0].free_energy - profiles[1].free_energy
    largest = np.abs(differences - np.nanmean(differences)).max()  # NaN if a bin has no samples
    return verdict(f"the profiles differ by at most {largest:.2f} kJ/mol", largest < AGREEMENT)


def exact(_: argparse.Namespace) -> bool:
    tests = [TESTS / "test_decoupled_energies.py", TESTS / "test_free_energy_runs.py"]
    chosen = ["-q", "-rs", "-k", "(every_state and usual) or closed_form", *map(str, tests)]
    result = subprocess.run([sys.executable, "-m", "pytest", *chosen], stdout=subprocess.PIPE)
    print(text := result.stdout.decode(), end="")
    passed = result.returncode == 0 and "2 passed" in text  # so neither was skipped
    return verdict("energies, dU/dlambda and the restrained pair", passed)


PARTS = {part.__name__: part for part in (hydration, openmm, profile, exact)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--freesolv", type=Path, default=Path("../shared/freesolv"))
    parser.add_argument("--molecules", nargs="+", help="By default, all of hydration.csv.")
    parser.add_argument("--scale", type=float, default=1, help="A factor on all lengths.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--replicas", type=int, default=32, help="Of metadynamics.")
    parser.add_argument("--work", type=Path, help="A folder in which to keep the runs.")
    options = parser.parse_intermixed_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()}")
    parts, passed = options.parts or list(PARTS), []
    if set(parts) - {"profile", "exact"} and not options.freesolv.is_dir():
        parser.error(f"{options.freesolv} is no folder: give --freesolv")
    with tempfile.TemporaryDirectory() as temporary:
        options.work = options.work or Path(temporary)
        options.work.mkdir(parents=True, exist_ok=True)
        for name in parts:
            began = time.perf_counter()
            try:
                passed.append(PARTS[name](options))
            except Exception as error:  # such as no overlap, which leaves the other parts to run
                traceback.print_exc()
                passed.append(verdict(f"{name}: {error}", False))
            print(f"       {name} took {time.perf_counter() - began:.0f} s", flush=True)
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
