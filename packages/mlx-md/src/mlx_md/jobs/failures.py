"""The errors that end a command with one message."""

import sys
from contextlib import suppress

from ..model.text import printable

# A failed step, a failed compiler and a full device are all RuntimeErrors.
FAILURES = (ValueError, OSError, MemoryError, RuntimeError)


def message(error: BaseException) -> str:
    if isinstance(error, FileNotFoundError) and error.strerror and error.filename is None:
        return "the working directory has been deleted"  # of which os.getcwd names no file
    if isinstance(error, OSError) and error.strerror:
        where = f"{error.filename}: " if error.filename else ""
        return printable(where + error.strerror)
    return f"out of memory. {error}" if isinstance(error, MemoryError) else str(error)


def report(error: BaseException) -> None:
    complain("\n".join([f"error: {message(error)}", *getattr(error, "__notes__", [])]))


def complain(text: str) -> None:
    """To standard error, in one write, so that the lines of several ranks do not mix."""
    with suppress(OSError):  # there is nowhere else to say so
        sys.stderr.write("".join(f"{printable(line)}\n" for line in text.split("\n")))
        sys.stderr.flush()
