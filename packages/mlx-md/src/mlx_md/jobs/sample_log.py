"""samples.csv: a row for each replica at each sample of a free-energy run."""

import io

import numpy as np

from ..files.reading import FileError, PathLike, blame
from ..files.writing import GrowingFile, Mark
from ..model.arrays import Floats
from ..sampling.method import Method
from ..sampling.samples import Samples
from .folder import RunFolder

_FIRST = "step", "time_ps", "replica", "state"


def _header(method: Method) -> bytes:
    return (",".join([*_FIRST, *method.columns]) + "\n").encode()


class SampleWriter(GrowingFile):
    def __init__(self, path: PathLike, method: Method, resume: Mark | None) -> None:
        super().__init__(path, resume)
        self._row = "%d,%.12g,%d,%d" + ",%.7g" * len(method.columns) + "\n"
        if resume is None:
            self._append(_header(method))

    def write(self, samples: Samples) -> None:
        arrays = samples.steps, samples.times, samples.states, samples.values
        lines = [
            self._row % (step, time, replica, state, *values[replica])
            for step, time, states, values in zip(*(a.tolist() for a in arrays), strict=True)
            for replica, state in enumerate(states)
        ]
        self._append("".join(lines).encode())


def read_samples(path: PathLike) -> Samples:
    """Read the samples of a free-energy run, also while it goes on.

    Args:
        path: The folder that `mlx-md run` was given as `--out`.

    Raises:
        ValueError: The folder holds no such run, or its samples are damaged.
    """
    folder = RunFolder(path)
    settings = folder.read_settings()
    method, replicas = settings.make_method(), settings.replicas
    if method is None or settings.replica is not None:
        options = "--decouple, --umbrella or --metadynamics"
        raise FileError(path, f"it is not the folder that a run with {options} was given")
    with blame(folder.samples, "the samples of a free-energy run"):
        text, header = folder.samples.read_bytes(), _header(method)
        if not text.startswith(header):
            raise ValueError(f"its first line must be {header.decode().strip()}")
        table: Floats = np.empty((0, len(_FIRST) + len(method.columns)))
        if rows := text[len(header) : text.rindex(b"\n") + 1]:  # the last may be unfinished
            table = np.loadtxt(io.BytesIO(rows), delimiter=",", ndmin=2)
        count = len(table) // replicas
        table = table[: count * replicas].reshape(
            count, replicas, len(_FIRST) + len(method.columns)
        )
        steps, times, numbers, states = np.moveaxis(table[..., : len(_FIRST)], 2, 0)
        in_order = (numbers == np.arange(replicas)).all() and (steps == steps[:, :1]).all()
        each_once = (np.sort(states) == np.arange(replicas) * bool(method.states)).all()
        if not (in_order and each_once and np.isfinite(table).all()):
            raise ValueError(f"each step must have a sound row for each of {replicas} replicas")
    whole = steps[:, 0].astype(np.int64), times[:, 0], states.astype(np.int64)
    return Samples(method, settings.temperature, *whole, table[..., len(_FIRST) :])
