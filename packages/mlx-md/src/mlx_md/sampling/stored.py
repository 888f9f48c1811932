"""A method as JSON, for the settings of a run."""

import functools
import json
from dataclasses import asdict
from typing import Any

from .biases import Metadynamics, Umbrella
from .boresch import Boresch
from .decoupling import Decoupling
from .method import Method

_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Decoupling, Umbrella, Metadynamics)}


def as_stored(method: Any) -> dict[str, Any]:
    stored: dict[str, Any] = json.loads(json.dumps(asdict(method)))
    return {"kind": type(method).__name__, **stored}


def from_stored(stored: dict[str, Any]) -> Method:
    """The same object for all replicas, so that a stack need not compare them."""
    return _parsed(json.dumps(stored))


@functools.lru_cache(4)
def _parsed(text: str) -> Method:
    fields = json.loads(text)
    if fields.get("boresch"):
        fields["boresch"] = Boresch(**fields["boresch"])
    method: Method = _KINDS[fields.pop("kind")](**fields)
    return method
