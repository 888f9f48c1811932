"""Room for the files that the replicas of one process keep open."""

import resource

_OF_A_REPLICA = 4  # its folder, lock, log and trajectory
_OF_THE_PROCESS = 64  # libraries, the device, other ranks, and files that are open for a moment


def allow_open_files(replicas: int) -> None:
    """Raise the soft limit, which is 256 in a Mac's shell, or refuse so many replicas."""
    needed = _OF_A_REPLICA * replicas + _OF_THE_PROCESS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return
    if hard != resource.RLIM_INFINITY and hard < needed:
        raise ValueError(
            f"{replicas} replicas in one process need {needed} open files, but the hard limit "
            f"(ulimit -Hn) is {hard}; raise it, or use fewer replicas or more ranks"
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
