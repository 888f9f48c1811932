"""Refuses libraries whose layouts, fragments or kernel dialect mlx-md was not written for.

mlx-md compiles their kernel source into its own kernels, and reads their arrays by index. With
another layout it could give wrong forces and no error.
"""

import importlib

from ._simt import DIALECT_VERSION

NEEDED = {
    "mlx-constraints": {"DIALECT_VERSION": DIALECT_VERSION, "FRAGMENT_VERSION": 1},
    "mlx-neighbor": {"DIALECT_VERSION": DIALECT_VERSION, "SCHEDULE_VERSION": 2},
    "mlx-pme": {"DIALECT_VERSION": DIALECT_VERSION},
}


def _mismatch(package: str) -> str | None:
    module = importlib.import_module(package.replace("-", "_"))
    for name, needed in NEEDED[package].items():
        found = getattr(module, name, None)
        if found == needed:
            continue
        has = f"is too old to have a {name}" if found is None else f"has {name} {found}"
        remedy = f"upgrade {package}"
        if found is not None and found > needed:
            remedy = f"upgrade mlx-md, or install an older {package}"
        return f"{package} in {module.__path__[0]} {has}, and mlx-md needs {needed}: {remedy}."
    return None


def check() -> None:
    """Raise an ImportError that names each library that does not fit."""
    if mismatches := [text for text in map(_mismatch, NEEDED) if text]:
        advice = "Installing mlx-md and its three libraries from one release gives a set that fits."
        raise ImportError("\n".join([*mismatches, advice]))


check()
