"""What the upkeep of lists costs on a device, which the tuner weighs against a wider skin."""

import functools
import inspect
import json
import math
import sys
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from mlx_neighbor import Exclusions, PairKernel, ScheduleBuilder

from .. import _simt
from ..model.arrays import Floats


class Costs(NamedTuple):
    """In the time that the pair kernel takes to test one entry and drop it."""

    prune: float  # for each outer entry
    build: float
    sort: float  # for each atom, in a build
    prune_launch: float  # whatever the size
    build_launch: float

    def in_cycles(self) -> "Costs":
        """There the host pays for no launch, and there is no inner list."""
        return self._replace(prune=math.inf, build_launch=self.build_launch / 3)

    @property
    def worth_recording(self) -> float:
        """The gain in a step that pays for new recordings of cycles within 100,000 steps."""
        return self.build_launch / 40


# Those of the CPU, and of a GPU that could not be timed.
COSTS = {
    "host": Costs(prune=0.8, build=3.2, sort=200, prune_launch=5e4, build_launch=5e5),
    "cuda": Costs(prune=1.1, build=2.0, sort=180, prune_launch=4e6, build_launch=2.4e7),
    # A guess: as on CUDA, for a GPU that takes ten times as long over an entry.
    "metal": Costs(prune=1.1, build=2.0, sort=180, prune_launch=4e5, build_launch=3e6),
}
# These back ends measure their own. On the CPU that would keep a run from repeating bit for bit.
MEASURING = {"cuda", "metal"}
# Other work may disturb a measurement. So it is made twice, and both must agree within a factor.
AGREEMENT = 1.6
# On a slow device a launch is too small a part of any time to agree, and changes no plan.
NEGLIGIBLE = Costs(prune=0, build=0, sort=0, prune_launch=1e5, build_launch=1e5)
# Each cost is also kept within a factor of that in COSTS. Devices differ most in their launches.
FURTHEST_OFF = Costs(prune=3, build=3, sort=3, prune_launch=20, build_launch=20)

# What is timed: molecules of three atoms at the density of water, in nm. The cutoff is so short
# that the pair kernel drops most entries.
FEW_ATOMS, MANY_ATOMS, MOST_ATOMS, DENSITY = 3_000, 48_000, 192_000, 100.0
CUTOFF, NARROW_SKIN, WIDE_SKIN = 0.4, 0.3, 1.0
REPEATS, LAUNCHES = 15, 4
# A device that takes fewer seconds than this for the pairs of many atoms is given the most.
TOO_QUICK = 3e-4
# Those pairs must take this many times as long as the pairs of few atoms. If not, the times are
# mostly of waiting, as for another process that has the GPU.
LEAST_CONTRAST = 2.5

_PAIR = PairKernel(
    "FN vfloat pair(vfloat r2, Left i, Right j, const DEVICE float* table, LOCAL vfloat* energy) {"
    "  return r2 * j.w * i.a * j.b;"
    "}"
)


class Timing(NamedTuple):
    """Of one list. Times are in seconds."""

    atoms: int
    entries: int
    pairs: float
    prune: float
    build: float


class DeviceBusy(RuntimeError):
    """The times say nothing of the device's costs."""


def costs_of_device(on_kernels: bool) -> Costs:
    """Those of the default device, which a GPU measures once and keeps with its kernels."""
    backend = _simt.backend()
    return _kept_costs(backend) if on_kernels and backend in MEASURING else COSTS[backend]


@functools.cache
def _kept_costs(backend: str) -> Costs:
    def write(path: Path) -> None:
        path.write_text(json.dumps(measured_costs()))

    device = [mx.device_info().get(name) for name in ("device_name", "architecture")]
    key = f"{device} {metadata.version('mlx')} {inspect.getsource(sys.modules[__name__])}"
    try:
        return Costs(*json.loads(_simt.cached("costs", key, write).read_text()))
    except (RuntimeError, MemoryError):  # the device is busy or full, or there is no cache
        return COSTS[backend]


def measured_costs() -> Costs:
    """Time the default device. Raises `DeviceBusy` if other work has disturbed that."""
    both = np.array([_measured_once(), _measured_once()])
    if (both.max(axis=0) > AGREEMENT * both.min(axis=0) + NEGLIGIBLE).any():
        raise DeviceBusy
    return Costs(*both.mean(axis=0).tolist())


def _measured_once() -> Costs:
    few, wide = _timing(FEW_ATOMS, WIDE_SKIN), _timing(MANY_ATOMS, WIDE_SKIN)
    if wide.pairs < TOO_QUICK:
        wide = _timing(MOST_ATOMS, WIDE_SKIN)
    narrow = _timing(wide.atoms, NARROW_SKIN)
    mx.clear_cache()
    return fitted(few, narrow, wide, COSTS[_simt.backend()])


def fitted(few: Timing, narrow: Timing, wide: Timing, expected: Costs) -> Costs:
    """From a list of few atoms, and two of many."""
    if wide.pairs <= max(LEAST_CONTRAST * few.pairs, narrow.pairs):
        raise DeviceBusy
    unit = (wide.pairs - narrow.pairs) / (wide.entries - narrow.entries)
    sizes = np.array([[each.entries, each.atoms, 1.0] for each in (few, narrow, wide)])
    times = np.array([[each.prune, each.build] for each in (few, narrow, wide)]) / unit
    build, sort, build_launch = np.linalg.solve(sizes, times[:, 1])
    prune, prune_launch = np.linalg.solve(sizes[::2, ::2], times[::2, 0])
    found, near = [prune, build, sort, prune_launch, build_launch], np.array(expected)
    return Costs(*np.clip(found, near / FURTHEST_OFF, near * FURTHEST_OFF).tolist())


def _timing(atoms: int, skin: float) -> Timing:
    box: Floats = np.eye(3) * (atoms / DENSITY) ** (1 / 3)
    random = np.random.default_rng(0)
    centers = random.random((atoms // 3, 3)) @ box
    positions = np.repeat(centers, 3, axis=0) + random.normal(0, 0.04, (atoms, 3))
    within = np.arange(atoms).reshape(-1, 3)[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    given = [_simt.to_device(each) for each in (positions, np.ones(atoms), box)]
    builder = ScheduleBuilder(atoms, box, CUTOFF, skin, Exclusions(atoms, within))
    entries = int(_simt.to_host(builder.build(*given)[0].needed))
    build = functools.partial(builder.with_room_for(entries).build, *given)
    schedule, rows = build()
    parameters = _simt.to_device(np.ones((len(rows), 2)))
    return Timing(
        atoms,
        entries,
        _seconds(lambda: _PAIR(schedule, rows, parameters).forces),
        _seconds(lambda: schedule.pruned(rows, NARROW_SKIN / 2)),
        _seconds(build),
    )


def _seconds(launch: Callable[[], Any]) -> float:
    """The median of several times, of which the first may include compiling."""
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        results = [launch() for _ in range(LAUNCHES)]
        if _simt.backend() != "host":  # nothing has run yet, and Python's time would hide it
            start = time.perf_counter()
        mx.eval(results)
        times.append((time.perf_counter() - start) / LAUNCHES)
        del results
    return float(np.median(times))
