"""The processes of a job, which talk through mx.distributed alone."""

import json
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

import mlx.core as mx
import numpy as np

from ..errors import SimulationError
from .failures import FAILURES, message, report

# Seconds that a rank which was told to stop waits for the others. They answer within a slice,
# unless they are compiling kernels or writing a large checkpoint.
PATIENCE = 60.0


class RankLost(RuntimeError):
    """Nothing more can be said to the other ranks."""


class Ranks:
    """Every rank must make the same calls, in the same order. Rank 0 leads.

    Unless `distributed`, this process is the only rank, and mx.distributed is never started.
    """

    def __init__(self, distributed: bool) -> None:
        self._group = group = mx.distributed.init() if distributed and not _ring_of_one() else None
        self.rank, self.size = (group.rank(), group.size()) if group else (0, 1)
        self.leads = self.rank == 0
        self._room = 256  # bytes for a message, which grows alike on all ranks
        self._waiting_since: float | None = None

    def each(self, work: Callable[[], Any]) -> list[Any]:
        """What `work` returns on each rank, which JSON must carry. If one fails, all raise."""
        if self.size == 1:
            return [work()]
        try:
            own = work()
        except FAILURES as error:
            step = error.step if isinstance(error, SimulationError) else None
            try:
                self._gather({"error": message(error), "step": step})
            except RankLost as lost:
                raise RankLost(f"{message(error)}; and {lost}") from error
            raise
        answers = self._gather({"value": own})
        for rank, answer in enumerate(answers):
            if "error" in answer:
                text, step = f"on rank {rank}: {answer['error']}", answer["step"]
                raise RuntimeError(text) if step is None else SimulationError(text, step)
        return [answer["value"] for answer in answers]

    def leader(self, work: Callable[[], Any]) -> Any:
        """Only the leader does `work`, and all get its result."""
        return self.each(work if self.leads else lambda: None)[0]

    @contextmanager
    def watched(self) -> Iterator[None]:
        """End the process if it has got a signal, and the other ranks do not answer.

        The ring notices a dead peer, but NCCL waits for ever, and no Python handler runs while it
        does. mlx.launch then sends SIGTERM, and waits too.
        """
        if self.size == 1:
            yield
            return
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        earlier, over = signal.set_wakeup_fd(writer), threading.Event()

        def watch() -> None:
            os.read(reader, 1)
            while not over.wait(0.2):
                if (since := self._waiting_since) and monotonic() - since > PATIENCE:
                    silence = f"rank {self.rank} has had no answer from the others"
                    way_on = "'mlx-md resume' goes on from the last checkpoint"
                    report(RankLost(f"{silence} for {PATIENCE:g} s. {way_on}"))
                    os._exit(1)

        thread = threading.Thread(target=watch)
        thread.start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(earlier)
            over.set()
            os.close(writer)
            thread.join()
            os.close(reader)

    def _gather(self, value: Any) -> list[Any]:
        """As text, since JSON keeps every digit of a float64 and a GPU's back end has none."""
        text = json.dumps(value).encode()
        while True:
            padded = text[: self._room].ljust(self._room)
            packet = np.append(np.int32(len(text)), np.frombuffer(padded, np.int32))
            lengths, texts = np.hsplit(self._all_gather(packet), [1])
            if (longest := int(lengths.max())) <= self._room:
                return [json.loads(each.tobytes()) for each in texts]
            self._room = 1 << longest.bit_length()

    def _all_gather(self, words: np.ndarray) -> np.ndarray:
        self._waiting_since = monotonic()
        try:
            # With no stream given, each back end takes the device that it can use.
            gathered = mx.distributed.all_gather(mx.array(words), group=self._group)
            mx.eval(gathered)
        except RuntimeError as error:
            cause = f"another rank has died, or cannot be reached ({error})"
            raise RankLost(f"rank {self.rank} stops, as {cause}") from error
        finally:
            self._waiting_since = None
        return np.array(gathered).reshape(self.size, -1)


def _ring_of_one() -> bool:
    """For that, mlx.launch writes an empty host file, which MLX cannot parse."""
    hosts = os.environ.get("MLX_HOSTFILE")
    return bool(hosts and not Path(hosts).read_bytes().strip())
