"""How many steps the host gives a device at a time."""

from typing import NamedTuple

from .. import _simt
from .status import EVALUATIONS
from .transform import Transform

# A GPU is given several chunks of steps at a time. Longer ones cost the host less for each step,
# so they are as long as fits in this memory. Sizes are in bytes an atom, for water at 0.9 nm.
MEMORY, LEAST_MEMORY_IN_ALL = 3000, 270e6
# With so few atoms, the host's cost is nearly all of a step, so they get more memory.
FEW_ATOMS, MEMORY_FOR_FEW = 50_000, 400e6
# With fewer atoms the host can hardly keep up, so three short chunks are queued in any case.
HOST_KEEPS_UP = 200_000
HELD, HELD_BY_A_STEP = 1900, 250
SHORT = 8  # steps
LONGEST = EVALUATIONS - 2  # a volume move adds two
CPU_CHUNK = 500_000  # atoms times steps, which take two cores a fifth of a second
# With more atoms for each CPU thread, Python's share of a step is small, and a graph's own lists
# are not worth their memory.
FEW_FOR_A_THREAD = 25_000
# The steps in a graph of cycles. Each holds on to an array of forces until the graph ends.
IN_A_GRAPH, IN_A_GRAPH_FOR_FEW = 25, 2 * EVALUATIONS
# Most moves and reports come at a multiple of this. Another stop there cuts no graph short.
ROUND_STEPS = 200


class Pace(NamedTuple):
    """In steps. None of these changes a result by more than rounding."""

    chunk: int  # compiled, and sent to the device, as one
    batch: int  # checked by one read
    ahead: int  # how far the host may get ahead of the device
    cycles: int = 0  # the most that are replayed with the making of their lists

    def in_whole_chunks(self, life: int) -> int:
        """A list's life. One more chunk would cost the host more than a few steps spare it."""
        whole = life // self.chunk * self.chunk
        return whole if self.ahead and self.chunk >= SHORT and life <= 1.25 * whole else life


def pace_for(atoms: int, transform: Transform) -> Pace:
    if not transform.lazy:
        return Pace(1, 1, 0)
    if _simt.backend() != "host":
        return _on_a_gpu(atoms)
    if not transform.built_in:
        return Pace(1, 1, 0)
    chunk = min(max(CPU_CHUNK // atoms, 1), LONGEST)
    has_cycles = atoms < FEW_FOR_A_THREAD * _simt.host.threads() and transform.replicas is None
    return Pace(chunk, chunk, 0, IN_A_GRAPH_FOR_FEW * has_cycles)


def _on_a_gpu(atoms: int) -> Pace:
    in_all = MEMORY_FOR_FEW if atoms < FEW_ATOMS else LEAST_MEMORY_IN_ALL
    steps = int((max(MEMORY, in_all / atoms) - HELD) / HELD_BY_A_STEP)
    steps = max(steps, 6) if atoms < HOST_KEEPS_UP else steps
    # The device must have work while the host queues a new list: one long chunk, or several short.
    chunks = 3 if 6 <= steps < 2 * SHORT else 2
    chunk = min(steps // chunks, LONGEST)
    cycles = IN_A_GRAPH_FOR_FEW if atoms < FEW_ATOMS else IN_A_GRAPH
    cycles *= _simt.backend() == "cuda"
    return Pace(chunk, min(5 * chunk, LONGEST), (chunks - 1) * chunk, cycles)
