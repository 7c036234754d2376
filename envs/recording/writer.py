"""Writing a trial in Atari-HEAD's layout, so that whatever has been synced survives a crash."""

import bz2
import contextlib
import itertools
import os
import shutil
import tarfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np

from envs.common.files import atomic, check_writable, write_json
from envs.trials.labels import Values, columns, format_row
from envs.trials.trial import Facts

SUFFIXES = (".tar", ".tar.bz2", ".json", ".txt")
_PACKED_UP_TO = 8_000
"""The mean bytes of a PNG. bzip2 shrinks small, plain ones well; on larger ones it only takes minutes."""


def free_numbers(folder: Path) -> Iterator[int]:
    """The numbers that no trial in ``folder`` starts with."""
    taken = {path.name.partition("_")[0] for path in folder.iterdir()}
    return (number for number in itertools.count(1) if str(number) not in taken)


class TrialWriter:
    """Appends to ``NAME.txt`` and ``NAME.tar``. Closing it packs an ALE game's frames with bzip2.

    ``NAME.json`` holds ``facts``, which may be changed until then, and ``extra``. It says whether the trial was
    finished: after an error, what was written stays.
    """

    def __init__(
        self, folder: Path, facts: Facts, extra: dict[str, Any] | None = None, *, name: str | None = None
    ) -> None:
        check_writable(folder)
        self.facts, self.frames, self._extra, self._began = facts, 0, extra or {}, int(time.time())
        self.torn = False
        """Whether a write was cut short, as by Ctrl-C. The trial is then left as a crash would leave it."""
        self._prefix = f"GG_{self._began}"
        for number in free_numbers(folder):
            self.path = folder / f"{name or f'{number}_{self._prefix}_' + time.strftime('%b-%d-%H-%M-%S')}.txt"
            with contextlib.nullcontext() if name else contextlib.suppress(FileExistsError):
                self._labels = self.path.open("xb", buffering=0)
                break
        self._describe(complete=False)
        self._archive = self.path.with_suffix(".tar").open("xb")
        self._rows, self._folder = [",".join(columns(facts.actions)) + "\n"], self.path.stem

    def _describe(self, complete: bool) -> None:
        write_json(self.path.with_suffix(".json"), {**replace(self.facts, complete=complete).config(), **self._extra})

    def add(self, png: bytes, values: Values, gaze: np.ndarray) -> None:
        frame_id = f"{self._prefix}_{self.frames + 1}"
        row = format_row(frame_id, values, gaze)
        member = tarfile.TarInfo(f"{self._folder}/{frame_id}.png")
        member.size, member.mtime = len(png), self._began
        self.torn = True
        # TarFile would keep every member's header in memory.
        self._archive.write(member.tobuf(tarfile.USTAR_FORMAT) + png + bytes(-len(png) % tarfile.BLOCKSIZE))
        self._rows.append(row)
        self.frames, self.torn = self.frames + 1, False

    def sync(self, *, to_disk: bool = True) -> None:
        """Frames are written before their rows, so no row is ever without its image.

        Without ``to_disk`` it is quick, and what it writes outlasts the program but not a loss of power.
        """
        self._archive.flush()
        if to_disk:
            os.fsync(self._archive.fileno())
        was_torn, self.torn = self.torn, True
        text, self._rows = "".join(self._rows).encode(), []
        while text:
            text = text[self._labels.write(text) :]
        self.torn = was_torn
        if to_disk:
            os.fsync(self._labels.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close(complete=error is None)

    def close(self, *, complete: bool = True) -> None:
        """A trial with no frames leaves no files."""
        try:
            with self._labels, self._archive:
                self._archive.write(bytes(2 * tarfile.BLOCKSIZE))
                self.sync()
        finally:
            if not self.frames:
                for suffix in SUFFIXES:
                    self.path.with_suffix(suffix).unlink(missing_ok=True)
        if self.frames and complete and not self.torn:
            self._describe(complete=True)
            self._pack()

    def _pack(self) -> None:
        unpacked, packed = self.path.with_suffix(".tar"), self.path.with_suffix(".tar.bz2")
        if self.facts.environment or unpacked.stat().st_size > self.frames * _PACKED_UP_TO + 2 * tarfile.BLOCKSIZE:
            return
        with atomic(packed) as scratch, unpacked.open("rb") as source, bz2.open(scratch, "wb") as target:
            shutil.copyfileobj(source, target)
        unpacked.unlink()
