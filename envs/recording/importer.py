"""Joining a game's frames, a log of what happened on each, and an eye tracker's samples into a trial."""

import hashlib
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from envs.atari.games import ACTIONS
from envs.cache import lock_for
from envs.common.cli import note, progress
from envs.common.files import check_writable, digest
from envs.common.tables import Table
from envs.errors import UserError
from envs.recording.writer import SUFFIXES, TrialWriter, free_numbers
from envs.trackers.exports import time_unit
from envs.trackers.samples import Samples, TrackerOptions, place, read_track
from envs.trackers.track import SECONDS
from envs.trials.frames import Frames
from envs.trials.labels import Values, action_columns, action_fault, format_row
from envs.trials.recognise import lookalike
from envs.trials.sources import Source
from envs.trials.trial import EYE_TRACKER, NO_POINTER, Facts
from envs.worlds import AtariWorld, World

Log = dict[int, dict[str, Any]]
"""By frame number: any of ``time`` (seconds), ``action``, ``reward``, ``score`` and ``episode``."""
_ALIASES = {"frame": ["frame_id"], "episode": ["episode_id"], "time": ["timestamp"]}


def _action(table: Table, row: list[str], world: World) -> float | np.ndarray:
    if world.continuous:
        return np.array([table.number(row, column) for column in action_columns(world.actions)])
    written = table.text(row, "action").upper()
    action = ACTIONS.index(written) if isinstance(world, AtariWorld) and written in ACTIONS else None
    return table.number(row, "action") if action is None else float(action)


def read_frame_log(path: Path, unit: str, known: Log, world: World, *, needs_times: bool) -> Log:
    """The table's rows, over what is ``known`` of each frame from the tracker's file."""
    table = Table(path, ["frame", "time"] if needs_times and not known else ["frame"], aliases=_ALIASES)
    names, unit = action_columns(world.actions), time_unit(table.unit("time")) or unit
    if len({table.position(column) is None for column in names}) > 1 or (
        world.continuous and table.position("action") is not None
    ):
        raise UserError(f"{path} must have all of {', '.join(names)} for the actions of {world.name}, or none.")
    log: Log = {}
    for row in table:
        frame, action = table.number(row, "frame"), _action(table, row, world)
        if not frame.is_integer() or int(frame) in log:
            raise table.error("has a missing, fractional or repeated frame number. Keep one row for each frame.")
        if isinstance(action, float) and (fault := action_fault(action, world.actions)):
            raise table.error(fault)
        given = {name: table.number(row, name) for name in ("episode", "score", "reward")}
        given |= {"time": table.number(row, "time") * SECONDS[unit]}
        shown = known.get(int(frame), {}) | {name: value for name, value in given.items() if not math.isnan(value)}
        log[int(frame)] = shown if np.isnan(action).all() else shown | {"action": action}
        if "time" not in shown and table.position("time") is not None:
            raise table.error("has no time. Give the time at which each frame appeared.")
    return log


def _numbers(frames: Frames, log: Log) -> list[int]:
    if odd := log.keys() ^ frames.numbers:
        raise UserError(
            f"{frames.source} has {len(frames.numbers):,} frames and the log has {len(log):,}; "
            f"frame {min(odd)} is in only one of the two. One file may be cut or from another recording."
        )
    numbers = sorted(log)
    if numbers[-1] - numbers[0] >= len(numbers):
        raise UserError(f"{frames.source} skips some frame numbers. Save every frame that was shown.")
    return numbers


def _edges(log: Log, numbers: list[int], world: World) -> np.ndarray:
    """When each frame appeared, and when the last one went."""
    starts = np.array([log[number].get("time", index / world.fps) for index, number in enumerate(numbers)])
    if (early := np.diff(starts) < 0).any():
        raise UserError(f"Frame {numbers[np.argmax(early) + 1]} appears before the one ahead of it. Check the times.")
    if not 1e-3 <= (usual := np.median(np.diff(starts))) <= 2:
        raise UserError(f"By these times a frame lasts {usual:g} s. Set --time-unit to the unit of both files.")
    return np.append(starts, starts[-1] + usual)


def import_trial(
    tracker: Path | None, images: Path, world: World, out: Path, frame_log: Path | None, options: TrackerOptions
) -> Path:
    """Write a trial into ``out`` and return its label file. Everything is checked before anything is written."""
    check_writable(out)
    if not images.exists():
        raise UserError(f"{images} does not exist. Check the path.")
    track = read_track(tracker, options) if tracker else None
    log: Log = dict(track.frames) if track else {}
    if frame_log:
        unit = options.time_unit or (track.time_unit if track else "ms")
        log = read_frame_log(frame_log, unit, log, world, needs_times=track is not None)
    if len(log) < 2 or (track and not all("time" in shown for shown in log.values())):
        raise UserError("Nothing says when each frame appeared. Give --frame-log, a table with frame and time.")
    frames = Frames(Source(images))
    numbers = _numbers(frames, log)
    edges = _edges(log, numbers, world)
    gaze = Samples(np.zeros(0), np.zeros((0, 2)), 0, None)
    if track:
        gaze = place(track, str(tracker), options, frames.shape, edges)
    elif not any("action" in shown for shown in log.values()):
        raise UserError(f"{frame_log} has no actions, and no tracker's file is given. Give at least one of the two.")
    if isinstance(world, AtariWorld) and (other := lookalike(frames, world.name)):
        raise UserError(f"{images} shows {other}, not {world.name}. Correct --game or --frames.")
    if track and gaze.degree is None:
        note("Without --screen-cm and --distance-cm, a visual degree is taken to be as on Atari-HEAD's screen.")

    bounds = np.searchsorted(gaze.times, edges)
    rows = [
        (_values(log[number], seconds, world, number), gaze.points[start:end])
        for number, seconds, start, end in zip(numbers, np.diff(edges), bounds, bounds[1:])
    ]
    facts = Facts.of(world, pointer=EYE_TRACKER if track else NO_POINTER, degree=gaze.degree)
    return _write_once(frames, rows, facts, out)


def _values(shown: dict[str, Any], seconds: float, world: World, number: int) -> Values:
    episode, score, reward = (shown.get(name, math.nan) for name in ("episode", "score", "reward"))
    action = shown.get("action", math.nan)
    if isinstance(action, float):
        if fault := action_fault(action, world.actions):
            raise UserError(f"Frame {number} {fault}")
        action = np.full(world.actions.shape or (), math.nan) if world.continuous else action
    return episode, score, round(1000 * seconds), reward, action


def _write_once(frames: Frames, rows: list[tuple[Values, np.ndarray]], facts: Facts, out: Path) -> Path:
    """A trial's name ends in keys of its frames and of its labels, so that a repeated import finds it."""
    numbers, pictures, labels = (
        sorted(frames.numbers),
        hashlib.sha256(),
        hashlib.sha256(digest(facts.config()).encode()),
    )
    with progress("Checking the frames", len(numbers)) as advance:
        for number, row in zip(numbers, rows):
            frames.decode(number)
            pictures.update(frames.png(number))
            labels.update(format_row("", *row).encode())
            advance(1)
    shown = f"_GG_{pictures.hexdigest()[:10]}_"
    key = shown + labels.hexdigest()[:10]
    with _staging(out) as staging:
        for earlier in out.glob(f"*{key}.txt"):
            note("This was imported before, so nothing is added.")
            return earlier
        for other in out.glob(f"*{shown}*.txt"):
            note(f"{other} has the same frames with other labels. If this import corrects it, delete that trial.")
        with TrialWriter(staging, facts, name=f"{next(free_numbers(out))}{key}") as writer:
            for number, row in zip(numbers, rows):
                writer.add(frames.png(number), *row)
        for file in filter(Path.exists, map(writer.path.with_suffix, SUFFIXES)):  # The label file goes last.
            file.rename(out / file.name)
    return out / writer.path.name


@contextmanager
def _staging(out: Path) -> Iterator[Path]:
    """A hidden folder in ``out``. What an import that was killed left, in it or half moved out of it, is removed."""
    staging = out / ".partial-import"

    def clear() -> None:
        for unmoved in staging.glob("*.txt"):
            for suffix in SUFFIXES:
                (out / unmoved.name).with_suffix(suffix).unlink(missing_ok=True)
        shutil.rmtree(staging, ignore_errors=True)

    with lock_for(out):
        clear()
        try:
            yield staging
        finally:
            clear()
