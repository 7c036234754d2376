"""Label files in Atari-HEAD's layout: one row per frame, with the action, the reward and the gaze samples."""

import itertools
import math
import re
from array import array
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from envs.atari.games import ACTIONS
from envs.common.tables import File, Table, column_key, lines
from envs.errors import UserError
from envs.plausibility import is_lost
from envs.worlds.spaces import Actions

MAX_FRAMES = 1_000_000
JOYSTICK = Discrete(len(ACTIONS))
_FACTS = ("episode_id", "score", "duration(ms)", "unclipped_reward")
_ALIASES = {"frame_id": ["qframe_id"]}  # A slip of the keyboard in some of Atari-HEAD's files.
_FRAME_ID = re.compile(r"(.*?)_?(\d{1,9})", re.ASCII)

Values = tuple[float, float, float, float, Any]
"""A frame's episode, score, duration in ms, reward and action. NaN is unknown."""


def action_columns(actions: Actions) -> list[str]:
    return [f"action_{axis}" for axis in range(len(actions.low))] if isinstance(actions, Box) else ["action"]


def columns(actions: Actions = JOYSTICK) -> list[str]:
    return ["frame_id", *_FACTS, *action_columns(actions), "gaze_positions"]


def has_header(file: File) -> bool:
    """Whether a text file begins as a label file does."""
    keys = (column_key(line[:1000]) for line in itertools.islice(lines(file), 50))
    return any("frameid" in key and "unclippedreward" in key for key in keys)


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
    """``[frames]``, or ``[frames, numbers]`` for continuous actions."""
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

    @property
    def has_action(self) -> np.ndarray:
        return ~np.isnan(self.action).reshape(len(self), -1).any(axis=1)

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
        """The actions, with a null one replaced by the one before it: int64 if discrete, else float32."""
        known = np.maximum.accumulate(np.where(self.has_action, np.arange(len(self)), 0))
        return np.nan_to_num(self.action[known]).astype(np.int64 if self.action.ndim == 1 else np.float32)


def split_frame_id(frame_id: str) -> tuple[str, int] | None:
    """The prefix and the number in a frame id.

    >>> split_frame_id("RZ_2461867_12")
    ('RZ_2461867', 12)
    """
    match = _FRAME_ID.fullmatch(frame_id) if len(frame_id) < 256 else None
    return (match[1], int(match[2])) if match else None


def read_labels(file: File, actions: Actions = JOYSTICK, *, whole_lines: bool = False) -> Labels:
    """A label file's contents. Samples that stand for a lost eye, such as 0,0, are left out."""
    names = columns(actions)
    table = Table(file, names, aliases=_ALIASES, whole_lines=whole_lines)
    gaze_at = table.position("gaze_positions") or 0
    if any((table.position(column) or 0) > gaze_at for column in names):
        raise UserError(f"{file} has columns after gaze_positions. Move gaze_positions to the end.")
    counts: dict[int, int] = {}
    plain = table.numbers(*names[1:-1])
    values, samples, prefix, number = array("d"), array("d"), "", 0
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
        values.extend(plain(row))
        if fault := action_fault(values[-1], actions):
            raise table.error(fault)
        if number in counts:
            raise table.error(f"repeats frame {number}. Keep one row for each frame.")
        if len(counts) == MAX_FRAMES:
            raise UserError(f"{file} has more than {MAX_FRAMES:,} frames. Split it into several trials.")
        samples.extend(gaze := _parse_gaze(table, row[gaze_at:]))
        counts[number] = len(gaze) // 2
    if not counts:
        raise UserError(f"{file} has a header but no frames. Fetch or export it again.")
    numbers = sorted(counts)
    if gap := next((a + 1 for a, b in itertools.pairwise(numbers) if b != a + 1), None):
        raise UserError(f"{file} has no row for frame {gap}. Add one; its fields may be null.")

    frames = np.array(list(counts), np.int32) - numbers[0]
    rows = np.frombuffer(values).reshape(len(frames), -1)[np.argsort(frames)]
    points, owners = np.frombuffer(samples).reshape(-1, 2), np.repeat(frames, list(counts.values()))
    if (lost := is_lost(points)).any():
        points, owners = points[~lost], owners[~lost]
    if numbers != list(counts):
        order = np.argsort(owners, kind="stable")
        points, owners = points[order], owners[order]
    offsets = np.searchsorted(owners, np.arange(len(frames) + 1, dtype=np.int32))
    episode_id, score, duration, reward = rows.T[:4]
    action = rows[:, 4:] if isinstance(actions, Box) else rows[:, 4]
    return Labels(prefix, numbers[0], episode_id, score, duration, reward, action, points, offsets)


def action_fault(action: float, actions: Actions) -> str | None:
    """What is wrong with a row's discrete action."""
    if isinstance(actions, Box) or math.isnan(action) or (action.is_integer() and 0 <= action < actions.n):
        return None
    whose = "ALE's" if actions == JOYSTICK else "the environment's"
    return f"has the action {action:g}. Use {whose} ids, 0 to {actions.n - 1}."


def _parse_gaze(table: Table, cells: list[str]) -> list[float]:
    while cells and not cells[-1].strip():  # Spreadsheets pad every row to the longest.
        cells.pop()
    try:
        values = list(map(float, cells))
    except ValueError:
        values = [table.parse(cell, "gaze_positions") for cell in cells]
    if len(values) % 2 and not math.isnan(values.pop()):
        raise table.error("has an x without a y in gaze_positions. The file may be cut: fetch or export it again.")
    return values


def format_row(frame_id: str, values: Values, gaze: np.ndarray) -> str:
    """One line of a label file."""
    action = values[4].tolist() if isinstance(values[4], np.ndarray) else [values[4]]
    fields = ["null" if math.isnan(value) else f"{value:.12g}" for value in (*values[:4], *action)]
    return ",".join([frame_id, *fields, *([f"{value:.2f}" for value in gaze.ravel().tolist()] or ["null"])]) + "\n"
