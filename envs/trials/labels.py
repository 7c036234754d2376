"""Atari-HEAD label files: one row per frame, with the action, the reward and the gaze samples."""

import math
import re
from dataclasses import dataclass, field

import numpy as np

from envs.atari.games import ACTIONS
from envs.common.tables import Table
from envs.errors import UserError

COLUMNS = ("frame_id", "episode_id", "score", "duration(ms)", "unclipped_reward", "action", "gaze_positions")
HEADER = ",".join(COLUMNS) + "\n"
MAX_FRAMES = 1_000_000
_FRAME_ID = re.compile(r"(.*?)_?(\d{1,9})", re.ASCII)


@dataclass(frozen=True)
class Labels:
    """Everything in a label file. Per-frame arrays are float64 with NaN for ``null``."""

    prefix: str
    """What precedes the frame number in frame ids and image names."""
    first: int
    """The number of the first frame."""
    episode_id: np.ndarray
    score: np.ndarray
    duration_ms: np.ndarray
    reward: np.ndarray
    action: np.ndarray
    samples: np.ndarray = field(repr=False)
    """``[samples, 2]``: x and y in frame pixels, off-screen ones included."""
    offsets: np.ndarray = field(repr=False)
    """``[frames + 1]``: frame i owns ``samples[offsets[i]:offsets[i + 1]]``."""

    def __post_init__(self) -> None:
        lengths = {len(self.episode_id), len(self.score), len(self.duration_ms), len(self.reward), len(self.action)}
        if lengths != {len(self.offsets) - 1} or self.samples.shape != (self.offsets[-1], 2):
            raise ValueError(f"Expected {len(self.offsets) - 1} values in every column, got {sorted(lengths)}.")

    def __len__(self) -> int:
        return len(self.action)

    def gaze(self, frame: int) -> np.ndarray:
        return self.samples[self.offsets[frame] : self.offsets[frame + 1]]

    def episode_starts(self) -> np.ndarray:
        """The first frame of each game: where the episode id changes or, without ids, where the score is wiped."""
        if (known := np.flatnonzero(~np.isnan(self.episode_id))).size:
            restarts = np.diff(self.episode_id[known]) != 0
        else:
            known = np.flatnonzero(~np.isnan(self.score))
            penalty = self.reward[known] < 0
            restarts = (self.score[known][1:] == 0) & (self.score[known][:-1] > 0) & ~penalty[1:] & ~penalty[:-1]
        return np.concatenate([[0], known[1:][restarts]]).astype(np.int64)

    def held_actions(self) -> np.ndarray:
        """Integer actions, with a null one replaced by the one before it."""
        known = np.where(np.isnan(self.action), 0, np.arange(len(self)))
        return np.nan_to_num(self.action[np.maximum.accumulate(known)]).astype(np.int64)


def split_frame_id(frame_id: str) -> tuple[str, int] | None:
    """The prefix and the number in a frame id.

    >>> split_frame_id("RZ_2461867_12")
    ('RZ_2461867', 12)
    """
    match = _FRAME_ID.fullmatch(frame_id) if len(frame_id) < 256 else None
    return (match[1], int(match[2])) if match else None


def parse_labels(text: str, name: str) -> Labels:
    """Read the text of the label file called ``name``."""
    table = Table(text, name, COLUMNS)
    gaze_at = table.position("gaze_positions") or 0
    if any((table.position(column) or 0) > gaze_at for column in COLUMNS):
        raise UserError(f"{name} has columns after gaze_positions. Move gaze_positions to the end.")
    rows: dict[int, tuple[list[float], np.ndarray]] = {}
    prefix, number = "", 0
    for row in table:
        frame_id = table.text(row, "frame_id")
        if frame_id.casefold() == "null":
            number += 1
        elif (parts := split_frame_id(frame_id)) and parts[0].casefold() == (prefix or parts[0]).casefold():
            prefix, number = parts
        else:
            raise table.error(f"has the frame id {frame_id[:40]!r}, not one like {prefix or 'RZ_1'}_7. Correct it.")
        if len(row) < gaze_at and not all(cell.strip().casefold() == "null" for cell in row[1:] or [frame_id]):
            raise table.error("ends before its action. The file may be cut: fetch or export it again.")
        values = [table.number(row, column) for column in COLUMNS[1:6]]
        if not math.isnan(values[4]) and values[4] not in range(len(ACTIONS)):
            raise table.error(f"has the action {values[4]:g}. Use ALE's ids, 0 to 17.")
        if number in rows:
            raise table.error(f"repeats frame {number}. Keep one row for each frame.")
        if len(rows) == MAX_FRAMES:
            raise UserError(f"{name} has more than {MAX_FRAMES:,} frames. Split it into several trials.")
        rows[number] = values, _parse_gaze(table, row[gaze_at:])
    if not rows:
        raise UserError(f"{name} has a header but no frames. Fetch or export it again.")
    numbers = sorted(rows)
    if gap := next((a + 1 for a, b in zip(numbers, numbers[1:]) if b != a + 1), None):
        raise UserError(f"{name} has no row for frame {gap}. Add one; its fields may be null.")
    gaze = [rows[number][1] for number in numbers]
    episode_id, score, duration, reward, action = np.array([rows[number][0] for number in numbers]).T
    offsets = np.cumsum([0, *map(len, gaze)])
    return Labels(prefix, numbers[0], episode_id, score, duration, reward, action, np.concatenate(gaze), offsets)


def _parse_gaze(table: Table, cells: list[str]) -> np.ndarray:
    while cells and not cells[-1].strip():  # Spreadsheets pad every row to the longest.
        cells.pop()
    try:
        values = np.array(cells, dtype=np.float64)
    except ValueError:
        values = np.array([table.parse(cell, "gaze_positions") for cell in cells])
    if len(values) % 2:
        if not np.isnan(values[-1]):
            raise table.error("has an x without a y in gaze_positions. The file may be cut: fetch or export it again.")
        values = values[:-1]
    pairs = values.reshape(-1, 2)
    return pairs if np.isfinite(values).all() else pairs[np.isfinite(pairs).all(axis=1)]


def format_row(frame_id: str, values: tuple[float, float, float, float, float], gaze: np.ndarray) -> str:
    """One line of a label file. ``values`` are the episode, score, duration, reward and action."""
    fields = ["null" if math.isnan(value) else f"{value:.12g}" for value in values]
    return ",".join([frame_id, *fields, *([f"{value:.2f}" for value in gaze.ravel()] or ["null"])]) + "\n"
