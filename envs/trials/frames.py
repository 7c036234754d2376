"""A trial's PNG frames, from an archive or a folder. Nothing is ever unpacked to disk."""

import struct
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from envs.errors import UserError
from envs.trials.labels import MAX_FRAMES, split_frame_id
from envs.trials.sources import Source, reading, zip_entries

ARCHIVE_SUFFIXES = (".tar.bz2", ".tar.gz", ".tgz", ".tar.xz", ".tar", ".zip")
MAX_SIDE = 4096
MAX_MEMBER_BYTES = 64 << 20
MAX_HELD_BYTES = 4 << 30
_PNG = b"\x89PNG\r\n\x1a\n"
_END = b"IEND\xaeB`\x82"
_Read = Callable[[], bytes]


class _BoundedMember(tarfile.TarInfo):
    """Refuses a huge member from its header, before tarfile reads or skips it."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """tarfile's hook for subclasses. It sees every header, those of long names too."""
        if not 0 <= self.size <= MAX_MEMBER_BYTES:
            raise tarfile.TarError(f"a member claims {self.size:,} bytes; the limit is {MAX_MEMBER_BYTES:,}")
        return super()._proc_member(archive)  # type: ignore[misc]


def _read_span(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def _members(source: Source) -> Iterator[tuple[str, int, _Read, bool]]:
    """Each file's name, its size, a function that reads it, and whether that function still works later."""
    if source.is_file() and source.location.suffix.lower() == ".zip":
        with source.open() as file, zipfile.ZipFile(file) as folder:
            for entry in folder.infolist():
                yield entry.filename, entry.file_size, partial(folder.read, entry), False
    elif source.is_file():
        with source.open() as file, tarfile.open(fileobj=file, tarinfo=_BoundedMember) as archive:
            for info in archive:
                size = max(info.size, tarfile.BLOCKSIZE)
                if not info.isfile():
                    yield "", size, bytes, False
                elif archive.fileobj is file and source.member is None:  # Not compressed.
                    yield info.name, size, partial(_read_span, source.path, info.offset_data, info.size), True
                else:
                    yield info.name, size, archive.extractfile(info).read, False  # type: ignore[union-attr]
    elif source.member is None:
        for child in source.children():
            yield child.path.name, child.size(), child.path.read_bytes, True
    else:
        entries = zip_entries(source.path)
        with zipfile.ZipFile(source.path) as folder:
            for name in (child.member or "" for child in source.children()):
                yield name, entries[name].file_size, partial(folder.read, name), False


def frame_id(file: str) -> tuple[str, int] | None:
    """The prefix and the number, if this is the name of a frame's image."""
    return split_frame_id(file[:-4]) if file[-4:].lower() == ".png" and file[0] != "." else None


class Frames:
    """Frames by number, decoded on demand. Those of a compressed archive are held in memory, as PNGs."""

    def __init__(self, source: Source, *, may_be_cut: bool = False) -> None:
        self.source, self.prefix = source, ""
        self._stored: dict[int, bytes | _Read] = {}
        # After a crash the archive ends anywhere; what matters is that every labelled frame is in it.
        with suppress(UserError) if may_be_cut else nullcontext(), reading(source):
            self._list()
        if not self._stored:
            raise UserError(f"{source} holds no numbered PNG frames. Save each frame as one, such as 1.png.")
        self.numbers = self._stored.keys()
        self.shape = self._shape(first := min(self.numbers), self.png(first))

    def _list(self) -> None:
        held = 0
        for count, (name, size, read, lasts) in enumerate(_members(self.source)):
            held += 0 if lasts else size
            if held > MAX_HELD_BYTES or size > MAX_MEMBER_BYTES or count > 2 * MAX_FRAMES:
                raise UserError(
                    f"{self.source} is over the limits of {MAX_HELD_BYTES:,} compressed bytes, {MAX_MEMBER_BYTES:,} "
                    f"bytes a file and {MAX_FRAMES:,} frames. Unpack it, or split it into several trials."
                )
            if parts := frame_id(name.rpartition("/")[2]):
                self.prefix, number = parts
                if number in self._stored:
                    raise UserError(f"{self.source} has two images for frame {number}. Keep one trial in it.")
                self._stored[number] = read if lasts else read()

    def png(self, number: int) -> bytes:
        stored = self._stored[number]
        return stored if isinstance(stored, bytes) else stored()

    def _shape(self, number: int, data: bytes) -> tuple[int, int, int]:
        if len(data) < 24 or not data.startswith(_PNG) or _END not in data[-64:]:
            raise self._damaged(number)
        width, height = struct.unpack(">II", data[16:24])
        if max(width, height) > MAX_SIDE:
            raise UserError(
                f"Frame {number} in {self.source} claims {width}×{height} pixels; the limit is {MAX_SIDE:,} a side. "
                "Save smaller frames."
            )
        return height, width, 3

    def _damaged(self, number: int) -> UserError:
        return UserError(f"Frame {number} in {self.source} is not a whole PNG image. Fetch or copy it again.")

    def decode(self, number: int) -> np.ndarray:
        if (shape := self._shape(number, data := self.png(number))) != self.shape:
            raise UserError(
                f"Frame {number} in {self.source} is {shape[1]}×{shape[0]}, but the first is "
                f"{self.shape[1]}×{self.shape[0]}. Save all frames at one size."
            )
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
        if image is None:
            raise self._damaged(number)
        return image

    def spread(self, count: int) -> list[np.ndarray]:
        """About ``count`` frames from the first to the last."""
        numbers = sorted(self.numbers)
        return [self.decode(number) for number in numbers[:: max(1, len(numbers) // count)]]


def encode(frame: np.ndarray) -> bytes:
    """An RGB frame as a PNG."""
    return cv2.imencode(".png", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))[1].tobytes()
