"""The errors that end a command with one message, and not a traceback."""

import sys

# A failed step, a failed compiler and a full device are all RuntimeErrors.
FAILURES = (ValueError, OSError, MemoryError, RuntimeError)


def message(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"out of memory. {error}" if isinstance(error, MemoryError) else str(error)


def report(error: BaseException) -> None:
    lines = [f"error: {message(error)}", *getattr(error, "__notes__", [])]
    print("\n".join(lines) + "\n", end="", file=sys.stderr, flush=True)
