"""Parameters and variables as JSON and named arrays. docs/checkpoints.md has the format."""

from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from .. import _simt

Arrays = dict[str, NDArray[Any]]


def encode(value: Any, arrays: Arrays) -> dict[str, Any]:
    """`value` as JSON, with its numbers put into `arrays`. A function or such is left out."""
    if isinstance(value, dict) and all(isinstance(key, str | int) for key in value):
        return {"dict": [[key, encode(item, arrays)] for key, item in value.items()]}
    if isinstance(value, dict):  # JSON cannot hold its keys
        return {"values": [encode(item, arrays) for item in value.values()]}
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return {kind: [encode(item, arrays) for item in value]}
    name = f"parameter_{len(arrays)}"
    if isinstance(value, mx.array):
        # NumPy has no bfloat16.
        arrays[name] = _simt.to_host(
            value.astype(mx.float32) if value.dtype == mx.bfloat16 else value
        )
        return {"mlx": name, "dtype": str(value.dtype).rpartition(".")[2]}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        arrays[name] = np.array(value)
        return {"numpy": name}
    if isinstance(value, float):  # as an array, since JSON has no infinity
        arrays[name] = np.array(value)
        return {"float": name}
    return {"value": value} if value is None or isinstance(value, int | str) else {}


def decode(stored: dict[str, Any], arrays: Arrays, present: Any) -> Any:
    """The stored value. `present` gives what was left out, and has its dictionaries refilled."""
    if "dict" in stored:
        result = present if isinstance(present, dict) else {}
        items = {key: decode(item, arrays, result.get(key)) for key, item in stored["dict"]}
        result.clear()
        dict.update(result, items)  # an mlx.nn.Module is a dictionary with an `update` of its own
        return result
    if "values" in stored and isinstance(present, dict):
        pairs = zip(present.items(), stored["values"], strict=True)
        return {key: decode(item, arrays, old) for (key, old), item in pairs}
    if "list" in stored or "tuple" in stored:
        old = dict(enumerate(present)) if isinstance(present, list | tuple) else {}
        each = enumerate(stored["list" if "list" in stored else "tuple"])
        values = [decode(item, arrays, old.get(k)) for k, item in each]
        return values if "list" in stored else getattr(present, "_make", tuple)(values)
    if "mlx" in stored:
        dtype = getattr(mx, stored["dtype"].replace("bool", "bool_"))
        return mx.array(arrays[stored["mlx"]], dtype)
    if "numpy" in stored:
        return arrays[stored["numpy"]][()]
    if "float" in stored:
        return float(arrays[stored["float"]])
    return stored.get("value", present)
