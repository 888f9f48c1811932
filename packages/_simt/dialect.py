"""The version of the kernel dialect, and what copies of this launcher share in one process.

Each package has a copy of its own, and none imports another. Copies of one version meet in a module
that exists only in `sys.modules`.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar, cast

DIALECT_VERSION = 1
"""The version of the language that kernels, fragments and pair functions are written in.

Packages of one version can compile each other's fragments. They also share one pool of CPU threads,
and `vmappable()` of any of them serves them all.
"""

T = TypeVar("T")

_NAME = f"_mlx_simt_dialect_{DIALECT_VERSION}"
_SHARED = vars(sys.modules.setdefault(_NAME, ModuleType(_NAME)))


def shared(name: str, make: Callable[[], T]) -> T:
    """The one object of this name, made by whichever copy asks first."""
    return cast(T, _SHARED[name] if name in _SHARED else _SHARED.setdefault(name, make()))
