"""Kill runs at random moments, fill their disk, and check that they end as if unbroken.

    python tools/kill_and_resume.py [--kills 100] [--disk FOLDER]

The system is a small box of water at constant pressure, heated under restraints. On the CPU every
file must equal that of an unbroken run; on a GPU, every step must appear once in each. `--disk`
is a folder on a file system of a few megabytes, which is filled for real. Without it, a limit on
the size of files makes the writes fail.
"""

import argparse
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import mdtraj
import numpy as np
import openmm
from openmm import app

from mlx_md.files import read_log, read_state

STEPS, REPORT, FRAME, CHECKPOINT = 3000, 10, 15, 37
OPTIONS = [
    *("--steps", STEPS, "--seed", 1, "--minimize", "--heat-from", 200, "--pressure", 1),
    *("--restrain", "index 0 to 29", "--report-every", REPORT, "--frame-every", FRAME),
    *("--checkpoint-every", CHECKPOINT),
]


class Trial:
    def __init__(self, work: Path, device: str) -> None:
        self.device, self.system = device, work / "water.mlxmd"
        modeller = app.Modeller(app.Topology(), [])
        modeller.addSolvent(app.ForceField("tip3p.xml"), boxSize=openmm.Vec3(2.2, 2.2, 2.2))
        app.PDBFile.writeFile(modeller.topology, modeller.positions, str(work / "water.pdb"))
        prepare = ["prepare", work / "water.pdb", "--forcefield", "tip3p.xml", "--out", self.system]
        subprocess.run(self.command(*prepare), check=True)
        self.unbroken = work / "unbroken"
        self.finish(self.unbroken)

    def command(self, *arguments: object) -> list[str]:
        return [sys.executable, "-m", "mlx_md", *map(str, arguments), "--device", self.device]

    def go_on(self, folder: Path) -> list[str]:
        if (folder / "run.json").exists():
            return self.command("resume", folder)
        return self.command("run", self.system, "--out", folder, *OPTIONS)

    def finish(self, folder: Path) -> None:
        subprocess.run(self.go_on(folder), check=True, stdout=subprocess.DEVNULL)

    def check(self, folder: Path) -> None:
        log, expected = (read_log(f / "log.csv") for f in (folder, self.unbroken))
        assert log["step"].tolist() == list(range(REPORT, STEPS + 1, REPORT))
        with mdtraj.formats.XTCTrajectoryFile(str(folder / "trajectory.xtc")) as trajectory:
            assert trajectory.read()[2].tolist() == list(range(FRAME, STEPS + 1, FRAME))
        assert read_state(folder).step == STEPS
        if self.device == "cpu":
            for column in log.keys() - {"ns_per_day"}:
                assert np.array_equal(log[column], expected[column]), column
            for name in ("topology.pdb", "trajectory.xtc", "state.xml"):
                assert (folder / name).read_bytes() == (self.unbroken / name).read_bytes(), name


def kill_at_random(trial: Trial, work: Path, kills: int, draw: random.Random) -> None:
    found: Counter[str] = Counter()
    runs, start_up = 0, 1.0
    while found.total() < kills:
        folder = work / f"killed-{runs}"
        while found.total() < kills:
            began = time.monotonic()
            with subprocess.Popen(trial.go_on(folder), stdout=subprocess.PIPE) as process:
                if draw.random() < 0.25:
                    delay = draw.uniform(0, start_up)
                else:
                    process.stdout.readline()  # the header comes just before the first step
                    start_up, delay = time.monotonic() - began, draw.uniform(0, 1)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(delay)
                process.kill()
            if process.returncode == 0:
                break
            assert process.returncode == -signal.SIGKILL, f"{folder} could not go on"
            found[_moment(folder)] += 1
        trial.finish(folder)
        trial.check(folder)
        runs += 1
    print(f"{kills} kills over {runs} runs, all of which ended right:")
    for moment, count in found.most_common():
        print(f"{count:5}  {moment}")


def _moment(folder: Path) -> str:
    if not (folder / "run.json").exists():
        return "before the folder held a run"
    if not any(folder.glob("checkpoint*")):
        return "before the first checkpoint"
    if any(folder.glob(".*.partial")) or any(folder.glob("*.new")):
        return "while a checkpoint or the final state was being written"
    return "at other times"


def fill_disk(trial: Trial, work: Path, disk: Path | None, draw: random.Random) -> None:
    """Give one run more room each time it fails."""
    with tempfile.TemporaryDirectory(dir=disk or work) as place:
        folder, ballast = Path(place, "full"), Path(place, "ballast")
        room, failed = 20_000, Counter[str]()

        def limit_files() -> None:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

        while True:
            if disk:
                ballast.unlink(missing_ok=True)
                used = sum(file.stat().st_size for file in folder.glob("*"))
                ballast.write_bytes(bytes(max(shutil.disk_usage(disk).free + used - room, 0)))
            result = subprocess.run(
                trial.go_on(folder),
                capture_output=True,
                text=True,
                preexec_fn=None if disk else limit_files,
            )
            if result.returncode == 0:
                break
            assert result.returncode == 1, result.stderr
            assert result.stderr.startswith(f"error: {folder}"), result.stderr
            assert room < 10_000_000, "the disk is too small for the run"
            failed[result.stderr.splitlines()[0].removeprefix(f"error: {folder}/")] += 1
            room += draw.randrange(40_000, 120_000)
        trial.check(folder)
    print(f"{failed.total()} failed writes in one run, which ended right:")
    for message, count in failed.most_common():
        print(f"{count:5}  {message}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--disk", type=Path, help="a folder on a small file system, to be filled")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.disk and shutil.disk_usage(arguments.disk).total > 100e6:
        parser.error("--disk would be filled, so it must be a file system of under 100 MB")
    draw = random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as work:
        trial = Trial(Path(work), arguments.device)
        fill_disk(trial, Path(work), arguments.disk, draw)
        kill_at_random(trial, Path(work), arguments.kills, draw)


if __name__ == "__main__":
    main()
