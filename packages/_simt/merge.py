"""Independent kernels as the roles of one launch, which on a GPU costs the host far less.

The roles add into parts of one array, so they also share the launch that fills it with zeros.
An array that several of them read is passed once.
"""

import functools
import math
import re
from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import mlx.core as mx

from .kernel import TAKER, Kernel, Launch, lanes
from .source import MAX_BUFFERS, Source

T = TypeVar("T")


class _Reached(BaseException):
    """Stops a function at its first launch."""


def merged(functions: Sequence[Callable[[], T]]) -> list[T]:
    """The result of each function, with the first launches of all made as one.

    Each function is run as far as that launch, and then again in full, so it must do the same both
    times. None may need another's result. A launch that cannot be a role is made as usual: a role
    has spans or groups, and one output, which is a `SUM(float)` of whole rows.
    """
    roles: dict[int, Launch] = {}
    for k, function in enumerate(functions):
        launch = _first_launch(function)
        # The sums and the scalars take a buffer each.
        if (
            launch
            and _can_be_role(launch)
            and len(_inputs([*roles.values(), launch])) + 2 <= MAX_BUFFERS
        ):
            roles[k] = launch
    sums = dict(zip(roles, _launch(list(roles.values())), strict=True)) if len(roles) > 1 else {}
    return [
        _given(function, roles[k], sums[k]) if k in sums else function()
        for k, function in enumerate(functions)
    ]


def _first_launch(function: Callable[[], object]) -> Launch | None:
    def stop(launch: Launch) -> list[mx.array]:
        raise _Reached(launch)

    try:
        _with_taker(function, stop)
    except _Reached as reached:
        launch: Launch = reached.args[0]
        return launch
    return None


def _given(function: Callable[[], T], role: Launch, output: mx.array) -> T:
    def hand_over(launch: Launch) -> list[mx.array]:
        if launch._replace(inputs=[]) != role._replace(inputs=[]):
            raise RuntimeError(f"the launch of {role.source.function} was not repeated")
        return [output]

    return _with_taker(function, hand_over)


def _with_taker(function: Callable[[], T], taker: Callable[[Launch], list[mx.array]]) -> T:
    token = TAKER.set(taker)
    try:
        return function()
    finally:
        TAKER.reset(token)


def _can_be_role(launch: Launch) -> bool:
    outputs = [(p.role, p.type) for p in launch.source.outputs]
    in_rows = math.prod(launch.shapes[0]) % 4 == 0
    return launch.source.style in ("Span", "Group") and outputs == [("SUM", "float")] and in_rows


def _inputs(roles: list[Launch]) -> dict[int, mx.array]:
    """Each distinct array, by its id."""
    return {id(array): array for role in roles for array in role.inputs}


def _launch(roles: list[Launch]) -> list[mx.array]:
    """The output of each role."""
    groups = [-(-r.count // lanes()) if r.source.style == "Span" else r.count for r in roles]
    starts = [0, *accumulate(math.prod(role.shapes[0]) // 4 for role in roles)]
    arguments: dict[str, Any] = {"sums": (starts[-1], 4)}
    inputs = _inputs(roles)
    arguments |= {f"input{n}": array for n, array in enumerate(inputs.values())}
    numbers = {key: n for n, key in enumerate(inputs)}
    reads = tuple(tuple(numbers[id(array)] for array in role.inputs) for role in roles)
    for k, role in enumerate(roles):
        values = zip(role.source.scalars, role.scalars, strict=True)
        arguments |= {f"role{k}_{p.name}": value for p, value in values}
        arguments |= {f"groups{k}": groups[k], f"start{k}": starts[k]}
    (sums,) = _kernel(tuple(role.source for role in roles), reads)(sum(groups), **arguments)
    parts = mx.split(sums, starts[1:-1])
    return [part.reshape(role.shapes[0]) for part, role in zip(parts, roles, strict=True)]


@functools.cache
def _kernel(sources: tuple[Source, ...], reads: tuple[tuple[int, ...], ...]) -> Kernel:
    """`reads` has, for each role, the numbers of its inputs."""
    roles = parameters = calls = ""
    types: dict[int, str] = {}
    for k, source in enumerate(sources):
        # Each keeps its names and its macros to itself.
        text = re.sub(r"^KERNEL ", "FN void ", source.text, flags=re.M)
        macros = dict.fromkeys(re.findall(r"^[ \t]*#define (\w+)", text, re.M))
        roles += f"namespace role{k} {{\n{text}\n}}\n" + "".join(f"#undef {m}\n" for m in macros)
        numbers = dict(zip(source.inputs, reads[k], strict=True))
        types |= {n: p.type for p, n in numbers.items()}
        parameters += "".join(f"{p.type} role{k}_{p.name}, " for p in source.scalars)
        parameters += f"int groups{k}, int start{k}, "
        leading = "LANES * group, lane" if source.style == "Span" else "group, lane, scratch"
        arrays = {p: f"input{n}" for p, n in numbers.items()}
        arrays[source.outputs[0]] = f"sums + 4 * start{k}"
        own = ", ".join(arrays.get(p, f"role{k}_{p.name}") for p in source.parameters)
        calls += f"  ROLE(groups{k}, role{k}::{source.function}({leading}, {own}))\n"
    parameters += "".join(f"IN({kind}) input{n}, " for n, kind in types.items())
    return Kernel(
        Path(__file__).parent / "merged.h",
        fragments={"roles": roles, "parameters": parameters, "calls": calls},
        scratch=max(source.scratch for source in sources),
        members=1,
    )
