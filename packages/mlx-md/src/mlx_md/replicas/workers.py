"""A thread for each replica, so that one's dispatch to the GPU overlaps the others'.

In MLX a thread has its own default stream and its own compiled graphs, and no other thread can
evaluate its lazy arrays. So a replica lives on one thread, from its making to its end.
"""

import gc
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Generic, Self, TypeVar

import mlx.core as mx

from .. import _simt

Replica = TypeVar("Replica")
Result = TypeVar("Result")


class Workers(Generic[Replica]):
    """Holds replicas, and calls functions on them. These must return no MLX array.

    By default there are threads only on a GPU. The CPU's kernels use every core already.
    """

    def __init__(self, threaded: bool | None = None) -> None:
        self._threaded = _simt.backend() != "host" if threaded is None else threaded
        self._replicas: list[Replica] = []
        self._threads: list[ThreadPoolExecutor] = []

    def add(self, make: Callable[[], Replica]) -> None:
        if self._threaded:
            self._threads.append(ThreadPoolExecutor(1, "replica"))
            self._threads[-1].submit(lambda: self._replicas.append(make())).result()
        else:
            self._replicas.append(make())

    def in_turn(self, work: Callable[[Replica], Result]) -> list[Result]:
        """One replica at a time.

        The first step has to be taken so. It may run self-checks, which switch MLX's default
        device, and that is the whole process's.
        """
        if not self._threaded:
            return [work(replica) for replica in self._replicas]
        return [thread.submit(work, replica).result() for thread, replica in self._pairs()]

    def together(self, work: Callable[[Replica], Result]) -> list[Result]:
        """All at once. If any raises, the others finish first."""
        if not self._threaded:
            return self.in_turn(work)
        futures = [thread.submit(work, replica) for thread, replica in self._pairs()]
        wait(futures)
        return [future.result() for future in futures]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for thread in self._threads:
            thread.submit(mx.synchronize).exception()
        self._replicas.clear()
        gc.collect()  # a simulation is a cycle, and its graphs should go before their streams
        for thread in self._threads:
            thread.submit(mx.clear_streams)
            thread.shutdown()

    def _pairs(self) -> Iterable[tuple[ThreadPoolExecutor, Replica]]:
        return zip(self._threads, self._replicas, strict=True)
