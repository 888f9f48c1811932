"""The one platform, which answers to the names of OpenMM's."""

import sys
from collections.abc import Mapping
from typing import Any, ClassVar

import openmm

from ..engine.checks.report import device_name
from ..files.from_openmm import UnsupportedError
from ..forces.libraries import CONSTRAINT_TOLERANCE

NAME = "MLX"
NAMES = (NAME, "CUDA", "OpenCL", "HIP", "Metal", "CPU", "Reference")
# Scripts go through the platforms to find a name that they know, and some reject any other. So the
# list has OpenMM's usual ones, with their speeds.
LISTED = {"Reference": 1.0, "CPU": 10.0, "OpenCL": 50.0, "CUDA": 100.0}
TIGHTEST_TOLERANCE = 1e-6  # of constraints, in float32
# Those of OpenMM's platforms. Older scripts put the platform's name in front.
PROPERTIES = {
    "Precision": "mixed",
    "DeviceIndex": "0",
    "DeviceName": "",
    "DeterministicForces": "false",
    "DisablePmeStream": "false",
    "UseBlockingSync": "false",
    "UseCpuPme": "false",
    "OpenCLPlatformIndex": "0",
    "OpenCLPlatformName": "",
    "TempDirectory": "",
    "Compiler": "",
    "HostCompiler": "",
    "Threads": "",
}
_PREFIXES = ("", "Cuda", "OpenCL", "Hip", "Metal", "Cpu")
_SAID: set[str] = set()


class Platform(openmm.Platform):  # type: ignore[misc]
    """`asked` is the name by which the script found it."""

    defaults: ClassVar[dict[str, str]] = {}  # those that the script has set

    def __init__(self, asked: str = NAME) -> None:
        self.asked = asked

    def __repr__(self) -> str:
        return f"<Platform {NAME}>"

    def getName(self) -> str:
        return NAME

    def getSpeed(self) -> float:
        return 100.0  # as OpenMM's fastest

    def supportsDoublePrecision(self) -> bool:
        return False

    def supportsKernels(self, kernelNames: Any) -> bool:
        return not any(word in name for name in kernelNames for word in ("Amoeba", "Drude", "RPMD"))

    def getPropertyNames(self) -> tuple[str, ...]:
        return tuple(PROPERTIES)

    def getPropertyValue(self, context: Any, property: str) -> str:
        """What is in effect, whatever was asked for."""
        name = _known(property)
        return device_name() if name == "DeviceName" else PROPERTIES[name]

    def setPropertyValue(self, context: Any, property: str, value: str) -> None:
        raise UnsupportedError(f"the property {property} of a context cannot be changed")

    def getPropertyDefaultValue(self, property: str) -> str:
        return (PROPERTIES | self.defaults)[_known(property)]

    def setPropertyDefaultValue(self, property: str, value: str) -> None:
        self.defaults[_known(property)] = value

    def getDevices(self, filters: Mapping[str, str] = {}) -> tuple[dict[str, str], ...]:
        double = any(_known(k) == "Precision" and v == "double" for k, v in filters.items())
        return () if double else ({"DeviceIndex": "0", "DeviceName": device_name()},)


class _Listed(Platform):
    def getName(self) -> str:
        return self.asked

    def getSpeed(self) -> float:
        return LISTED[self.asked]


def find_platform(which: str | int) -> Platform:
    """By name, or by its index."""
    if which in range(len(LISTED)):
        return _Listed([*LISTED][int(which)])
    if which not in NAMES:
        raise openmm.OpenMMException(f'There is no registered Platform called "{which}"')
    return Platform(str(which))


def not_applied(platform: Any, properties: Mapping[str, Any] | None) -> tuple[str, ...]:
    """What a script asks for that means nothing here, in words. Double precision is refused."""
    if not (platform is None or isinstance(platform, openmm.Platform)):
        raise TypeError(f"expected an openmm.Platform, not {type(platform).__name__}")
    asked = Platform.defaults | {_known(k): str(v) for k, v in dict(properties or {}).items()}
    precision = asked.pop("Precision", "mixed").lower()
    if precision == "double":
        raise UnsupportedError(
            "double precision is not supported, as a Mac's GPU has none: ask for mixed or single"
        )
    if precision not in ("single", "mixed"):
        raise openmm.OpenMMException(f"Illegal value for Precision: {precision}")
    name = NAME if platform is None else getattr(platform, "asked", None) or platform.getName()
    in_effect = PROPERTIES | {"DeviceName": device_name()}
    others = [f"{k}={v}" for k, v in asked.items() if v.lower() != in_effect[k].lower()]
    return (*[f"the platform {name}"] * (name != NAME), *others)


def held_tolerance(asked: float) -> float:
    """The relative one to which constraints are solved."""
    return min(max(asked, TIGHTEST_TOLERANCE), CONSTRAINT_TOLERANCE)


def announce(replaced: tuple[str, ...], tolerance: float) -> None:
    """Say where a context runs, unless earlier ones have said all of that."""
    news = {NAME, *replaced, *[str(tolerance)] * (tolerance < TIGHTEST_TOLERANCE)} - _SAID
    if not news:
        return
    _SAID.update(news)
    line = f"mlx-md: platform {NAME} on {device_name()}, in mixed precision"
    if replaced:
        line += f", in place of {', '.join(replaced)}"
    if tolerance < TIGHTEST_TOLERANCE:
        line += f"; constraints are held to {TIGHTEST_TOLERANCE:g}, not {tolerance:g}"
    print(line, file=sys.stderr)


def _known(name: str) -> str:
    for prefix in _PREFIXES:
        if name.removeprefix(prefix) in PROPERTIES:
            return name.removeprefix(prefix)
    raise openmm.OpenMMException(f"Illegal property name: {name}")
