"""The frames of a trajectory, as Chemfiles reads them."""

import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy

from ..model.arrays import Floats
from .coordinates import PLACEHOLDER
from .formats import Format, identify
from .reading import FileError, PathLike, blame
from .trajectory import AKMA

_NETCDF = "Amber NetCDF"
_MAGIC = {struct.pack(">i", 1995): "XTC", struct.pack(">i", 1993): "TRR"}
_MAGIC |= dict.fromkeys((b"CDF\x01", b"CDF\x02"), _NETCDF)
_TEXT = {Format.PDB: "PDB", Format.GRO: "GRO"}


class Frame(NamedTuple):
    number: int  # counting from zero
    time: float | None  # ps, if the file has it
    positions: Floats  # (atoms, 3) in nm
    box: Floats | None  # (3, 3) row vectors in nm


def read_frames(path: PathLike, at_most: int | None = None) -> Iterator[Frame]:
    """Of an XTC, TRR, DCD, AMBER NetCDF, PDB or GRO file: all, or so many at even intervals.

    A TRR frame without positions is passed over. One without a box keeps the last, as the models
    of a PDB file do.
    """
    import chemfiles

    kind, box = _format_of(Path(path)), None
    with _read_by_chemfiles(path):
        trajectory = chemfiles.Trajectory(os.fspath(path), "r", kind)
        count = trajectory.nsteps
    with trajectory:
        times = _netcdf_times(path) if kind == _NETCDF else {}
        for number in range(0, count, -(-count // at_most) if count and at_most else 1):
            with _read_by_chemfiles(path, f"frame {number}: "):
                frame = trajectory.read_step(number)
            properties = {name: frame[name] for name in frame.list_properties()}
            # Chemfiles works in angstroms, with the box vectors as columns.
            cell = np.array(frame.cell.matrix).T / 10
            box = cell if abs(cell).max() > PLACEHOLDER else box
            time = properties.get("time", times.get(number))
            # All formats hold it in float32.
            time = time and float(str(np.float32(time * (AKMA if kind == "DCD" else 1))))
            if properties.get("has_positions", True):
                yield Frame(number, time, frame.positions / 10, box)


def _netcdf_times(path: PathLike) -> dict[int, float]:
    """In ps, by frame. Chemfiles does not read them."""
    with blame(path), scipy.io.netcdf_file(path) as file:
        return dict(
            enumerate(file.variables["time"][:].tolist() if "time" in file.variables else ())
        )


def _format_of(path: Path) -> str:
    with blame(path), open(path, "rb") as stream:
        start = stream.read(8)
    if found := "DCD" if start[4:] == b"CORD" else _MAGIC.get(start[:4]):
        return found
    if not start:
        raise FileError(path, "it has no frames")
    try:
        return _TEXT[identify(path)] + " / GZ" * start.startswith(b"\x1f\x8b")
    except (FileError, KeyError):
        raise FileError(
            path, "not a trajectory (XTC, TRR, DCD, AMBER NetCDF, PDB or GRO)"
        ) from None


@contextmanager
def _read_by_chemfiles(path: PathLike, where: str = "") -> Iterator[None]:
    import chemfiles

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", chemfiles.misc.ChemfilesWarning)  # each error is one too
        try:
            yield
        except chemfiles.ChemfilesError as error:  # which is no Exception
            raise FileError(path, f"{where}it is cut off or damaged ({error})") from None
