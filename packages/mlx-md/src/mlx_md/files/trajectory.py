"""XTC, DCD and TRR trajectories.

Chemfiles encodes each frame, and we append the bytes: its own files cannot be flushed or cut back.
It writes no forces, so a TRR frame, which is a header and plain arrays, is packed here.
"""

import errno
import shutil
import struct
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..model.arrays import Floats, atom_vectors
from ..model.box import NO_BOX
from ..model.topology import atom_indices
from ..model.units import in_units
from .boxes import box_to_write
from .reading import FileError, PathLike
from .writing import GrowingFile, Mark

_STEP_LIMIT = 2**31  # all formats hold steps as signed 32-bit integers
_XTC_REACH = 1e6  # nm; XTC holds differences between positions as 32-bit counts of 0.001 nm
_XTC_HEADER = 56  # bytes of a frame before its positions
_XTC_PACKED = 92  # offset of packed positions, which follow their length in bytes
AKMA = 0.04888821  # ps in DCD's unit of time
_DCD_HEADER = 116  # bytes, with no title
_DCD_COUNTS = 8  # offset of the frame count, first step, steps between frames and last step
_DCD_TIMESTEP = 44
_DCD_HAS_CELL = slice(48, 52)
_TRR_START = struct.pack(">3i12s", 1993, 13, 12, b"GMX_trn_file")


def header_size(path: PathLike) -> int:
    """How many bytes at the start of this trajectory are rewritten as it grows."""
    return _DCD_HEADER if Path(path).suffix.upper() == ".DCD" else 0


def _trr_frame(
    step: int, time: float, box: Floats | None, positions: Floats, *more: Floats | None
) -> bytes:
    """In single precision. `more` are the velocities and the forces."""
    blocks = [b"" if a is None else a.astype(">f4").tobytes() for a in (box, positions, *more)]
    cell, *vectors = map(len, blocks)
    # The sizes that are zero are those of blocks that GROMACS no longer writes.
    sizes = 0, 0, cell, 0, 0, 0, 0, *vectors
    header = struct.pack(">13i2f", *sizes, len(positions), step, 0, time, 0.0)
    return b"".join([_TRR_START, header, *blocks])


class TrajectoryWriter(GrowingFile):
    """Writes XTC, DCD or TRR, by the suffix of `path`. Each frame reaches the file at once.

    A `with` block closes the file.

    Args:
        path: A new file, unless `resume` is given. Its name ends in .xtc, .dcd or .trr.
        atoms: How many the whole system has.
        interval: The steps between frames, from which readers of DCD work out times.
        selection: (kept,): the increasing indices of the atoms to write. By default all.
        resume: A mark of the file at `path`, which is cut back to it and continued.
    """

    def __init__(
        self,
        path: PathLike,
        atoms: int,
        *,
        interval: int,
        selection: ArrayLike | None = None,
        resume: Mark | None = None,
    ) -> None:
        import chemfiles

        self._format = Path(path).suffix[1:].upper()
        if self._format not in ("XTC", "DCD", "TRR"):
            raise FileError(path, "the name of a trajectory must end in .xtc, .dcd or .trr")
        if atoms < 1 or not 1 <= interval < _STEP_LIMIT:
            raise FileError(path, "a trajectory needs atoms, and 1 to 2^31 steps between frames")
        self._atoms, self._interval = atoms, interval
        self._kept = np.arange(atoms) if selection is None else atom_indices(selection, atoms)
        self._frame = chemfiles.Frame()
        self._frame.resize(len(self._kept))
        self._has_cell = True  # in a DCD file, all frames have one or none has
        super().__init__(path, resume, header_size(path))
        if self._format == "DCD" and self._size:
            self._stream.seek(_DCD_COUNTS)
            _frames, first, between = struct.unpack("<3i", self._stream.read(12))
            self._stream.seek(0)
            self._has_cell = any(self._stream.read(_DCD_HEADER)[_DCD_HAS_CELL])
            self._write_dcd_counts(first, between)

    def write(
        self,
        step: int,
        time: float,
        positions: ArrayLike,
        box: ArrayLike | None,
        velocities: ArrayLike | None = None,
        forces: ArrayLike | None = None,
    ) -> None:
        """Add a frame.

        Args:
            step: The count of steps.
            time: In ps.
            positions: (atoms, 3), in nm, of all atoms whatever the selection.
            box: Three lengths in nm, those and three angles in degrees, or (3, 3) row vectors with
                a along +x and b in the xy plane. A tilt beyond half a box is taken out of it,
                which leaves the same lattice. None is no box.
            velocities: (atoms, 3), in nm/ps. Only TRR holds them.
            forces: (atoms, 3), in kJ/mol/nm. Only TRR holds them.
        """
        step, time = int(step), float(in_units(time, "ps"))
        kept = atom_vectors(positions, "positions", self._atoms)[self._kept]
        more = [
            None if values is None else atom_vectors(values, name, self._atoms)[self._kept]
            for name, values in (("velocities", velocities), ("forces", forces))
        ]
        if self._format == "TRR":
            cell = None if box is None else box_to_write(box)
            self._append(_trr_frame(step % _STEP_LIMIT, time, cell, kept, *more))
            return
        if velocities is not None or forces is not None:
            raise FileError(self.path, "only a TRR file holds velocities and forces")
        if self._format == "XTC" and abs(kept).max() >= _XTC_REACH:
            raise FileError(self.path, f"XTC cannot hold positions beyond {_XTC_REACH:g} nm")
        if self._format == "DCD" and self._size and self._has_cell == (box is None):
            raise FileError(self.path, "either all frames of a DCD file have a box, or none has")
        self._has_cell = box is not None
        cell = NO_BOX if box is None else box_to_write(box)
        data = self._encode(step % _STEP_LIMIT, time, kept, cell)
        if self._format == "XTC":
            self._append(data)
            return
        self._append(data[_DCD_HEADER:] if self._size else data)
        # Once steps no longer fit, the header counts in frames, which keeps the times right.
        unit = 1 if step < _STEP_LIMIT else self._interval
        first = max(step - (self._dcd_frames() - 1) * self._interval, 0)
        self._write_dcd_counts(first // unit % _STEP_LIMIT, self._interval // unit)
        self._stream.seek(_DCD_TIMESTEP)
        self._stream.write(struct.pack("<f", time / max(step, 1) * unit / AKMA))

    def _encode(self, step: int, time: float, positions: Floats, box: Floats) -> bytes:
        """A whole file with this one frame."""
        import chemfiles

        # Chemfiles works in angstroms, with the box vectors as columns.
        self._frame.positions[:] = 10 * positions
        self._frame.cell = chemfiles.UnitCell(10 * box.T)
        self._frame.step = step
        self._frame["time"] = time
        with tempfile.TemporaryDirectory() as folder:
            # Chemfiles writes through a memory map, so a full disk would kill the process.
            if shutil.disk_usage(folder).free < 2 * self._dcd_frame_size + 2**20:
                raise OSError(errno.ENOSPC, "no room to encode a frame", tempfile.gettempdir())
            scratch = Path(folder, "frame")
            try:
                with chemfiles.Trajectory(str(scratch), "w", self._format) as trajectory:
                    trajectory.write(self._frame)
            except chemfiles.ChemfilesError as error:  # which is no Exception
                raise OSError(errno.EIO, f"cannot encode a frame: {error}", folder) from None
            data = scratch.read_bytes()
        if len(data) != self._full_length(data):  # Chemfiles does not report a failure to close
            raise OSError(errno.EIO, "cannot encode a frame", tempfile.gettempdir())
        return data

    def _full_length(self, data: bytes) -> int:
        if self._format == "DCD":
            return _DCD_HEADER + self._dcd_frame_size
        if len(self._kept) <= 9:  # stored as plain floats
            return _XTC_HEADER + 12 * len(self._kept)
        packed = int.from_bytes(data[_XTC_PACKED - 4 : _XTC_PACKED], "big")
        return _XTC_PACKED + (packed + 3) // 4 * 4

    @property
    def _dcd_frame_size(self) -> int:
        """Fortran records, each between two lengths: the cell, then x, y and z."""
        return (48 + 8) * self._has_cell + 3 * (4 * len(self._kept) + 8)

    def _dcd_frames(self) -> int:
        return (self._size - _DCD_HEADER) // self._dcd_frame_size

    def _write_dcd_counts(self, first: int, interval: int) -> None:
        frames = self._dcd_frames()
        last = (first + (frames - 1) * interval) % _STEP_LIMIT
        self._stream.seek(_DCD_COUNTS)
        self._stream.write(struct.pack("<4i", frames, first, interval, last))
