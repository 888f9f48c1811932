"""Checks of what users pass, and its float64 form on the host."""

import math
import numbers
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._simt import evaluate, in_transform, to_device, to_host
from ._simt.arguments import holds_mlx, refuse_unit

Values = mx.array | ArrayLike
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# Coordinates further out than this many box lengths have lost their place in the box.
MAX_IMAGES = 1e6
# Float32 positions are put on the mesh as they are up to this many box lengths out.
NEAR_IMAGES = 8
# About the relative force error that float32 rounding alone leaves.
MIN_TOLERANCE = 1e-6


def positive(name: str, value: Any) -> float:
    refuse_unit(name, value)
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive, finite number, not {value!r}")
    return float(value)


def tolerance(value: Any) -> float:
    if positive("tolerance", value) < MIN_TOLERANCE:
        raise ValueError(
            f"float32 cannot deliver a tolerance of {value:g}; the least is {MIN_TOLERANCE:g}"
        )
    if value > 0.1:
        raise ValueError(f"tolerance is a relative error of at most 0.1, not {value:g}")
    return float(value)


def argument(name: str, values: Any) -> Values:
    """`values`, with a list that holds MLX arrays made one, so that it keeps their derivatives."""
    if not holds_mlx(name, values) or isinstance(values, mx.array):
        return values  # type: ignore[no-any-return]
    try:
        return mx.stack([mx.asarray(argument(name, part)) for part in values])  # type: ignore[arg-type]
    except (TypeError, ValueError) as error:
        raise ValueError(f"cannot read {name} as an array: {error}") from error


def arguments(positions: Values, charges: Values, box: Any) -> tuple[Values, Values, Values]:
    return argument("positions", positions), argument("charges", charges), argument("box", box)


def array(name: str, values: Values) -> mx.array | NDArray[Any]:
    """`values` with a shape. An MLX array is not read."""
    values = argument(name, values)
    return values if isinstance(values, mx.array) else on_host(name, values)


def readable(*arrays: object) -> bool:
    """Whether these have values. Under `mx.compile` and `mx.vmap`, the arguments have none."""
    if in_transform():
        try:
            evaluate([array for array in arrays if isinstance(array, mx.array)])
        except ValueError:
            return False
    return True


def lazy_indices(name: str, values: Values) -> mx.array:
    """`values` in int32. An MLX array is not read."""
    values = array(name, values)
    if not isinstance(values, mx.array):
        return mx.array(values.astype(np.int32))
    if not mx.issubdtype(values.dtype, mx.integer):
        raise ValueError(f"{name} must hold integers, not {values.dtype}")
    if values.dtype.size == 8:  # so that an index out of range does not wrap into it
        values = mx.clip(values.astype(mx.int64), -(2**31), 2**31 - 1)
    return values.astype(mx.int32)


def lazy(name: str, values: Values) -> mx.array:
    """`values` in float32. An MLX array is not read."""
    if isinstance(values, mx.array) and values.dtype == mx.float32:
        return values
    values = argument(name, values)
    if not isinstance(values, mx.array):
        return mx.array(on_host(name, values).astype(np.float32))
    if values.dtype in (mx.bool_, mx.complex64):
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}")
    return values.astype(mx.float32, stream=mx.cpu if values.dtype == mx.float64 else None)


def lazy_box(values: Values) -> mx.array:
    """The box as three row vectors, without reading it."""
    given = lazy("box", values)
    _check_box_shape(given.shape)
    return given if given.ndim == 2 else given * mx.eye(3)


def on_host(name: str, values: Values) -> NDArray[Any]:
    values = argument(name, values)
    if isinstance(values, mx.array) and values.dtype == mx.bfloat16:  # NumPy has no such type
        values = values.astype(mx.float32)
    try:
        array = to_host(values) if isinstance(values, mx.array) else np.asarray(values)
    except ValueError as error:
        raise ValueError(f"cannot read {name} as an array: {error}") from error
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def box(values: Values) -> Floats:
    """The box as three row vectors."""
    given = on_host("box", values).astype(np.float64)
    _check_box_shape(given.shape)
    if not np.isfinite(given).all():
        raise ValueError(f"box must be finite, not {given.tolist()}")
    if given.ndim == 1 and given.min() <= 0:
        raise ValueError(f"box lengths must be positive, not {given.tolist()}")
    cell = np.diag(given) if given.ndim == 1 else given
    if not volume(cell) > 1e-6 * np.linalg.norm(cell, axis=1).prod():
        raise ValueError(f"box is flat: the vectors {cell.tolist()} span no volume")
    return cell


def boxes(values: Values) -> Floats:
    """(structures, 3, 3), where zeros are open space."""
    cells = on_host("box", values).astype(np.float64)
    with np.errstate(invalid="ignore"):
        spans = np.abs(np.linalg.det(cells)) > 1e-6 * np.linalg.norm(cells, axis=2).prod(axis=1)
    for k in np.flatnonzero(~spans & periodic(cells)):
        try:
            box(cells[k])
        except ValueError as error:
            raise ValueError(f"structure {k}: {error}") from None
    return cells


def periodic(cells: Floats) -> NDArray[np.bool_]:
    """Which of the (n, 3, 3) cells are not open space."""
    return np.asarray(cells.any(axis=(1, 2)))


def planned_boxes(values: Values | None, cutoff: float) -> Floats:
    """The periodic ones of one or many boxes, as (n, 3, 3). If there is none, any will do."""
    if values is not None:
        given = array("box", values)
        cells = boxes(given) if given.shape[1:] == (3, 3) else box(given)[None]
        if cells.any():
            return cells[periodic(cells)]
    return 2 * positive("cutoff", cutoff) * np.eye(3)[None]


def volume(cell: Floats) -> float:
    return abs(float(np.linalg.det(cell)))


def charges(values: Values, channels: bool = False) -> Floats:
    q = on_host("charges", values).astype(np.float64)
    if not channels:
        check_charges_shape(q.shape)
    if not np.isfinite(q).all():
        atom = np.argwhere(~np.isfinite(q))[0, 0]
        raise ValueError(f"charges: atom {atom} has the charge {q[atom]}")
    return q


def positions(values: Values, box_sizes: Floats | float) -> Floats:
    """The size of the box is one for all atoms, or one for each."""
    x = on_host("positions", values).astype(np.float64)
    placed = np.abs(x).max(axis=1) <= MAX_IMAGES * box_sizes
    if not placed.all():
        atom = np.argmin(placed)
        raise ValueError(
            f"positions: atom {atom} is at {x[atom].tolist()}, which is not finite or over "
            f"{MAX_IMAGES:g} box lengths away"
        )
    return x


def atoms(given_positions: Values, given_charges: Values, cell: Floats) -> tuple[Floats, Floats]:
    x, q = on_host("positions", given_positions), charges(given_charges)
    check_shapes(x.shape, q.shape)
    return positions(x, float(np.abs(cell).max())), q


def wrapped(positions: Floats, cell: Floats) -> tuple[Floats, Floats]:
    """The positions moved into the box, and the lattice vectors taken off them."""
    images = np.floor(positions @ np.linalg.inv(cell))
    return positions - images @ cell, images


def rows(positions: Values, charges: Values, cell: Floats) -> tuple[mx.array, float]:
    """Checked (n, 4) rows of position and charge, and the largest magnitude of a charge.

    Sound float32 arrays stay on the device.
    """
    if (
        isinstance(positions, mx.array)
        and isinstance(charges, mx.array)
        and positions.dtype == charges.dtype == mx.float32
        and positions.size
    ):
        check_shapes(positions.shape, charges.shape)
        joined = mx.concatenate([positions, charges[:, None]], axis=1)
        sizes = mx.where(mx.isnan(joined), math.inf, mx.abs(joined)).max(axis=0)
        *farthest, largest = on_host("positions and charges", sizes).tolist()
        if max(farthest) <= NEAR_IMAGES * np.abs(cell).max() and largest < math.inf:
            return joined, largest
    x, q = atoms(positions, charges, cell)
    return to_device(np.column_stack([wrapped(x, cell)[0], q])), float(np.abs(q).max(initial=0))


def indices(name: str, values: Values, count: int, what: str = "atom") -> Integers:
    """Numbers of atoms or structures, of which there are `count`."""
    array = on_host(name, values)
    check_indices(name, array, count, what)
    return array.astype(np.int64)


def check_indices(name: str, array: NDArray[Any], count: int, what: str = "atom") -> None:
    if not array.size:
        return
    if array.dtype.kind == "f":
        raise ValueError(f"{name} must hold integer {what} indices, not {array.dtype}")
    for index in array.min(), array.max():
        if not 0 <= index < count:
            raise ValueError(f"{name} names {what} {index}, but there are {count} {what}s")


def check_shapes(
    positions: tuple[int, ...], charges: tuple[int, ...], channels: bool = False
) -> None:
    if len(positions) != 2 or positions[1] != 3:
        raise ValueError(f"positions must have shape (n, 3), not {positions}")
    if channels and len(charges) == 2 and charges[0] == positions[0] and charges[1]:
        return
    if charges != positions[:1]:
        also = f" or ({positions[0]}, channels)" if channels else ""
        raise ValueError(f"charges must have shape {positions[:1]}{also}, not {charges}")


def check_charges_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 1:
        raise ValueError(f"charges must have shape (n,), one an atom, not {shape}")


def _check_box_shape(shape: tuple[int, ...]) -> None:
    if shape not in ((3, 3), (3,)):
        raise ValueError(f"box must be three lengths or 3x3 row vectors, not shape {shape}")
