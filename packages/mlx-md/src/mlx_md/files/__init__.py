"""Reading a user's files and writing results. Only reading other programs' files imports OpenMM."""

from ..system.whole import make_whole
from .building.options import Preparation
from .input import read_input
from .log import LogWriter, read_log
from .pdb_output import write_pdb
from .plotting import plot
from .prepared import Input, write_prepared
from .state import State, read_state, write_state
from .trajectory import TrajectoryWriter
from .writing import Mark

__all__ = [
    "Input",
    "LogWriter",
    "Mark",
    "Preparation",
    "State",
    "TrajectoryWriter",
    "make_whole",
    "plot",
    "read_input",
    "read_log",
    "read_state",
    "write_pdb",
    "write_prepared",
    "write_state",
]
