"""A picture of what a run's folder holds."""

import itertools
import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy

from ..model.arrays import Floats
from ..model.text import printable
from ..selection import matching
from .frames import read_frames
from .log import LOG_NAME, read_log
from .pdb_input import read_pdb
from .reading import FileError, PathLike, blame, read_text
from .run_files import COMMON_CHECKPOINT_NAME, TOPOLOGY_NAME, replica_folders
from .writing import whole_file

_PANELS = {
    "potential_kj_mol": "Potential energy\n(kJ/mol)",
    "total_kj_mol": "Total energy\n(kJ/mol)",
    "conserved_kj_mol": "Conserved energy\n(kJ/mol)",
    "temperature_k": "Temperature\n(K)",
    "density_g_ml": "Density\n(g/mL)",
    "pressure_bar": "Pressure\n(bar)",
    "area_nm2": "Area\n(nm²)",
    "rmsd_nm": "Backbone RMSD\n(nm)",
}
_BACKBONES = ("N", "CA", "C", "O", "P", "O5'", "C5'", "C4'", "C3'", "O3'")
_MOST_FRAMES = 1000  # of all replicas, that are read for the RMSD
_MOST_IN_LEGEND = 10


class Curve(NamedTuple):
    times: Floats  # ps
    values: Floats


def plot(folder: PathLike, out: PathLike | None = None) -> Path:
    """Draw a run's energies, temperature and density, and whatever else it has.

    That is the pressure and the conserved energy if they are logged, the area if the box changes
    its shape, and the backbone's RMSD from the start. Replicas have a curve each, and a panel for
    how often their exchanges are accepted.

    Args:
        folder: That of a run or of replicas, which may still be going on.
        out: A new PNG file. By default, the first free one of plot.png, plot-2.png and so on in
            the folder.

    Returns:
        The path of the picture.
    """
    folder = Path(folder)
    if folder.is_file():
        raise FileError(folder, "it is a file; give the folder of a run")
    if out is None:
        names = (f"plot-{n}.png" if n > 1 else "plot.png" for n in itertools.count(1))
        out = next(path for name in names if not (path := folder / name).exists())
    elif Path(out).suffix.lower() != ".png":
        raise FileError(out, "the picture is a PNG, so its name must end in .png")
    figure = draw(folder)
    with whole_file(out) as stream:
        figure.savefig(stream, format="png", dpi=120)
    return Path(out)


def draw(folder: Path) -> Any:
    """The matplotlib Figure."""
    from matplotlib.figure import Figure

    runs = replica_folders(folder) or [folder]
    curves: dict[str, list[Curve]] = defaultdict(list)
    for run in runs:
        for column, curve in _curves_of(run, max(_MOST_FRAMES // len(runs), 50)).items():
            curves[column].append(curve)
    columns, rates = [column for column in _PANELS if column in curves], _exchange_rates(folder)
    last = max(curve.times[-1] for curve in curves["total_kj_mol"])
    scale, unit = (1e-3, "ns") if last >= 1000 else (1.0, "ps")

    count = len(columns) + bool(rates)
    rows = -(-count // 2)
    figure = Figure(figsize=(10, 2 * rows + 0.4), layout="constrained")
    figure.suptitle(printable(folder.resolve().name), parse_math=False)
    panels = [figure.add_subplot(rows, 2, place + 1) for place in range(count)]
    for axes, column in zip(panels, columns, strict=False):
        for replica, (times, values) in enumerate(curves[column]):
            marker = "." if len(times) < 50 else ""
            axes.plot(times * scale, values, linewidth=0.8, marker=marker, label=str(replica))
        axes.sharex(panels[0])
        axes.set_ylabel(_PANELS[column])
        axes.ticklabel_format(style="plain", useOffset=False)
        axes.grid(alpha=0.3)
    for axes in panels[: len(columns)][-2:]:
        axes.set_xlabel(f"Time ({unit})")
    if 1 < len(runs) <= _MOST_IN_LEGEND:
        panels[0].legend(title="Replica", ncols=5, fontsize="x-small", columnspacing=1)
    if rates:
        panels[-1].bar([f"{n}-{n + 1}" for n in rates], [100 * rate for rate in rates.values()])
        panels[-1].set(xlabel="Neighboring states", ylabel="Exchanges\naccepted (%)", ylim=(0, 100))
        panels[-1].tick_params(axis="x", labelrotation=90 * (len(rates) > 12))
    figure.align_ylabels()
    return figure


def _curves_of(run: Path, most_frames: int) -> dict[str, Curve]:
    log = read_log(run / LOG_NAME)
    if not len(times := log["time_ps"]):
        raise FileError(run / LOG_NAME, "has no rows yet; only steps of dynamics add them")
    if "pressure_xx_bar" in log:
        log["pressure_bar"] = np.mean([log[f"pressure_{a}{a}_bar"] for a in "xyz"], axis=0)
    # In a box that keeps its shape, the area says no more than the density.
    if "area_nm2" in log and np.ptp(log["area_nm2"] / log["box_c_nm"] ** 2) < 1e-5:
        del log["area_nm2"]
    curves = {name: Curve(times, log[name]) for name in log if np.isfinite(log[name]).any()}
    return curves | ({"rmsd_nm": rmsd} if (rmsd := _rmsd(run, most_frames)) else {})


def _rmsd(run: Path, most_frames: int) -> Curve | None:
    """Of the backbones of proteins and nucleic acids, after the best fit to topology.pdb."""
    files = [file for file in sorted(run.glob("trajectory.???")) if file.stat().st_size]
    if not (files and (run / TOPOLOGY_NAME).exists()):
        return None
    structure = read_pdb(run / TOPOLOGY_NAME)
    topology = structure.topology()
    atoms = matching(topology, "protein or nucleic") & np.isin(topology.atom_names, _BACKBONES)
    if set(topology.atom_names) == {"CA"}:  # as after --save "name CA"
        atoms[:] = True
    if atoms.sum() < 4:
        return None

    def centered(positions: Floats) -> Floats:
        chosen: Floats = positions[atoms] - positions[atoms].mean(axis=0)
        return chosen

    start, points = centered(structure.coordinates.positions), []
    # A run that goes on may be half way through its last frame.
    with suppress(FileError):
        for frame in read_frames(files[0], most_frames):
            if len(frame.positions) == topology.atoms and frame.time is not None:
                fit = scipy.spatial.transform.Rotation.align_vectors(
                    start, centered(frame.positions)
                )
                points.append((frame.time, fit[1] / np.sqrt(len(start))))
    return Curve(*np.transpose(points)) if points else None


def _exchange_rates(folder: Path) -> dict[int, float]:
    """The share that was accepted up to the last checkpoint, by the lower state of each pair."""
    if not (file := folder / COMMON_CHECKPOINT_NAME).exists():
        return {}
    with blame(file, "the common checkpoint of replicas"):
        ladder = json.loads(read_text(file))["ladder"]
        counts = enumerate(zip(ladder["accepted"], ladder["attempts"], strict=True))
        return {state: accepted / attempts for state, (accepted, attempts) in counts if attempts}
