"""Time mlx-md beside OpenMM (docs/performance.md), or another checkout (docs/contributing.md).

python tools/benchmark.py run --dhfr 5dfr_solv-cube_equil.pdb --out results.json
python tools/benchmark.py chart results.json chart.png
python tools/benchmark.py compare ../released --dhfr 5dfr_solv-cube_equil.pdb
"""

import itertools
import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import mlx.core as mx
import typer

import benchmark_compare
import workloads

ORDER = ["mlx-md", "openmm", "openmm", "mlx-md"]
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


@app.command()
def run(
    names: Names = None,
    out: Path = Path("benchmark.json"),
    dhfr: Dhfr = None,
    cells: Cells = CELLS,
    cpu: Cpu = False,
    together: Together = 1,
) -> None:
    """Time mlx-md beside OpenMM."""
    names, platform = _prepare(names, cells, dhfr), _platform(cpu)
    results: list[dict[str, Any]] = []
    for first in range(0, len(names), together):
        arms = itertools.product(names[first : first + together], ORDER)
        processes = [_start(engine, name, cells, platform) for name, engine in arms]
        for process in processes:
            _answer(process)
        for process in processes:
            results.append(json.loads(_answer(process, "go\n")))
            process.wait()
            out.write_text(json.dumps(results, indent=1) + "\n")
            if len(results) % len(ORDER) == 0:
                print(_row(results[-len(ORDER) :]), flush=True)
    if failed := [f"{r['engine']} on {r['workload']}" for r in results if not r["passed"]]:
        raise SystemExit(f"the state checks failed for {', '.join(failed)}: see {out}")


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
    names = _prepare(names, cells, dhfr, plain_only=True)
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
    rows = [arms[k : k + len(ORDER)] for k in range(0, len(arms), len(ORDER))]
    figure = Figure(figsize=(8, 1.2 + 0.5 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for engine, offset, color in ("mlx-md", -0.2, "#1f6fb2"), ("openmm", 0.2, "#b8b8b8"):
        speeds = [
            86400 * workloads.WORKLOADS[row[0]["workload"]].timestep / _mean(row, engine)
            for row in rows
        ]
        label = "mlx-md" if engine == "mlx-md" else rows[0][1]["device"]
        bars = axes.barh(
            [k + offset for k in range(len(rows))], speeds, 0.38, color=color, label=label
        )
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=8)
    axes.set_yticks(
        range(len(rows)), [f"{r[0]['workload']}\n{r[0]['atoms']:,} atoms" for r in rows]
    )
    axes.invert_yaxis()
    axes.set(xlabel="ns/day", xscale="log", title=rows[0][0]["device"])
    axes.margins(x=0.08, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center right")
    figure.savefig(out, dpi=110)


def _prepare(
    names: list[str] | None, cells: Path, dhfr: Path | None, plain_only: bool = False
) -> list[str]:
    """The workloads to time, with their cells made. `plain_only` narrows the default."""
    known = workloads.WORKLOADS
    names = names or [
        name
        for name, each in known.items()
        if (dhfr or not each.needs_dhfr or (cells / f"{each.cell}.mlxmd").exists())
        and (each.is_plain_pme or not plain_only)
    ]
    if unknown := set(names) - set(known):
        raise typer.BadParameter(f"{', '.join(unknown)}: choose from {', '.join(known)}")
    for name in names:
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


def _mean(arms: list[dict[str, Any]], engine: str) -> float:
    return fmean(arm["ms_per_step"] for arm in arms if arm["engine"] == engine)


def _row(arms: list[dict[str, Any]]) -> str:
    a, b, c, d = (arm["ms_per_step"] for arm in arms)
    ours = arms[0]
    rebuilds, replays = ours.get("rebuilds", 0), ours.get("replays", 0)  # an ensemble has none
    waits = ", ".join(f"{n} {key}" for key, n in ours.items() if key.startswith("waits"))
    return (
        f"{ours['workload']:18} mlx-md {a:.4f} {d:.4f}  OpenMM {b:.4f} {c:.4f} ms/step  "
        f"ratio {(b + c) / (a + d):.2f}  | {ours['steps']} steps, {rebuilds} rebuilds, "
        f"{replays} replays, {waits}, {ours['peak_bytes_per_atom']:.0f} B/atom"
    )


if __name__ == "__main__":
    app()
