"""Runs an OpenMM script, unchanged, on mlx-md."""

import argparse
import runpy
import sys
from pathlib import Path

from .patches import install

USAGE = "python -m mlx_md.openmm (SCRIPT | -m MODULE) [ARGUMENT...]"


def main() -> None:
    parser = argparse.ArgumentParser("mlx_md.openmm", USAGE, __doc__)
    parser.add_argument("-m", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("program", metavar="SCRIPT", help="or with -m, the module's name")
    # What follows the script is the script's, even if it looks like one of ours.
    own = 3 if sys.argv[1:2] == ["-m"] else 2
    chosen = parser.parse_args(sys.argv[1:own])
    path = Path(chosen.program)
    if not (chosen.m or path.exists()):
        parser.error(f"there is no file {path}")
    sys.argv = sys.argv[own - 1 :]
    install()
    if chosen.m:
        runpy.run_module(chosen.program, run_name="__main__", alter_sys=True)
    else:
        if not sys.flags.safe_path:  # the script's folder, in place of the working one
            sys.path[0] = str(path.resolve().parent)
        runpy.run_path(chosen.program, run_name="__main__")


if __name__ == "__main__":
    main()
