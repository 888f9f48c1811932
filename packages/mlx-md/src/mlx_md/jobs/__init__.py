"""Runs that live in a folder, and can be stopped, killed and resumed. See docs/cli.md."""

from .driver import Stop, drive
from .folder import RunFolder
from .run import Run
from .settings import RunSettings

__all__ = ["Run", "RunFolder", "RunSettings", "Stop", "drive"]
