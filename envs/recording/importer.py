"""Joining an eye tracker's samples and a game's frames into a trial."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from envs.atari.games import ACTIONS
from envs.common.tables import Table, read_text
from envs.errors import UserError, check_range
from envs.maps import is_on_screen
from envs.recording.screen import BLINK_MARGIN, Screen, clear_of_blinks
from envs.recording.trackers import SECONDS, Track
from envs.recording.writer import TrialWriter
from envs.trials.frames import Frames
from envs.trials.sources import Source
from envs.trials.trial import Facts


@dataclass(frozen=True)
class Shown:
    """When a frame appeared, in seconds on the tracker's clock, and what happened on it."""

    time: float
    episode: float = math.nan
    score: float = math.nan
    reward: float = math.nan
    action: float = math.nan


def read_frame_log(path: Path, unit: str, known: dict[int, float]) -> dict[int, Shown]:
    """The columns frame and time, and any of action, reward, score and episode. ``known`` times make time optional."""
    table = Table(read_text(path), str(path), ["frame"] if known else ["frame", "time"])
    log = {}
    for row in table:
        frame, time, written = table.number(row, "frame"), table.number(row, "time"), table.text(row, "action")
        action = ACTIONS.index(written.upper()) if written.upper() in ACTIONS else table.number(row, "action")
        if not frame.is_integer() or int(frame) in log:
            raise table.error("has a missing, fractional or repeated frame number. Keep one row for each frame.")
        if math.isnan(time := known.get(int(frame), math.nan) if math.isnan(time) else time * SECONDS[unit]):
            raise table.error("has no time. Give the time at which each frame appeared.")
        if not math.isnan(action) and action not in range(len(ACTIONS)):
            raise table.error(f"has the action {action:g}. Use ALE's ids, 0 to 17, or its names.")
        episode, score, reward = (table.number(row, name) for name in ("episode", "score", "reward"))
        log[int(frame)] = Shown(time, episode, score, reward, action)
    return log


def import_trial(
    track: Track,
    name: str,
    log: dict[int, Shown],
    images: Path,
    screen: Screen,
    game: str,
    out: Path,
    blink_margin: float = BLINK_MARGIN,
) -> Path:
    """Write a trial into ``out`` and return its label file. Everything is checked before anything is written."""
    check_range("The blink margin", blink_margin, 0, 10)
    if not images.exists():
        raise UserError(f"{images} does not exist. Check the path.")
    frames = Frames(Source(images))
    if len(log) < 2:
        raise UserError(f"{name} does not say when the frames appeared. Give --frame-log, a table with frame and time.")
    if odd := log.keys() ^ frames.encoded.keys():
        raise UserError(
            f"{images} has {len(frames.encoded):,} frames and there are times for {len(log):,}; "
            f"frame {min(odd)} has only one of the two. One file may be cut or from another recording."
        )
    numbers = sorted(log)
    if numbers[-1] - numbers[0] >= len(numbers):
        raise UserError(f"{images} skips some frame numbers. Save every frame that was shown.")
    starts = np.array([log[number].time for number in numbers])
    if (np.diff(starts) < 0).any():
        raise UserError(
            f"Frame {numbers[np.argmax(np.diff(starts) < 0) + 1]} appears before the one ahead of it. Check the times."
        )
    if not 1e-3 <= (usual := np.median(np.diff(starts))) <= 2:
        raise UserError(f"By these times a frame lasts {usual:g} s. Set --time-unit to the unit of both files.")
    edges = np.append(starts, starts[-1] + usual)

    clear = clear_of_blinks(track.times, track.points, blink_margin)
    times, points = track.times[clear], screen.to_frame(track.points[clear], frames.shape)
    bounds = np.searchsorted(times, edges)
    if not len(during := points[bounds[0] : bounds[-1]]):
        raise UserError(
            f"{name} runs from {track.times[0]:.1f} to {track.times[-1]:.1f} s and the frames from {edges[0]:.1f} to "
            f"{edges[-1]:.1f} s, with no valid sample among them. Give both on the same clock."
        )
    in_a_corner = screen.units == "pixels" and np.nanpercentile(np.abs(track.points), 99) <= 2
    if is_on_screen(during, frames.shape).mean() < 0.5 or in_a_corner:
        raise UserError(
            f"Most of the gaze in {name} would miss the game. Check --units, --origin, --screen and --area."
        )
    for number in numbers:
        frames.decode(number)

    facts = Facts(game, degree=screen.degree(frames.shape))
    with TrialWriter(out, facts, keep_partial=False) as writer:
        for number, seconds, start, end in zip(numbers, np.diff(edges), bounds, bounds[1:]):
            shown = log[number]
            values = shown.episode, shown.score, round(1000 * seconds), shown.reward, shown.action
            writer.add(frames.encoded[number], values, points[start:end])
    return writer.path
