"""This checkout's time for a step beside another's. docs/contributing.md gives the method.

A host's speed wanders from second to second, and differs between processes. So several processes of
each checkout wait, warm, and take turns at short slices of the same steps.
"""

import contextlib
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

HERE = Path(__file__).resolve().parents[1]
ALLOWED_RATIO = 1.03
CONFIDENCE = 0.9  # so each end of the interval is a bound that holds 19 times in 20
TRIMMED = 0.25  # of the ratios of two processes, at each end: this gives the interquartile mean
LEAST_SWEEPS = 4
# Slices are whole multiples of the barostat's interval, so that each has its share of volume moves.
STEP_MULTIPLE = 25


class Options(NamedTuple):
    cells: Path
    platform: str
    processes: int  # for each checkout
    seconds: float  # for all the slices of one workload
    slice_seconds: float


class Ratio(NamedTuple):
    """This checkout's time over the other's, with the ends of its confidence interval."""

    estimate: float
    low: float
    high: float


class ProcessFailed(Exception):
    pass


class Process:
    """One checkout's simulation of one workload: `serve` in benchmark_arm.py."""

    def __init__(self, checkout: Path, workload: str, options: Options) -> None:
        self.checkout = checkout
        script = Path(__file__).with_name("benchmark_arm.py")
        self.child: Any = subprocess.Popen(
            [sys.executable, script, "slices", workload, options.cells, options.platform],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=_environment_of(checkout),
        )

    def ask(self, request: int | str) -> Any:
        with contextlib.suppress(BrokenPipeError):  # `answer` reports it
            os.write(self.child.stdin.fileno(), f"{request}\n".encode())
        return self.answer()

    def answer(self) -> Any:
        if line := self.child.stdout.readline():
            return json.loads(line)
        raise ProcessFailed(f"a process of {self.checkout} ended with status {self.child.wait()}")

    def wait_until_warm(self) -> None:
        for package in self.answer():
            if not Path(package).resolve().is_relative_to(self.checkout / "packages"):
                raise ProcessFailed(f"a process of {self.checkout} imported {package}")

    def close(self) -> None:
        self.child.kill()
        self.child.communicate()


def _environment_of(checkout: Path) -> dict[str, str]:
    folders = [*map(str, checkout.glob("packages/*/src")), os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


def prepare_cell(checkout: Path, name: str, folder: Path, dhfr: Path | None) -> None:
    """As `workloads.prepare_cell`, with that checkout's packages."""
    if not (folder / f"{name}.mlxmd").exists():
        command = [sys.executable, Path(__file__).with_name("workloads.py"), name, folder]
        subprocess.run(command + [dhfr] * bool(dhfr), env=_environment_of(checkout), check=True)


def compare(other: Path, workloads: list[str], options: Options) -> Iterator[dict[str, Any]]:
    """Set up all of `workloads` at once, and then yield the result of each as it is timed."""
    with contextlib.ExitStack() as stack:
        groups: dict[str, list[Process]] = {name: [] for name in workloads}
        for name, group in groups.items():
            for checkout in [HERE, other] * options.processes:
                group.append(Process(checkout, name, options))
                stack.callback(group[-1].close)

        failures = {}
        for name, group in groups.items():  # nothing is timed until all are idle
            for process in group:
                try:
                    process.wait_until_warm()
                except ProcessFailed as error:
                    failures[name] = str(error)

        for name, group in groups.items():
            try:
                result = {"failure": failures[name]} if name in failures else _time(group, options)
            except ProcessFailed as error:
                result = {"failure": str(error)}
            yield {"workload": name, **result}


def _time(group: list[Process], options: Options) -> dict[str, Any]:
    """`group` has this checkout's processes at even places, and the other's at odd ones."""
    steps = STEP_MULTIPLE
    for _ in range(2):  # the first trial may be too short to tell the time of a step
        trial = float(np.median([process.ask(steps) for process in group]))
        steps = STEP_MULTIPLE * max(round(steps * options.slice_seconds / trial / STEP_MULTIPLE), 1)

    sweeps: list[list[float]] = []
    end = time.monotonic() + options.seconds
    while len(sweeps) < LEAST_SWEEPS or time.monotonic() < end:
        # There and back, as in ABBA, which cancels a steady drift.
        sweeps.append([process.ask(steps) for process in group])
        sweeps.append([process.ask(steps) for process in reversed(group)][::-1])
    ms_per_step = 1e3 * np.array(sweeps) / steps
    this, other = ms_per_step[:, 0::2], ms_per_step[:, 1::2]

    states = [process.ask("state") for process in group]
    ratio = ratio_of(this, other)
    result = {
        "steps_per_slice": steps,
        "ratio": ratio._asdict(),
        "ratio_of_totals": this.sum() / other.sum(),
        "slower": ratio.estimate > ALLOWED_RATIO,
        "this": {"states": states[0::2], "ms_per_step": this.T.round(6).tolist()},
        "other": {"states": states[1::2], "ms_per_step": other.T.round(6).tolist()},
    }
    # A short run has not reached the thermostat's temperature, but all have made the same steps.
    temperatures = np.array([state["temperature"] for state in states])
    if not np.all(abs(temperatures - temperatures.mean()) < states[0]["allowed_kelvin"]):
        result["failure"] = f"the processes ended at temperatures of {temperatures.round()} K"
    if not all(state["constrained"] for state in states):
        result["failure"] = "a process ended with broken constraints"
    return result


def ratio_of(this: np.ndarray, other: np.ndarray) -> Ratio:
    """From times of the shape (sweeps, processes), with two or more processes for each checkout.

    The slices of one process share its bias, so the interval is Student's over the processes.
    """
    times = np.log(np.hstack([this, other]))
    # Each process against each other in the same sweep, which takes out the host's speed.
    pairwise = stats.trim_mean(times[:, :, None] - times[:, None, :], TRIMMED)
    ours, theirs = np.split(pairwise.mean(axis=1), 2)
    interval = stats.ttest_ind(ours, theirs).confidence_interval(CONFIDENCE)
    return Ratio(*map(math.exp, (ours.mean() - theirs.mean(), *interval)))


def describe(result: dict[str, Any]) -> str:
    name = f"{result['workload']:18}"
    if "failure" in result:
        return f"{name} FAILED: {result['failure']}"
    this, other = (np.mean(result[side]["ms_per_step"]) for side in ("this", "other"))
    ratio = Ratio(**result["ratio"])
    verdict = f"{'MORE' if result['slower'] else 'not more'} than {ALLOWED_RATIO - 1:.0%} slower"
    if ratio.low < ALLOWED_RATIO < ratio.high:
        verdict += ", but unresolved"
    return (
        f"{name} this {this:.4f}  other {other:.4f} ms/step  "
        f"ratio {ratio.estimate:.3f} ({ratio.low:.3f} to {ratio.high:.3f})  {verdict}"
    )
