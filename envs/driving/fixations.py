"""Tables of where people looked in clips: fixations, or a tracker's samples by time or by frame."""

import math
from array import array
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from envs.common.tables import Table
from envs.driving.attention import SIGMA_TIME, Fixations
from envs.errors import UnusableClip, UserError
from envs.plausibility import check_coverage, check_durations, check_positions, is_lost, never_moves
from envs.trackers.track import usual_interval
from envs.video.reader import Clip

Clock = Literal["none", "fixations", "time", "frame"]
_COLUMNS: dict[Clock, tuple[str, ...]] = {
    "fixations": ("start_ms", "duration_ms"),
    "time": ("time_ms",),
    "frame": ("frame",),
}
_ALIASES = {"frame": ["frame_number", "frame_id", "frame_index"], "subject": ["participant", "observer"]}
_LONGEST_SAMPLE, _LEAST_COVERAGE = 0.25, 0.25
IMPORTED = ".clip-gaze.csv"
"""The ending of the tables that ``envs import`` writes, one for each clip and subject."""
PIXELS = "Give x and y in the clip's own upright pixels; envs import converts a screen's."


class ImplausibleGaze(UnusableClip):
    """A clip's gaze is in the wrong unit, on the wrong clock, or somebody else's."""


@dataclass(frozen=True)
class Rows:
    """What one table says about one clip."""

    table: Path
    clock: Clock
    numbers: np.ndarray
    """``[n, 4]``: x, y, and the clock's one or two columns."""
    subject: np.ndarray

    def placed(self, clip: Clip) -> Fixations:
        """The rows in seconds of ``clip``. On a still, when each fell does not matter."""
        points, (first, second) = self.numbers[:, :2], self.numbers[:, 2:].T
        if clip.is_still:
            start, end = np.full(len(points), -np.inf), np.full(len(points), np.inf)
        elif self.clock == "none":
            raise UserError(
                f"{clip.path} moves, but {self.table} has no times. Add start_ms and duration_ms, time_ms, or frame."
            )
        elif self.clock == "frame":
            edges = clip.edges()
            index = first - first_frame(clip, first, len(edges) - 1)
            start, end = (seconds_at(index + step, edges) for step in (0, 1))
        elif self.clock == "time":
            start, end = first / 1000, first / 1000
            for own in (self.subject == subject for subject in np.unique(self.subject)):
                end[own] += min(usual_interval(np.sort(start[own])) or 1 / clip.fps, _LONGEST_SAMPLE)
        else:
            start, end = first / 1000, (first + second) / 1000
        return Fixations(points, start, end, self.subject)


def first_frame(clip: Clip, numbers: np.ndarray, count: int) -> int:
    """The number of a clip's first frame: what its file is called, else 0, or 1 if ``numbers`` end at ``count``."""
    if (named := clip.first_number) is not None and numbers.min() >= named:
        return named
    return int(numbers.min() >= 1 and numbers.max() == count)


def seconds_at(index: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The times of frame numbers, which may have fractions and may lie outside the clip."""
    inside = np.clip(index, 0, len(edges) - 1)
    return np.interp(inside, np.arange(len(edges)), edges) + (index - inside) * edges[-1] / (len(edges) - 1)


def checked(parts: tuple[Rows, ...], clip: Clip) -> Fixations:
    """The gaze on a clip from all of its tables. Gaze that cannot belong to it is refused."""
    placed = [rows.placed(clip) for rows in parts]
    every, clock = Fixations.join(placed), "Give times in milliseconds, or frames, counted from the clip's start."
    try:
        for rows, fixations in zip(parts, placed):
            name = f"The gaze on {clip.path.name} in {rows.table}"
            check_positions(name, fixations.points, clip.shape, PIXELS)
            if len(fixations.points) >= 200 and never_moves(fixations.points):
                raise UserError(f"{name} never moves. Check that the tracker was running.")
            if rows.clock == "fixations" and not clip.is_still:
                check_durations(name, fixations.end - fixations.start, clock)
        if not clip.is_still:
            times, reach = np.linspace(0, clip.duration or clip.edges()[-1], 200), 3 * SIGMA_TIME
            imported = all(rows.table.name.endswith(IMPORTED) for rows in parts)  # They passed the user's own limit.
            check_coverage(name, every.start - reach, every.end + reach, times, clock, _LEAST_COVERAGE * (not imported))
            if (
                len(np.unique(every.start)) > 2 * len(np.unique(every.subject))
                and np.ptp(every.start) < times[-1] / 500
            ):
                raise UserError(f"{name} all starts within {1000 * np.ptp(every.start):.1f} ms. {clock}")
            if np.mean((every.end < -reach) | (every.start > times[-1] + reach)) > 0.5:
                raise UserError(f"{name} lies mostly outside the clip's {times[-1]:.1f} s. {clock}")
    except UserError as error:
        raise ImplausibleGaze(str(error)) from error
    return every


def _clock(table: Table, path: Path) -> Clock:
    for clock, columns in _COLUMNS.items():
        if all(present := [table.position(column) is not None for column in columns]):
            return clock
        if any(present):
            raise UserError(f"{path} has only one of the columns start_ms and duration_ms. Add the other.")
    return "none"


def read_fixations(path: Path) -> dict[str, Rows]:
    """A table by clip. It has clip, x and y; for video one of the sets of ``_COLUMNS``; and perhaps subject."""
    table = Table(path, ["clip", "x", "y"], aliases=_ALIASES)
    clock = _clock(table, path)
    columns = ("x", "y", *_COLUMNS.get(clock, ()))
    padding = [0] * (4 - len(columns))
    numbers: dict[str, array[float]] = defaultdict(lambda: array("d"))
    subjects: dict[str, int] = {}
    for row in table:
        values = [table.number(row, column) for column in columns]
        if clock == "fixations" and values[3] < 0:
            raise table.error("has a negative duration_ms. Correct it.")
        if not any(map(math.isnan, values)):
            if not (clip := table.text(row, "clip")):
                raise table.error("has no clip. Name the file that each fixation belongs to.")
            subject = subjects.setdefault(table.text(row, "subject").casefold(), len(subjects))
            numbers[clip].extend([*values, *padding, subject])
    names, found = np.array(list(subjects)), {}
    for clip, flat in numbers.items():
        rows = np.frombuffer(flat).reshape(-1, 5)
        if len(rows := rows[~is_lost(rows[:, :2])]):
            found[clip] = Rows(path, clock, rows[:, :4], names[rows[:, 4].astype(int)])
    if not found:
        raise UserError(f"{path} has no fixations below its header. Export it again.")
    return found
