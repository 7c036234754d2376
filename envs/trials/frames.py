"""A trial's PNG frames, from an archive or a folder. Nothing is ever unpacked to disk."""

import struct
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial

import cv2
import numpy as np

from envs.errors import UserError
from envs.trials.labels import MAX_FRAMES, split_frame_id
from envs.trials.sources import Source, reading, zip_entries

ARCHIVE_SUFFIXES = (".tar.bz2", ".tar.gz", ".tgz", ".tar.xz", ".tar")
MAX_SIDE = 1024
MAX_MEMBER_BYTES = 64 << 20
MAX_TOTAL_BYTES = 4 << 30
_PNG = b"\x89PNG\r\n\x1a\n"
_END = b"IEND\xaeB`\x82"


class _BoundedMember(tarfile.TarInfo):
    """Refuses a huge member from its header, before tarfile reads or skips it."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> "_BoundedMember":
        info = super().frombuf(buf, encoding, errors)
        if not 0 <= info.size <= MAX_MEMBER_BYTES:
            raise tarfile.TarError(f"a member claims {info.size:,} bytes; the limit is {MAX_MEMBER_BYTES:,}")
        return info


def _members(source: Source) -> Iterator[tuple[str, int, Callable[[], bytes]]]:
    """Each file's name, its size, and a function that reads it."""
    if source.is_file():
        with source.open() as file, tarfile.open(fileobj=file, tarinfo=_BoundedMember) as archive:
            for info in archive:
                entry = archive.extractfile(info) if info.isfile() else None
                yield info.name, max(info.size, tarfile.BLOCKSIZE), entry.read if entry else bytes
    elif source.member is None:
        for child in source.children():
            yield child.path.name, child.size(), child.path.read_bytes
    else:
        entries = zip_entries(source.path)
        with zipfile.ZipFile(source.path) as folder:
            for name in (child.member or "" for child in source.children()):
                yield name, entries[name].file_size, partial(folder.read, name)


class Frames:
    """Encoded frames by number, held in memory (about 2 kB each) and decoded on demand."""

    def __init__(self, source: Source, *, may_be_cut: bool = False) -> None:
        self.source = source
        self.encoded: dict[int, bytes] = {}
        self.prefix = ""
        total = 0
        # After a crash the archive ends anywhere; what matters is that every labelled frame is in it.
        with suppress(UserError) if may_be_cut else nullcontext(), reading(source):
            for count, (name, size, read) in enumerate(_members(source)):
                total += size
                if total > MAX_TOTAL_BYTES or size > MAX_MEMBER_BYTES or count > 2 * MAX_FRAMES:
                    raise UserError(
                        f"{source} is over the limits of {MAX_TOTAL_BYTES:,} bytes, {MAX_MEMBER_BYTES:,} bytes a file "
                        f"and {MAX_FRAMES:,} frames. Split it into several trials."
                    )
                file = name.rpartition("/")[2]
                if file[-4:].lower() == ".png" and file[0] != "." and (parts := split_frame_id(file[:-4])):
                    self.prefix, number = parts
                    if number in self.encoded:
                        raise UserError(f"{source} has two images for frame {number}. Keep one trial in it.")
                    self.encoded[number] = read()
        if not self.encoded:
            raise UserError(f"{source} holds no numbered PNG frames. Fetch or copy it again.")
        self.shape = self._shape(min(self.encoded))

    def _shape(self, number: int) -> tuple[int, int, int]:
        data = self.encoded[number]
        if len(data) < 24 or not data.startswith(_PNG) or _END not in data[-64:]:
            raise self._damaged(number)
        width, height = struct.unpack(">II", data[16:24])
        if max(width, height) > MAX_SIDE:
            raise UserError(
                f"Frame {number} in {self.source} claims {width}×{height} pixels; the limit is {MAX_SIDE} a side. "
                "Save the emulator's own frames."
            )
        return height, width, 3

    def _damaged(self, number: int) -> UserError:
        return UserError(f"Frame {number} in {self.source} is not a whole PNG image. Fetch or copy it again.")

    def decode(self, number: int) -> np.ndarray:
        if (shape := self._shape(number)) != self.shape:
            raise UserError(
                f"Frame {number} in {self.source} is {shape[1]}×{shape[0]}, but the first is "
                f"{self.shape[1]}×{self.shape[0]}. Save all frames at one size."
            )
        image = cv2.imdecode(np.frombuffer(self.encoded[number], np.uint8), cv2.IMREAD_COLOR_RGB)
        if image is None:
            raise self._damaged(number)
        return image


def encode(frame: np.ndarray) -> bytes:
    """An RGB frame as a PNG."""
    return cv2.imencode(".png", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_PNG_COMPRESSION, 6])[1].tobytes()
