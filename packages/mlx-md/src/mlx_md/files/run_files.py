"""The files of a run that a later one can start from."""

from pathlib import Path

SETTINGS_NAME = "run.json"
SYSTEM_NAME = "system.mlxmd"
TOPOLOGY_NAME = "topology.pdb"
COMMON_CHECKPOINT_NAME = "checkpoint.json"
STATE_NAME = "state.xml"
STOPPED_STATE_NAME = "stopped.xml"
CHECKPOINT_NAME = "checkpoint.mlxmd"
PREVIOUS_CHECKPOINT_NAME = f"{CHECKPOINT_NAME}.previous"

_ENDS = (STATE_NAME, STOPPED_STATE_NAME, CHECKPOINT_NAME, PREVIOUS_CHECKPOINT_NAME)


def replica_folders(folder: Path) -> list[Path]:
    return sorted(folder.glob("replica-[0-9][0-9][0-9]"))


def run_folder_of(path: Path) -> Path | None:
    """The folder of the run that `path` is, or is a state or checkpoint of."""
    if path.is_dir():
        return path
    for file in (path, path.resolve()) if path.is_symlink() else (path,):
        signs = (file.with_name(name) for name in (SETTINGS_NAME, CHECKPOINT_NAME))
        if file.name in _ENDS and any(sign.exists() for sign in signs):
            return file.parent
    return None
