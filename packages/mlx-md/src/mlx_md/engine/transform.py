"""How the engine's functions of arrays are run: eagerly, compiled, or for a stack of replicas."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import mlx.core as mx

from .. import _simt

Function = TypeVar("Function", bound=Callable[..., Any])


class Transform(NamedTuple):
    lazy: bool = True  # false for code that reads arrays on the host, as the plain route does
    replicas: int | None = None  # if given, every array has a first axis of this length
    # Whether it runs none of the user's code, which on the CPU is called anew at each step.
    built_in: bool = False

    def each(self, function: Function) -> Function:
        """`function`, of one replica's arrays, for all of them."""
        if self.replicas is None:
            return function

        def stacked(*arrays: Any) -> Any:
            with _simt.vmappable():
                return mx.vmap(function)(*arrays)

        return cast(Function, stacked)

    def compiled(
        self, function: Callable[..., Any], *constants: Any, replayed: bool = False
    ) -> Callable[..., Any]:
        """The same, given its first arguments, and compiled on a GPU. The CPU can only replay.

        `replayed` pays for a function of many launches.
        """
        mapped = self.each(functools.partial(function, *constants))
        if not self.lazy or (_simt.backend() == "host" and not (replayed and self.built_in)):
            return mapped
        return _simt.replayed(mapped) if replayed else mx.compile(mapped)
