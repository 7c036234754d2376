"""EyeLink's ``.asc`` files."""

import itertools
import math
import re
from array import array
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from envs.common.cli import note
from envs.common.tables import lines
from envs.errors import UserError
from envs.plausibility import is_lost
from envs.trackers.track import Track, in_order

_SHORTEST_REPORTED = 0.02
"""An EyeLink calls any loss a blink. It holds the pupil until the lid is nearly shut, so true ones can be short."""
_OWN_LINE = re.compile(r"\*\* CONVERTED FROM|START\s+\d[\d.]*\s+(LEFT|RIGHT)|MSG\t\d+ \D", re.IGNORECASE)
_SAMPLE = re.compile(r"\d[\d.]*(\t *-?[\d.]+){3}")
_TWO_EYES = re.compile(r"\t[.ICR]{5}(\s|$)")
_FRAME = re.compile(r"MSG\s+(\S+)\s+(?:(-?\d{1,9})\s+)?(?:\S+\s+)?FRAMEID\s+(\d{1,9})(\s+UTID\s+\S+)?\s*$")
_LABEL = re.compile(r"MSG\s+\S+\s+(?:KEY_PRESSED\s+ATARI_)?(ACTION|REWARD|SCORE|EPISODE)\s+(-?\d+(?:\.\d+)?)\s*$")


def is_eyelink(path: Path) -> bool:
    return ".asc" in map(str.lower, path.suffixes) or any(map(_OWN_LINE.match, itertools.islice(lines(path), 2000)))


def _finite(word: str) -> float:
    if not math.isfinite(value := float(word.replace(",", "."))):
        raise ValueError(word)
    return value


def _position(word: str) -> float:
    return math.nan if word == "." else float(word.replace(",", "."))


def _seen(x: float, y: float) -> bool:
    """edf2asc writes a point for a lost eye or, if asked, another value: mostly 0 or 1e8."""
    return 0 < abs(x) + abs(y) < 1e6


class _Reader:
    def __init__(self, name: str) -> None:
        self.name, self.samples = name, array("d")
        self.frames: dict[int, dict[str, float]] = {}
        self.blinks: list[tuple[float, float]] = []
        self.shown: dict[str, float] = {}
        self.eyes, self.started, self.corner = 0, False, (0.0, 0.0)
        self.screen: tuple[float, float] | None = None
        self.resolution: tuple[float, float] | None = None

    def sample(self, line: str) -> None:
        words = line.split(None, 6)
        x, y = _position(words[1]), _position(words[2])
        if self.eyes == 2:
            other = _position(words[4]), _position(words[5])
            if not _seen(x, y):
                x, y = other
            elif _seen(*other):
                x, y = (x + other[0]) / 2, (y + other[1]) / 2
        self.samples.extend((_finite(words[0]) / 1000, x, y))

    def event(self, line: str, number: int) -> None:
        words = line.split() or [""]
        if words[0] == "START":
            self.eyes, self.started = max(1, ("LEFT" in words) + ("RIGHT" in words)), True
        elif not self.started and _SAMPLE.match(line):  # It was converted without events; its flags count the eyes.
            self.eyes = 2 if _TWO_EYES.search(line) else 1
            self.sample(line)
        elif words[0] == "SAMPLES":
            if words[1] != "GAZE":
                raise UserError(
                    f"{self.name} holds {words[1][:20]} samples, not screen positions. Convert it with edf2asc -sg."
                )
            self.eyes = ("LEFT" in words) + ("RIGHT" in words) or self.eyes
        elif words[0] == "END":
            self.eyes = 0
            if "RES" in words and "." not in (pair := words[words.index("RES") + 1 :][:2]):
                across, down = map(_finite, pair)
                self.resolution = (across, down) if min(across, down) > 0 else self.resolution
        elif words[0] == "EBLINK":
            start, end = (_finite(word) / 1000 for word in words[2:4])
            self.blinks += [(start, end)] if end - start >= _SHORTEST_REPORTED else []
        elif message := _FRAME.match(line):
            if (frame := int(message[3])) in self.frames:
                raise UserError(
                    f"{self.name}, line {number}, shows frame {frame} again. Split the file into one trial each."
                )
            self.frames[frame] = self.shown = {"time": (_finite(message[1]) - int(message[2] or 0)) / 1000}
        elif message := _LABEL.match(line):
            self.shown.setdefault(message[1].lower(), _finite(message[2]))
        elif words[0] == "MSG" and ("GAZE_COORDS" in words or ("DISPLAY_COORDS" in words and self.screen is None)):
            left, top, right, bottom = (_finite(word.rstrip(",")) for word in words[-4:])
            self.corner, self.screen = (left, top), (right - left + 1, bottom - top + 1)

    def track(self) -> Track:
        rows = np.frombuffer(self.samples).reshape(-1, 3)
        points = rows[:, 1:]
        points[is_lost(points)] = np.nan
        points -= self.corner
        samples = in_order(rows[:, 0].copy(), points, self.name, "Split the file into one each.")
        return Track(
            *samples, frames=self.frames, screen=self.screen, pixels_per_degree=self.resolution, blinks=self.blinks
        )


def parse_eyelink(text: Iterable[str], name: str) -> Track:
    """Samples, the display's size and resolution, and ``FRAMEID n`` messages with the labels that follow each.

    Two eyes are averaged.
    """
    reader = _Reader(name)
    for number, line in enumerate(text, 1):
        try:
            if reader.eyes and line[:1].isdigit():
                reader.sample(line)
            else:
                reader.event(line.upper(), number)
        except UserError:
            raise
        except ValueError, IndexError:
            raise UserError(
                f"{name}, line {number}, cannot be read: {line.strip()[:60]!r}. Convert the EDF file again."
            ) from None
    if reader.eyes and reader.started:
        note(f"{name} has no END line, so it may be cut.")
    return reader.track()
