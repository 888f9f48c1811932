"""How work is laid out on a GPU, for CUDA and Metal alike."""

import struct
from collections.abc import Mapping

from .source import Source

Dimensions = tuple[int, int, int]


def threads(
    source: Source, count: int, shapes: list[tuple[int, ...]]
) -> tuple[Dimensions, Dimensions]:
    """The grid and the threadgroup. Threadgroups are whole, so no shuffle meets an idle lane."""
    size, copies = 32 * source.members, shapes[0][0] if source.stacked else 1
    needed = count * {"Item": 1, "Span": 1, "Group": 32, "Team": size}[source.style]
    return (max(-(-needed // size), 1) * size, copies, 1), (size, 1, 1)


def scalar_words(count: int, scalars: list[int | float]) -> list[int]:
    """The bits of each, as Metal takes them in one array and MLX refuses most floats on CUDA."""
    layout = "".join("f" if isinstance(value, float) else "i" for value in scalars)
    return [count, *struct.unpack(f"{len(scalars)}i", struct.pack(layout, *scalars))]


def init_value(source: Source) -> float | None:
    return 0.0 if source.having("SUM", "ATOMIC") else None


def body(source: Source, shared: str, local: str, arguments: Mapping[str, str]) -> str:
    """Statements that run the kernel, given `simt_count`, `simt_team` and `simt_thread` within it.

    `shared` qualifies an array in threadgroup memory, and `local` a pointer to it. With one member,
    the compiler can see that a group's index is the same in all lanes, and makes much better code.
    """
    member = "0" if source.members == 1 else "(simt_thread / 32)"
    group = f"(simt_team * {source.members} + {member})"
    index = {
        "Item": f"32 * {source.members} * simt_team + simt_thread",
        "Span": f"32 * {group}",
        "Group": group,
        "Team": "simt_team",
    }[source.style]
    each = source.scratch if source.style == "Group" else 0
    floats = max(source.members * each or source.scratch, 4)
    call = source.call("simt_index", "int(simt_thread & 31)", f"int({member})", arguments)
    return (
        f"  {shared} float4 simt_memory[{-(-floats // 4)}];\n"
        f"  {local} float* simt_scratch = ({local} float*)simt_memory + {member} * {each};\n"
        f"  const int simt_index = int({index});\n"
        f"  if (simt_index < simt_count) {call}\n"
    )
