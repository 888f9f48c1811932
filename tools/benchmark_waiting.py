"""How long a user waits: for the help, for an energy, and for a first step with an empty cache.

    python tools/benchmark_waiting.py cells/dhfr.mlxmd [--device cpu] [--kernels]

Each figure is that of a new process, from its start to its end. CPU time includes the compilers'.
With a warm cache it is the least of several runs.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def timed(arguments: list[object], environment: dict[str, str]) -> tuple[float, float]:
    """The wall time and the CPU time of one `mlx-md` command, in seconds."""

    def now() -> tuple[float, float]:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.monotonic(), usage.ru_utime + usage.ru_stime

    command, start = [sys.executable, "-m", "mlx_md", *map(str, arguments)], now()
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    end = now()
    return end[0] - start[0], end[1] - start[1]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("system", type=Path, help="a prepared system")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "gpu"])
    parser.add_argument("--repeats", type=int, default=5, help="of each run with a warm cache")
    parser.add_argument("--kernels", action="store_true", help="list what the first run built")
    options = parser.parse_args()
    source = [options.system, "--device", options.device]

    with tempfile.TemporaryDirectory() as scratch:
        # Ours, MLX's for its own operations on CUDA, and the NVIDIA driver's.
        caches = "XDG_CACHE_HOME", "MLX_PTX_CACHE_DIR", "CUDA_CACHE_PATH"
        environment = os.environ | {name: f"{scratch}/{name}" for name in caches}
        # An installed package has its bytecode. An untimed run with the usual caches writes it.
        environment["PYTHONPYCACHEPREFIX"] = f"{scratch}/bytecode"
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        usual = {name: value for name, value in environment.items() if name not in caches}
        timed(["run", *source, "--steps", 1, "--out", f"{scratch}/untimed"], usual)

        def show(label: str, *commands: list[object]) -> None:
            wall, cpu = min(timed(command, environment) for command in commands)
            print(f"{label:32}{wall:8.2f}{cpu:8.2f}", flush=True)

        steps = [
            ["run", *source, "--steps", 1, "--out", f"{scratch}/run-{k}"]
            for k in range(options.repeats + 1)
        ]
        print(f"{'Seconds':32}{'wall':>8}{'CPU':>8}")
        show("first step, empty cache", steps[0])
        built = sorted(Path(scratch, caches[0]).rglob("*.sha256"), key=os.path.getmtime)
        show("first step, warm cache", *steps[1:])
        show("energy, warm cache", *[["energy", *source]] * options.repeats)
        show("--help", *[["--help"]] * options.repeats)
        if options.kernels:
            print(f"{len(built)} built:", *(path.name.rpartition("-")[0] for path in built))


if __name__ == "__main__":
    main()
