"""Named arrays and a JSON header in one checksummed file. See docs/checkpoints.md."""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .reading import FileError, PathLike, blame, open_input
from .writing import whole_file

_HEADER = "header.json"
_CHECKSUMS = "SHA256SUMS"


@dataclass(frozen=True)
class Archive:
    version: int
    content: dict[str, Any]
    arrays: dict[str, NDArray[Any]]


def write_archive(
    path: PathLike,
    kind: str,
    version: int,
    content: Mapping[str, Any],
    arrays: Mapping[str, NDArray[Any]],
    *,
    replace: bool = False,
) -> None:
    """Write atomically. `kind` says what the file is, such as "prepared system"."""
    header = {"format": f"mlx-md {kind}", "version": version, "content": content}
    checksums = []
    with whole_file(path, replace=replace) as stream, zipfile.ZipFile(stream, "w") as archive:

        def add(name: str, data: bytes) -> None:
            # A bare ZipInfo has a fixed date, so equal content gives equal bytes.
            archive.writestr(zipfile.ZipInfo(name), data)
            checksums.append(f"{hashlib.sha256(data).hexdigest()}  {name}\n")

        add(_HEADER, json.dumps(header, indent=1, allow_nan=False).encode())
        for name, array in arrays.items():
            buffer = io.BytesIO()
            np.save(buffer, array, allow_pickle=False)
            add(f"{name}.npy", buffer.getvalue())
        add(_CHECKSUMS, "".join(checksums).encode())


def read_archive(path: PathLike, kind: str, newest: int) -> Archive:
    """Read a file of this `kind` whose version is at most `newest`."""
    with blame(path), open_input(path, seekable=True) as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                return _read(archive, path, kind, newest)
        except (FileError, MemoryError):
            raise
        except Exception as error:
            raise FileError(path, f"the {kind} is damaged or cut off ({error})") from error


def _read(archive: zipfile.ZipFile, path: PathLike, kind: str, newest: int) -> Archive:
    header = json.loads(archive.read(_HEADER)) if _HEADER in archive.namelist() else {}
    if header.get("format") != f"mlx-md {kind}":
        found = header.get("format", "some other ZIP archive, or damaged")
        raise FileError(path, f"not an mlx-md {kind} (it is: {found})")
    if header["version"] > newest:
        raise FileError(
            path,
            f"this {kind} has format version {header['version']}, and this mlx-md reads up to "
            f"version {newest}; upgrade mlx-md",
        )
    lines = archive.read(_CHECKSUMS).decode().splitlines()
    checksums = {name: checksum for checksum, name in (line.split("  ", 1) for line in lines)}
    if odd := set(archive.namelist()) ^ {*checksums, _CHECKSUMS}:
        raise ValueError(f"{min(odd)} is missing or has no checksum")
    arrays = {}
    for name, checksum in checksums.items():
        data = archive.read(name)
        if hashlib.sha256(data).hexdigest() != checksum:
            raise ValueError(f"{name} does not match its checksum")
        if name != _HEADER:
            arrays[name.removesuffix(".npy")] = np.load(io.BytesIO(data), allow_pickle=False)
    return Archive(header["version"], header["content"], arrays)
