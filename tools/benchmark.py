"""Time mlx-md beside its peers (docs/performance.md), or another checkout (docs/contributing.md).

python tools/benchmark.py run --dhfr 5dfr_solv-cube_equil.pdb --gromacs --out results.json
python tools/benchmark.py interfaces
python tools/benchmark.py chart results.json chart.png
python tools/benchmark.py compare ../released --dhfr 5dfr_solv-cube_equil.pdb
"""

import itertools
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import mlx.core as mx
import typer

import benchmark_compare
import benchmark_gromacs
import workloads
from mlx_md.engine.costs import costs_of_device

# The processes of a workload, in the order in which they are timed. GROMACS has one for each of two
# lives of its list, in steps, and the faster counts.
ORDER = ["mlx-md", "openmm", "gromacs-100", "gromacs-150", "openmm", "mlx-md"]
INTERFACES = ["mlx-md", "script", "command"]
PEERS = {"openmm": "OpenMM", "gromacs": "GROMACS"}
CELLS = Path(".benchmarks")
app = typer.Typer(add_completion=False)

Names = Annotated[
    list[str] | None,
    typer.Argument(help="Workloads; by default all, or to compare, those of plain PME."),
]
Dhfr = Annotated[Path | None, typer.Option(help="OpenMM's 5dfr_solv-cube_equil.pdb.")]
Cells = Annotated[Path, typer.Option(help="Keeps the equilibrated cells.")]
Cpu = Annotated[bool, typer.Option(help="Use the CPU even where there is a GPU.")]
Together = Annotated[int, typer.Option(min=1, help="Workloads to set up at the same time.")]
Seconds = Annotated[float, typer.Option(min=0, help="The least for which a process is timed.")]


@app.command()
def run(
    names: Names = None,
    out: Path = Path("benchmark.json"),
    dhfr: Dhfr = None,
    cells: Cells = CELLS,
    cpu: Cpu = False,
    together: Together = 1,
    gromacs: Annotated[bool, typer.Option(help="Also time gmx. That needs ParmEd.")] = False,
    seconds: Seconds = 2,
) -> None:
    """Time mlx-md beside OpenMM, and GROMACS."""
    names, platform = _prepare(names, cells, dhfr), _platform(cpu)
    for_gromacs = [name for name in names if gromacs and benchmark_gromacs.can_run(name)]
    for name in for_gromacs:
        benchmark_gromacs.prepare_cell(workloads.WORKLOADS[name].cell, cells, dhfr)
    engines = {
        name: [each for each in ORDER if name in for_gromacs or not each.startswith("gromacs")]
        for name in names
    }
    for arms in _timed(engines, cells, platform, together, seconds, out):
        print(_row(arms), flush=True)


@app.command()
def interfaces(
    names: Annotated[
        list[str] | None, typer.Argument(help="By default, untuned workloads.")
    ] = None,
    out: Path = Path("interfaces.json"),
    dhfr: Dhfr = None,
    cells: Cells = CELLS,
    cpu: Cpu = False,
    together: Together = 1,
    seconds: Seconds = 2,
) -> None:
    """Time Python, an OpenMM script, and the command with its default outputs."""
    engines = dict.fromkeys(_prepare(names or list(workloads.UNTUNED), cells, dhfr), INTERFACES)
    for arms in _timed(engines, cells, _platform(cpu), together, seconds, out):
        own, *others = (arm["ms_per_step"] for arm in arms)
        more = (
            f"{n} {t:.4f}, {t / own - 1:+.1%}" for n, t in zip(INTERFACES[1:], others, strict=True)
        )
        first = f"{arms[0]['workload']:18} {arms[0]['atoms']:7} atoms  Python {own:.4f} ms/step"
        print(first, *more, sep="  ", flush=True)


@app.command()
def compare(
    other: Annotated[Path, typer.Argument(metavar="OTHER_CHECKOUT", help="Such as a release.")],
    names: Names = None,
    out: Path = Path("comparison.json"),
    dhfr: Dhfr = None,
    cells: Cells = CELLS,
    cpu: Cpu = False,
    together: Together = 4,
    processes: Annotated[int, typer.Option(min=2, help="For each checkout and workload.")] = 3,
    seconds: Annotated[float, typer.Option(min=0, help="Of timing, for each workload.")] = 15,
    slice_seconds: Annotated[float, typer.Option(min=0, help="Of a process's turn.")] = 0.1,
) -> None:
    """Time this checkout beside another, and fail if it is more than 3% slower on any workload."""
    if not (other / "packages/mlx-md/src").is_dir():
        raise typer.BadParameter(f"{other} is no checkout of mlx-md")
    names = _prepare(names, cells, dhfr, other.resolve())
    options = benchmark_compare.Options(cells, _platform(cpu), processes, seconds, slice_seconds)
    results = []
    for first in range(0, len(names), together):
        batch = names[first : first + together]
        for result in benchmark_compare.compare(other.resolve(), batch, options):
            print(benchmark_compare.describe(result), flush=True)
            results.append(result)
            out.write_text(json.dumps(results, indent=1) + "\n")
    if failed := [r["workload"] for r in results if "failure" in r or r["slower"]]:
        raise SystemExit(f"slower or failed: {', '.join(failed)}; see {out}")


@app.command()
def chart(results: Path, out: Path) -> None:
    """Draw the results of `run`."""
    from matplotlib.figure import Figure

    arms = json.loads(results.read_text())
    rows = [list(own) for _, own in itertools.groupby(arms, lambda arm: arm["workload"])]
    figure = Figure(figsize=(8, 1.2 + 0.6 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colors = {"mlx-md": "#1f6fb2", "openmm": "#b8b8b8", "gromacs": "#e0a458"}
    for place, (engine, color) in enumerate(colors.items(), -1):
        speeds = {
            k + 0.28 * place: 86400 * workloads.WORKLOADS[row[0]["workload"]].timestep / time
            for k, row in enumerate(rows)
            if (time := _time(row, engine))
        }
        if speeds:
            device = next(arm["device"] for arm in arms if arm["engine"] == engine)
            label = device if engine in PEERS else engine
            bars = axes.barh(list(speeds), list(speeds.values()), 0.27, color=color, label=label)
            axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=8)
    axes.set_yticks(
        range(len(rows)), [f"{r[0]['workload']}\n{r[0]['atoms']:,} atoms" for r in rows]
    )
    axes.invert_yaxis()
    axes.set(xlabel="ns/day", title=rows[0][0]["device"])
    axes.margins(x=0.08, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(out, dpi=110)


def _timed(
    engines: dict[str, list[str]],
    cells: Path,
    platform: str,
    together: int,
    seconds: float,
    out: Path,
) -> Iterator[list[dict[str, Any]]]:
    """For each workload, the results of its engines, which are also written to `out`."""
    names, results = list(engines), list[dict[str, Any]]()
    if platform != "CPU":  # measured now if none are kept, as the set-ups would disturb that
        print(f"Lists are planned by {costs_of_device(on_kernels=True)}", flush=True)
    for first in range(0, len(names), together):
        groups = [
            [_start(engine, name, cells, platform) for engine in engines[name]]
            for name in names[first : first + together]
        ]
        for process in itertools.chain(*groups):
            _answer(process)
        for group in groups:
            for process in group:
                results.append(json.loads(_answer(process, f"{seconds}\n")))
                process.wait()
            out.write_text(json.dumps(results, indent=1) + "\n")
            yield results[-len(group) :]
    if failed := [f"{r['engine']} on {r['workload']}" for r in results if not r["passed"]]:
        raise SystemExit(f"the state checks failed for {', '.join(failed)}: see {out}")


def _prepare(
    names: list[str] | None, cells: Path, dhfr: Path | None, other: Path | None = None
) -> list[str]:
    """The workloads to time, with their cells made. An `other` checkout makes them, as it may
    read no newer format, and by default only those that every release runs."""
    known = workloads.WORKLOADS
    names = names or [
        name
        for name, each in known.items()
        if (dhfr or not each.needs_dhfr or (cells / f"{each.cell}.mlxmd").exists())
        and (each.is_plain_pme or not other)
        and name not in workloads.UNTUNED
    ]
    if unknown := set(names) - set(known):
        raise typer.BadParameter(f"{', '.join(unknown)}: choose from {', '.join(known)}")
    for name in names:
        if other:
            benchmark_compare.prepare_cell(other, known[name].cell, cells, dhfr)
        else:
            workloads.prepare_cell(known[name].cell, cells, dhfr)
    return names


def _platform(cpu: bool) -> str:
    """OpenMM's name for the device."""
    if cpu or mx.default_device() != mx.gpu:
        return "CPU"
    return "OpenCL" if mx.metal.is_available() else "CUDA"


def _start(engine: str, name: str, cells: Path, platform: str) -> "subprocess.Popen[str]":
    command = [
        sys.executable,
        Path(__file__).with_name("benchmark_arm.py"),
        engine,
        name,
        cells,
        platform,
    ]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    )


def _answer(process: "subprocess.Popen[str]", message: str = "") -> str:
    assert process.stdin
    assert process.stdout
    process.stdin.write(message)
    if line := process.stdout.readline():
        return line
    raise SystemExit(f"this arm failed: {process.args}")


def _times(arms: list[dict[str, Any]], engine: str) -> list[float]:
    return [arm["ms_per_step"] for arm in arms if arm["engine"] == engine]


def _time(arms: list[dict[str, Any]], engine: str) -> float | None:
    times = _times(arms, engine)
    return (min if engine == "gromacs" else fmean)(times) if times else None


def _row(arms: list[dict[str, Any]]) -> str:
    def listed(engine: str) -> str:
        return " ".join(f"{time:.4f}" for time in _times(arms, engine))

    ours, own = arms[0], fmean(_times(arms, "mlx-md"))
    peers = "".join(
        f"{name} {listed(engine)}, ratio {time / own:.2f}  "
        for engine, name in PEERS.items()
        if (time := _time(arms, engine))
    )
    rebuilds, replays = ours.get("rebuilds", 0), ours.get("replays", 0)  # an ensemble has none
    return (
        f"{ours['workload']:18} mlx-md {listed('mlx-md')} ms/step  {peers}| {ours['steps']} steps, "
        f"{rebuilds} rebuilds, {replays} replays, {ours['peak_bytes_per_atom']:.0f} B/atom"
    )


if __name__ == "__main__":
    app()
