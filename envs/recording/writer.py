"""Writing a trial in Atari-HEAD's layout, so that whatever has been synced survives a crash."""

import bz2
import contextlib
import io
import itertools
import os
import shutil
import tarfile
import time
from dataclasses import asdict, replace
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np

from envs.common.files import atomic, check_writable, write_json
from envs.trials.labels import HEADER, format_row
from envs.trials.trial import FORMAT, Facts


class TrialWriter:
    """Appends to ``NAME.txt`` and ``NAME.tar``. Leaving the block without an error packs the frames with bzip2.

    ``NAME.json`` holds the ``facts`` and ``extra``, and says whether the trial was finished. After an error, what
    was written stays if ``keep_partial``; an import can be repeated, but a person's play cannot.
    """

    def __init__(
        self, folder: Path, facts: Facts, extra: dict[str, Any] | None = None, *, keep_partial: bool = True
    ) -> None:
        check_writable(folder)
        self._keep_partial = keep_partial
        self._facts, self._extra, self._prefix, self.frames = facts, extra or {}, f"GG_{int(time.time())}", 0
        taken = {path.name.partition("_")[0] for path in folder.iterdir()}
        for number in (n for n in itertools.count(1) if str(n) not in taken):
            self.path = folder / f"{number}_{self._prefix}_{time.strftime('%b-%d-%H-%M-%S')}.txt"
            with contextlib.suppress(FileExistsError):
                self._labels = self.path.open("xb", buffering=0)
                break
        self._describe(complete=False)
        self._file = self.path.with_suffix(".tar").open("xb")
        self._archive = tarfile.open(fileobj=self._file, mode="w")  # noqa: SIM115
        self._rows = [HEADER]

    def _describe(self, complete: bool) -> None:
        facts = asdict(replace(self._facts, complete=complete))
        write_json(self.path.with_suffix(".json"), {"format": FORMAT, **facts, **self._extra})

    def add(self, png: bytes, values: tuple[float, float, float, float, float], gaze: np.ndarray) -> None:
        """One frame. ``values`` are its episode, score, duration in ms, reward and action; NaN is written as null."""
        self.frames += 1
        member = tarfile.TarInfo(f"{self.path.stem}/{self._prefix}_{self.frames}.png")
        member.size, member.mtime = len(png), int(time.time())
        self._archive.addfile(member, io.BytesIO(png))
        self._rows.append(format_row(f"{self._prefix}_{self.frames}", values, gaze))

    def sync(self) -> None:
        """Frames reach the disk before their rows do, so no row is ever without its image."""
        self._file.flush()
        os.fsync(self._file.fileno())
        text, self._rows = "".join(self._rows).encode(), []
        while text:
            text = text[self._labels.write(text) :]
        os.fsync(self._labels.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        whole = False
        try:
            with self._labels, self._file:
                self._archive.close()
                self.sync()
            if self.frames and error is None:
                self._pack()
                whole = True
        finally:
            if not whole and not (self.frames and self._keep_partial):
                for suffix in (".txt", ".json", ".tar", ".tar.bz2"):
                    self.path.with_suffix(suffix).unlink(missing_ok=True)

    def _pack(self) -> None:
        unpacked, packed = self.path.with_suffix(".tar"), self.path.with_suffix(".tar.bz2")
        with atomic(packed) as scratch, unpacked.open("rb") as source, bz2.open(scratch, "wb") as target:
            shutil.copyfileobj(source, target)
        self._describe(complete=True)
        unpacked.unlink()
