"""A force's parameters, and the one array in which its kernel reads them."""

import hashlib
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike

from ... import _simt
from ...expressions import TabulatedFunction
from ...model.arrays import Floats
from ..transfer import as_array

PACKED = "packed values"  # what `Force.derive` calls that array
MOST_INDEX = 2**24  # indices are held as float32, which counts no further
SLACK = 128  # zeros after a list of indices, so that a kernel may read whole spans of it


class Packing:
    """Global parameters, tables, the values of the terms and then `indices`, one after the other.

    Their names as parameters are "k" for a global one, "f()" for a table's coefficients, and "k[]"
    for a value of each term. So no other kind has the name of a global one, which forces share.
    """

    def __init__(
        self,
        parameters: Mapping[str, float],
        functions: Mapping[str, TabulatedFunction],
        columns: Mapping[str, Floats] = {},
        indices: Sequence[ArrayLike] = (),
    ) -> None:
        self.globals, self._functions = tuple(parameters), tuple(functions)
        values: dict[str, Any] = dict(parameters)
        values |= {f"{name}()": function.coefficients for name, function in functions.items()}
        values |= {f"{name}[]": column for name, column in columns.items()}
        self.parameters = MappingProxyType({k: as_array(v) for k, v in values.items()})
        parts = [np.r_[np.ravel(part), np.zeros(SLACK)] for part in indices]
        starts = np.cumsum([0, *map(np.size, values.values()), *map(len, parts)]).tolist()
        self._starts = dict(zip(values, starts, strict=False))
        self.columns_at: int = starts[len(parameters) + len(functions)]
        self.indices_at: list[int] = starts[len(values) : -1]
        fixed = np.concatenate([*parts, np.zeros(8)])
        if fixed.max() > MOST_INDEX:
            raise ValueError(
                f"an expression force can count to {MOST_INDEX:,}, not {fixed.max():,}"
            )
        self._fixed = _simt.to_device(fixed)
        tables = [(f.values.shape, f.limits is None, f.periodic) for f in functions.values()]
        layout = repr((list(values), starts, tables)).encode()
        self.digest = hashlib.sha256(layout + fixed.tobytes()).hexdigest()

    def packed(self, parameters: Mapping[str, mx.array]) -> dict[str, mx.array]:
        """For `Force.derive`."""
        parts = [parameters[name].reshape(-1) for name in self.parameters]
        return {PACKED: mx.concatenate([*parts, self._fixed])}

    @property
    def inputs(self) -> dict[str, str]:
        """For `statements`, in a kernel that calls the array `data`."""
        return {name: f"data[{self._starts[name]}]" for name in self.globals}

    @property
    def tables(self) -> dict[str, str]:
        return {name: f"data + {self._starts[f'{name}()']}" for name in self._functions}

    def plain(self, parameters: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The values and tables for `evaluate`."""
        tables = {name: parameters[f"{name}()"] for name in self._functions}
        return {name: parameters[name] for name in self.globals}, tables
