"""How much memory a simulation may take. Past a limit, MLX crashes or the process is killed."""

import os
import re
import resource
import sys
from contextlib import suppress
from pathlib import Path

import mlx.core as mx

from .. import _simt

_PROCESS = Path("/proc/self")
_CGROUPS = Path("/sys/fs/cgroup")
# Of address space: a stack, and the heap that glibc reserves for a thread while there is room.
_BYTES_PER_THREAD = 72 << 20


def device_memory() -> int:
    """The bytes that a simulation may take on MLX's default device."""
    return max(min(memory_limits().values()), 0)


def memory_limits() -> dict[str, int]:
    """In bytes, by the name that a message gives each limit."""
    info = mx.device_info()
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = {"this device": int(info.get("total_memory") or installed)}
    if working_set := info.get("max_recommended_working_set_size"):
        limits["the working set that macOS recommends"] = int(working_set)
    if sys.platform == "linux" and _simt.backend() == "host":
        limits |= _process_limits()
    return limits


def _process_limits() -> dict[str, int]:
    """What each of Linux's limits leaves, after all that the process holds besides MLX's arrays."""
    sizes = re.findall(r"^(Vm\w+):\s*(\d+) kB", (_PROCESS / "status").read_text(), re.M)
    arrays = mx.get_active_memory() + mx.get_cache_memory()
    held = {name: max(1024 * int(kilobytes) - arrays, 0) for name, kilobytes in sizes}
    limits = {}
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        room = limit - held["VmSize"]
        for_threads = min(_simt.host.threads() * _BYTES_PER_THREAD, room // 2)
        limits["the limit on address space (ulimit -v)"] = room - for_threads
    if (limit := resource.getrlimit(resource.RLIMIT_DATA)[0]) != resource.RLIM_INFINITY:
        limits["the limit on data (ulimit -d)"] = limit - held["VmData"]
    if cgroups := _cgroup_limits():
        limits["the limit of this job or container (its cgroup)"] = min(cgroups) - held["VmRSS"]
    return limits


def _cgroup_limits() -> list[int]:
    """Those of the process's cgroup and of all above it, in versions 1 and 2."""
    try:
        memberships = (_PROCESS / "cgroup").read_text()
    except OSError:
        return []
    limits = []
    for controller, group in re.findall(r"^\d+:(memory|):/(.*)", memberships, re.M):
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for folder in Path(group), *Path(group).parents:
            with suppress(OSError, ValueError):  # hidden by a container, or "max"
                limits.append(int((_CGROUPS / controller / folder / name).read_text()))
    return limits
