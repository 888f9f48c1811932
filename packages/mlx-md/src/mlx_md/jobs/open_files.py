"""Room for the files that the replicas of one process keep open."""

import os
import resource

_OF_A_REPLICA = 4  # its folder, lock, log and trajectory
_SPARE = 64  # for what the device has yet to open, and files that are open for a moment


def allow_open_files(replicas: int) -> None:
    """Raise the soft limit, which is 256 in a Mac's shell, or refuse so many replicas."""
    needed = len(os.listdir("/dev/fd")) + _OF_A_REPLICA * replicas + _SPARE
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return
    if hard != resource.RLIM_INFINITY and hard < needed:
        raise ValueError(
            f"{replicas} replicas in one process need {needed} open files, but the hard limit "
            f"(ulimit -Hn) is {hard}; raise it, or use fewer replicas or more ranks"
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
