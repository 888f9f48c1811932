"""A picture of a run's log."""

import itertools
from pathlib import Path

import numpy as np

from ..model.text import printable
from .log import LOG_NAME, read_log
from .reading import FileError, PathLike
from .writing import whole_file

_PANELS = {
    "potential_kj_mol": "Potential energy\n(kJ/mol)",
    "total_kj_mol": "Total energy\n(kJ/mol)",
    "temperature_k": "Temperature\n(K)",
    "density_g_ml": "Density\n(g/mL)",
}


def plot(folder: PathLike, out: PathLike | None = None) -> Path:
    """Draw energy, temperature and density from a run's log.csv.

    Args:
        folder: That of a run, which may still be going on.
        out: A new PNG file. By default, the first free one of plot.png, plot-2.png and so on in
            the folder.

    Returns:
        The path of the picture.
    """
    from matplotlib.figure import Figure

    log = read_log(Path(folder, LOG_NAME))
    time = log["time_ps"]
    if not len(time):
        raise FileError(Path(folder, LOG_NAME), "has no rows yet")
    if out is None:
        names = (f"plot-{n}.png" if n > 1 else "plot.png" for n in itertools.count(1))
        out = next(path for name in names if not (path := Path(folder, name)).exists())
    elif Path(out).suffix.lower() != ".png":
        raise FileError(out, "the picture is a PNG, so its name must end in .png")

    scale, unit = (1e-3, "ns") if time[-1] >= 1000 else (1.0, "ps")
    figure = Figure(figsize=(8, 8), layout="constrained")
    figure.suptitle(printable(Path(folder).resolve().name), parse_math=False)
    # A run without a box has no density.
    drawn = {column: label for column, label in _PANELS.items() if np.isfinite(log[column]).any()}
    panels = figure.subplots(len(drawn), sharex=True, squeeze=False)[:, 0]
    for axes, (column, label) in zip(panels, drawn.items(), strict=True):
        axes.plot(time * scale, log[column], linewidth=0.8, marker="." if len(time) < 50 else "")
        axes.set_ylabel(label)
        axes.ticklabel_format(style="plain", useOffset=False)
        axes.grid(alpha=0.3)
    panels[-1].set_xlabel(f"Time ({unit})")
    figure.align_ylabels()
    with whole_file(out) as stream:
        figure.savefig(stream, format="png", dpi=120)
    return Path(out)
