"""Reading eye trackers' files: EyeLink's ``.asc``, and tables with named columns."""

import io
import math
import re
from array import array
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from envs.common.cli import note
from envs.common.tables import Table, read_text
from envs.errors import UserError

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_FRAME_MESSAGE = re.compile(r"MSG\s+(\S+)\s+(?:(-?\d{1,9})\s+)?(?:\S+\s+)?FRAMEID\s+(\d{1,9})\s*$", re.IGNORECASE)
_VALID = {
    "valid": True,
    "true": True,
    "yes": True,
    "1": True,
    "invalid": False,
    "false": False,
    "no": False,
    "0": False,
}


@dataclass(frozen=True)
class Track:
    """A tracker's samples in its own coordinates, and whatever else its file says. Times are in seconds."""

    times: np.ndarray
    points: np.ndarray
    """``[n, 2]``, NaN where the eye was lost."""
    frame_times: dict[int, float] = field(default_factory=dict)
    screen: tuple[float, float] | None = None
    pixels_per_degree: tuple[float, float] | None = None


def _ordered(samples: array, name: str) -> tuple[np.ndarray, np.ndarray]:  # type: ignore[type-arg]
    rows = np.array(samples).reshape(-1, 3)
    rows = rows[np.isfinite(rows[:, 0])]
    if not np.isfinite(rows).all(axis=1).any():
        raise UserError(f"{name} has no valid gaze samples. Export it again, with samples and not only events.")
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    return rows[:, 0], rows[:, 1:]


def _finite(word: str) -> float:
    if not math.isfinite(value := float(word.replace(",", "."))):
        raise ValueError(word)
    return value


def parse_eyelink(text: str, name: str) -> Track:
    """Samples, ``FRAMEID n`` messages, the display's size and its resolution. Two eyes are averaged."""
    samples, frames, eyes, recording = array("d"), dict[int, float](), 1, False
    corner, screen, resolution = (0.0, 0.0), None, None
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        words = line.upper().split()
        try:
            if not words:
                continue
            if recording and line[0].isdigit():
                pairs = [(words[1 + 3 * eye], words[2 + 3 * eye]) for eye in range(eyes)]
                seen = [(_finite(x), _finite(y)) for x, y in pairs if "." not in (x, y)] or [(math.nan, math.nan)]
                x, y = (sum(axis) / len(seen) - edge for axis, edge in zip(zip(*seen), corner))
                samples.extend((_finite(words[0]) / 1000, x, y))
            elif words[0] == "START":
                recording, eyes = True, max(1, ("LEFT" in words) + ("RIGHT" in words))
            elif words[0] == "SAMPLES" and words[1] != "GAZE":
                raise UserError(
                    f"{name} holds {words[1][:20]} samples, not screen positions. Convert it with edf2asc -sg."
                )
            elif words[0] == "END":
                recording = False
                if "RES" in words and "." not in (pair := words[words.index("RES") + 1 :][:2]):
                    resolution = (
                        (_finite(pair[0]), _finite(pair[1])) if _finite(pair[0]) > 0 < _finite(pair[1]) else resolution
                    )
            elif message := _FRAME_MESSAGE.match(line):
                if int(message[3]) in frames:
                    raise UserError(
                        f"{name}, line {number}, shows frame {message[3]} again. Split the file into one trial each."
                    )
                frames[int(message[3])] = (_finite(message[1]) - int(message[2] or 0)) / 1000
            elif words[0] == "MSG" and ("GAZE_COORDS" in words or ("DISPLAY_COORDS" in words and screen is None)):
                left, top, right, bottom = map(_finite, words[-4:])
                corner, screen = (left, top), (right - left + 1, bottom - top + 1)
        except UserError:
            raise
        except (ValueError, IndexError):
            raise UserError(
                f"{name}, line {number}, cannot be read: {line.strip()[:60]!r}. Convert the EDF file again."
            ) from None
    if recording:
        note(f"{name} has no END line, so it may be cut.")
    return Track(*_ordered(samples, name), frames, screen, resolution)


def read_eyelink(path: Path) -> Track:
    return parse_eyelink(read_text(path), str(path))


def read_table(path: Path, time: str, x: str, y: str, valid: str | None, unit: str) -> Track:
    """Samples from the named columns of a CSV or TSV export."""
    table = Table(read_text(path), str(path), [time, x, y, *([valid] if valid else [])])
    samples = array("d")
    for row in table:
        flag = table.text(row, valid).casefold().removesuffix(".0") if valid else "1"
        if flag and flag not in _VALID:
            raise table.error(
                f"has {flag[:20]!r} for {valid}. Use a column of 1 and 0, true and false, or Valid and Invalid."
            )
        point = (table.number(row, x), table.number(row, y)) if _VALID.get(flag) else (math.nan, math.nan)
        samples.extend((table.number(row, time) * SECONDS[unit], *point))
    return Track(*_ordered(samples, str(path)))
