"""Time mlx-md beside OpenMM, on whole trajectories. docs/performance.md gives the method.

python tools/benchmark.py run --dhfr 5dfr_solv-cube_equil.pdb --out results.json
python tools/benchmark.py chart results.json chart.png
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

import workloads

ORDER = ["mlx-md", "openmm", "openmm", "mlx-md"]
app = typer.Typer(add_completion=False)


@app.command()
def run(
    names: Annotated[list[str] | None, typer.Argument(help="Workloads; all by default.")] = None,
    out: Path = Path("benchmark.json"),
    dhfr: Annotated[Path | None, typer.Option(help="OpenMM's 5dfr_solv-cube_equil.pdb.")] = None,
    cells: Annotated[Path, typer.Option(help="Keeps the equilibrated cells.")] = Path(
        ".benchmarks"
    ),
    cpu: Annotated[bool, typer.Option(help="Use the CPU even where there is a GPU.")] = False,
    together: Annotated[int, typer.Option(help="Workloads to set up at the same time.")] = 1,
) -> None:
    names = names or [n for n, w in workloads.WORKLOADS.items() if dhfr or w.cell != "dhfr"]
    if unknown := set(names) - set(workloads.WORKLOADS):
        raise typer.BadParameter(
            f"{', '.join(unknown)}: choose from {', '.join(workloads.WORKLOADS)}"
        )
    on_gpu = not cpu and mx.default_device() == mx.gpu
    platform = "CPU" if not on_gpu else "OpenCL" if mx.metal.is_available() else "CUDA"
    for name in names:
        workloads.prepare_cell(workloads.WORKLOADS[name].cell, cells, dhfr)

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
def chart(results: Path, out: Path) -> None:
    from matplotlib.figure import Figure

    arms = json.loads(results.read_text())
    rows = [arms[k : k + len(ORDER)] for k in range(0, len(arms), len(ORDER))]
    figure = Figure(figsize=(8, 1.2 + 0.5 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for engine, offset, color in ("mlx-md", -0.2, "#1f6fb2"), ("openmm", 0.2, "#b8b8b8"):
        speeds = [86400 * workloads.TIMESTEP / _mean(row, engine) for row in rows]
        label = "mlx-md" if engine == "mlx-md" else rows[0][1]["device"]
        bars = axes.barh(
            [k + offset for k in range(len(rows))], speeds, 0.38, color=color, label=label
        )
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=8)
    axes.set_yticks(
        range(len(rows)), [f"{r[0]['workload']}\n{r[0]['atoms']:,} atoms" for r in rows]
    )
    axes.invert_yaxis()
    axes.set(xlabel="ns/day at 4 fs", title=rows[0][0]["device"])
    axes.margins(x=0.08, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center right")
    figure.savefig(out, dpi=110)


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
    waits = ", ".join(f"{n} {key}" for key, n in ours.items() if key.startswith("waits"))
    return (
        f"{ours['workload']:18} mlx-md {a:.4f} {d:.4f}  OpenMM {b:.4f} {c:.4f} ms/step  "
        f"ratio {(b + c) / (a + d):.2f}  | {ours['steps']} steps, {ours['rebuilds']} rebuilds, "
        f"{ours['replays']} replays, {waits}, {ours['peak_bytes_per_atom']:.0f} B/atom"
    )


if __name__ == "__main__":
    app()
