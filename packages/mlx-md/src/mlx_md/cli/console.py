"""Standard output and error, which may be closed, full, or a pipe that nobody reads."""

import io
import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from ..model.text import printable


def prepare_streams() -> None:
    """A closed stream would pass its number on to the next file opened, such as a run's log."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:
            setattr(sys, name, io.StringIO())
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def abandon_failed_streams() -> None:
    """Or Python would try them once more as it exits, and complain."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())


def answer(text: str) -> None:
    """Print a command's result. Raises OSError if it does not arrive."""
    if sys.__stdout__ is None:
        raise OSError("standard output is closed, so the result cannot be printed")
    try:
        print(*map(printable, text.split("\n")), sep="\n", flush=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, "standard output") from error


def say(text: str) -> None:
    """Print a remark, whose loss is no reason to stop: the results are in files."""
    with suppress(OSError):
        answer(text)


def shell_word(word: Path | str) -> str:
    """As it can be pasted into bash or zsh, whatever bytes it has. A path is never an option."""
    name = f"./{word}" if isinstance(word, Path) and str(word).startswith("-") else str(word)
    if name == printable(name):
        return shlex.quote(name)
    plain = (
        chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\x{b:02x}" for b in os.fsencode(name)
    )
    return f"$'{''.join(plain)}'"
