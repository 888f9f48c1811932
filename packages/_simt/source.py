"""A kernel's text, and the signature that the launchers read from it."""

import functools
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

PRELUDE = Path(__file__).parent / "prelude"

# Metal binds at most this many buffers to a launch: one for each array, and one for all scalars.
MAX_BUFFERS = 31

_INCLUDE = re.compile(r'^[ \t]*#include "([^"]+)"$', re.M)
_SIGNATURE = re.compile(r"^KERNEL (\w+)\((.*?)\) \{$", re.M | re.S)
_ARRAY = re.compile(r"(IN|OUT|SUM|ATOMIC)\((float|int)\) (\w+)")
_SCALAR = re.compile(r"()(float|int) (\w+)")
# The parameters that tell a kernel which work is its own, by the type of the first.
_LEADING = {"Item": 1, "Span": 2, "Group": 3, "Team": 4}


class BuildError(RuntimeError):
    """A kernel could not be compiled."""


class Parameter(NamedTuple):
    role: str  # IN, OUT, SUM, ATOMIC, or empty for a scalar
    type: str
    name: str


@dataclass(frozen=True)
class Source:
    """One variant of a kernel: its definitions and body, with every include resolved."""

    function: str
    style: str
    parameters: tuple[Parameter, ...]
    text: str
    scratch: int
    members: int
    resident: int = 0  # threadgroups that one of CUDA's multiprocessors should hold at once
    stacked: bool = False  # runs once for each row of the grid, on arrays that are a stride apart

    def having(self, *roles: str) -> list[Parameter]:
        return [p for p in self.parameters if p.role in roles]

    @property
    def inputs(self) -> list[Parameter]:
        return self.having("IN")

    @property
    def outputs(self) -> list[Parameter]:
        return self.having("OUT", "SUM", "ATOMIC")

    @property
    def scalars(self) -> list[Parameter]:
        """The kernel's own, and if it is stacked, a stride for each input and output."""
        arrays = self.inputs + self.outputs if self.stacked else []
        return self.having("") + [Parameter("", "int", f"simt_stride_{p.name}") for p in arrays]

    @property
    def name(self) -> str:
        """Unique to the text, as MLX keeps compiled kernels by name."""
        key = f"{self.scratch} {self.members} {self.resident} {self.stacked} {self.text}"
        return f"{self.function}_{hashlib.sha256(key.encode()).hexdigest()[:16]}"

    @property
    def body(self) -> str:
        """What follows a prelude."""
        members = f"#define MEMBERS (ON_HOST ? 1 : {self.members})"
        return f"{members}\nnamespace simt {{\n{self.text}\n}}\n"

    def with_prelude(self, name: str) -> str:
        return f"{prelude(name)}\n{self.body}"

    def call(self, index: str, lane: str, member: str, arguments: Mapping[str, str]) -> str:
        """The statement that runs the kernel function for one item, span, group or team."""
        leading = {
            "Item": [index],
            "Span": [index, lane],
            "Group": [index, lane, "simt_scratch"],
            "Team": [index, member, lane, "simt_scratch"],
        }[self.style]
        values = leading + [
            f"{arguments[p.name]} + simt_copy * {arguments[f'simt_stride_{p.name}']}"
            if self.stacked and p.role
            else arguments[p.name]
            for p in self.parameters
        ]
        return f"simt::{self.function}({', '.join(values)});"


@functools.cache
def prelude(name: str) -> str:
    """The dialect for one back end."""
    return expand(PRELUDE / name, {}) + expand(PRELUDE / "common.h", {})


def expand(path: Path, fragments: Mapping[str, str]) -> str:
    """Replace each `#include "name"` by the fragment of that name, or the file beside `path`."""
    return _INCLUDE.sub(
        lambda m: fragments[m[1]] if m[1] in fragments else expand(path.parent / m[1], fragments),
        path.read_text(),
    )


def read(
    path: Path,
    defines: Mapping[str, int | float | str],
    fragments: Mapping[str, str],
    scratch: int,
    members: int,
    resident: int = 0,
) -> Source:
    text = "".join(f"#define {name} {_literal(value)}\n" for name, value in defines.items())
    text += expand(path, fragments)
    ((function, signature),) = _SIGNATURE.findall(text)
    words = [" ".join(word.split()) for word in signature.split(",")]
    style = words[0].split()[0]
    parameters = []
    for word in words[_LEADING[style] :]:
        match = _ARRAY.fullmatch(word) or _SCALAR.fullmatch(word)
        if match is None:
            raise BuildError(f"{path.name}: cannot pass the parameter '{word}'")
        parameters.append(Parameter(*match.groups()))
    arrays = sum(bool(p.role) for p in parameters)
    if arrays + 1 > MAX_BUFFERS:
        raise ValueError(
            f"the kernel {function} takes {arrays} arrays, but Metal allows {MAX_BUFFERS} buffers, "
            "of which the scalars take one"
        )
    return Source(function, style, tuple(parameters), text, scratch, members, resident)


def _literal(value: int | float | str) -> str:
    if isinstance(value, float):
        return f"({value:.9e}f)"
    return str(int(value) if isinstance(value, bool) else value)
