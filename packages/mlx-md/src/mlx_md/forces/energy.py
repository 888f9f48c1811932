"""The potential energy, or its change, as one number on the device."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import mlx.core as mx

from .. import _simt
from .force_field import ForceField
from .geometry import volume

# Forces to a launch: each has two arrays, and the kernel has four buffers of its own.
_MOST_FORCES = (_simt.MAX_BUFFERS - 4) // 2

SUM_PARTIALS = _simt.Kernel(Path(__file__).parent / "sum_partials.h", members=1)


class Energies(NamedTuple):
    """Of one configuration."""

    shares: Mapping[str, mx.array]  # (shares, 4) for each group
    box: mx.array


class _Line(NamedTuple):
    """What one force adds: these columns of `after` less those of `before`, each weighted."""

    after: mx.array
    before: mx.array
    columns: tuple[int, ...]
    weights: tuple[float, float]


def total_energy(
    field: ForceField, after: Energies, before: Energies | None, kernels: bool
) -> mx.array:
    """The energy `after` in kJ/mol, less that `before` if given. A float32 scalar."""
    lines, constant = [], 0.0
    for group, new in after.shares.items():
        terms = field.forces[group].terms.values()
        columns = tuple(term.column for term in terms if term.column is not None)
        if before is None:
            lines.append(_Line(new, new, columns, (1.0, 0.0)))
            constant += sum(term.constant for term in terms)
        elif (old := before.shares[group]).shape == new.shape:
            lines.append(_Line(new, old, columns, (1.0, 1.0)))
        else:  # they come from different lists
            lines += [_Line(new, new, columns, (1.0, 0.0)), _Line(old, old, columns, (0.0, 1.0))]
    uniform = constant, field.times_volume(after.shares)
    boxes = after.box, before.box if before else None
    add = _with_kernel if kernels else _plain
    total = add(lines[:_MOST_FORCES], *uniform, *boxes)
    for start in range(_MOST_FORCES, len(lines), _MOST_FORCES):
        total = total + add(lines[start : start + _MOST_FORCES], 0.0, 0.0, *boxes)
    return total


def _plain(
    lines: list[_Line],
    constant: float,
    times_volume: float,
    box: mx.array,
    old_box: mx.array | None,
) -> mx.array:
    total = mx.array(0.0)
    if times_volume:
        total = times_volume * (1 / volume(box) - (0 if old_box is None else 1 / volume(old_box)))
    for after, before, columns, (plus, minus) in lines:
        total = total + sum((plus * after[:, k] - minus * before[:, k]).sum() for k in columns)
    return total + constant


def _with_kernel(
    lines: list[_Line],
    constant: float,
    times_volume: float,
    box: mx.array,
    old_box: mx.array | None,
) -> mx.array:
    arguments: dict[str, object] = {}
    for k, line in enumerate(lines):
        arguments |= {f"after{k}": line.after, f"before{k}": line.before}
        arguments[f"count{k}"] = len(line.after)
    # A lane sums four shares, or on a CPU a few dozen, so that its sum loses few digits.
    each = 1024 if _simt.backend() == "host" else 128
    stride = 32 * min(-(-max(len(line.after) for line in lines) // each), 1024)
    spans = stride // _simt.lanes()
    (partial,) = _kernel(tuple((line.columns, line.weights) for line in lines))(
        stride,
        **arguments,
        box=box,
        old_box=box if old_box is None else old_box,
        partial=(max(spans, 8),),  # a shorter input would be padded
        stride=stride,
        constant_energy=constant,
        times_volume=times_volume,
        before=old_box is not None,
    )
    return SUM_PARTIALS(1, partial=partial, total=(1,), count=spans)[0].reshape(())


@functools.cache
def _kernel(lines: tuple[tuple[tuple[int, ...], tuple[float, float]], ...]) -> _simt.Kernel:
    inputs = program = ""
    for k, (columns, (plus, minus)) in enumerate(lines):
        inputs += f"IN(float) after{k}, IN(float) before{k}, int count{k}, "
        bits = sum(1 << column for column in columns)
        program += f"  SHARES(after{k}, before{k}, count{k}, {bits}, {plus}f, {minus}f)\n"
    fragments = {"inputs": inputs, "program": program}
    return _simt.Kernel(Path(__file__).parent / "sum_energies.h", fragments=fragments)
