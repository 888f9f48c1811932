"""Sends the calls on a user's integrator to the context of ours that it serves.

OpenMM makes a new Python object for a CompoundIntegrator's member each time that it is asked, and a
subclass may call its parent's `step`. So the methods are replaced in OpenMM's classes, and look up
the C++ object. For one that serves no context of ours, they do what they did.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import openmm


class Owner(Protocol):
    def answer(self, integrator: Any, method: str, original: Callable[..., Any]) -> Any:
        """What stands for this method of that integrator. It takes the method's arguments."""

    def release(self) -> None:
        """Write into the integrator whatever only the device has."""


_OWNERS: "weakref.WeakValueDictionary[int, Owner]" = weakref.WeakValueDictionary()


def address(integrator: Any) -> int:
    return int(integrator.this)


def class_of(integrator: Any) -> type:
    """That of the C++ object, which may be a parent of the user's class."""
    return next(c for c in type(integrator).__mro__ if c.__module__ == openmm.Integrator.__module__)


def owner_of(integrator: Any) -> Any:
    return _OWNERS.get(address(integrator))


def bind(integrator: Any, owner: Owner, methods: tuple[str, ...]) -> None:
    """For as long as `owner` lives, which must keep the integrator alive."""
    for method in methods:
        _divert(class_of(integrator), method)
    _release_before("serialize")
    _release_before("clone")
    _OWNERS[address(integrator)] = owner


@contextlib.contextmanager
def undiverted(integrator: Any) -> Iterator[None]:
    """Within it, the integrator's methods are OpenMM's own."""
    owner = _OWNERS.pop(address(integrator), None)
    try:
        yield
    finally:
        if owner is not None:
            _OWNERS[address(integrator)] = owner


@functools.cache
def _divert(kind: type, method: str) -> None:
    original = getattr(kind, method)

    @functools.wraps(original)
    def diverted(self: Any, *arguments: Any, **keywords: Any) -> Any:
        call = functools.partial(original, self)
        if (owner := owner_of(self)) is not None:
            call = owner.answer(self, method, call)
        return call(*arguments, **keywords)

    setattr(kind, method, diverted)


@functools.cache
def _release_before(method: str) -> None:
    """Copying and pickling an integrator also go through these methods of XmlSerializer."""
    original = getattr(openmm.XmlSerializer, method)

    @functools.wraps(original)
    def diverted(object: Any) -> Any:
        if isinstance(object, openmm.Integrator) and (owner := owner_of(object)) is not None:
            owner.release()
        return original(object)

    setattr(openmm.XmlSerializer, method, staticmethod(diverted))
