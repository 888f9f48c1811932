"""What a user can do with a run that has failed, or cannot be resumed."""

from contextlib import suppress

from ..errors import SimulationError
from ..files.earlier_runs import read_checkpoint
from ..files.run_files import replica_folders
from ..jobs import Job, RunFolder
from ..jobs.held_folder import Displaced
from ..model.text import printable
from .console import shell_word


def resume_command(folder: RunFolder) -> str:
    return f"mlx-md resume {shell_word(folder.path)}"


def after_failure(job: Job, error: BaseException) -> list[str]:
    """While the job is still open."""
    if (place := job.folder.whereabouts()) is None:
        return []
    folder = RunFolder(place)
    if not folder.has_checkpoint():
        return []
    kept = f"The checkpoint of step {job.checkpoint_step:,} is kept in {printable(str(place))}."
    if isinstance(error, SimulationError):
        return [kept]
    if isinstance(error, Displaced):
        return [
            f"{kept} To go on, with its files back in it: {resume_command(folder)}",
            *new_stage(folder),
        ]
    return [f"{kept} To go on: {resume_command(folder)}"]


def new_stage(folder: RunFolder) -> list[str]:
    """The command that starts one from the folder's latest sound checkpoint, if there is any."""
    replicas = [RunFolder(path) for path in replica_folders(folder.path)]
    for each in replicas or [folder]:
        for file in each.checkpoints():
            with suppress(ValueError):
                step = read_checkpoint(file).step
                source = shell_word(file)
                if not each.system.exists():
                    source = f"TOPOLOGY {source}"
                origin = f"step {step:,} of any replica" if replicas else f"step {step:,}"
                return [f"A new stage can start from {origin}: mlx-md run {source} --out DIR ..."]
    return []
