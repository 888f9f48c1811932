"""The public object."""

from typing import Any

from ._graph import checked_graph
from ._partition import clusters, partition


class Constraints:
    def __init__(self, pairs: Any, lengths: Any, masses: Any, tolerance: float = 1e-5) -> None:
        self._graph = checked_graph(pairs, lengths, masses)
        self.tolerance = float(tolerance)
        self.count = len(self._graph.pairs)
        self.partition = partition(self._graph)
        self.clusters = clusters(self._graph, self.partition)
