"""Ctrl-C while the command imports its libraries ends it quietly. `cli.main` then takes over.

Imported by any other program, this does nothing.
"""

import os
import signal
import sys

_arguments = sys.argv or [""]
# While `python -m NAME` imports the package, argv[0] is "-m", in the place of NAME.
_program = sys.orig_argv[-len(_arguments)] if _arguments[0] == "-m" else _arguments[0]
IS_COMMAND = os.path.basename(_program) in ("mlx-md", "mlx_md")
if IS_COMMAND and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
