"""Xia et al.'s choice of clips: the seconds round each braking event in slow, busy driving."""

from pathlib import Path

import numpy as np

from envs.common.files import read_json
from envs.common.tables import Table
from envs.errors import UserError
from envs.video.reader import Clip
from envs.video.writer import video_writer

SLOW = 4.4704
"""10 miles an hour, in metres a second."""
DECELERATION = 1.0
BEFORE, AFTER = 6.5, 3.5


def read_speeds(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Seconds and metres a second, from one of BDD's GPS files or a table with time_s and speed_mps."""
    if path.suffix.lower() == ".json":
        trace = read_json(path)
        try:
            fixes = np.array([(fix["timestamp"], fix["speed"]) for fix in trace["locations"]], float).reshape(-1, 2)
            fixes[:, 0] = (fixes[:, 0] - float(trace.get("startTime", fixes[:, 0].min()))) / 1000
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{path} has no list of locations with a timestamp and a speed. Give a GPS file."
            ) from error
    else:
        table = Table(path, ["time_s", "speed_mps"])
        fixes = np.array([(table.number(row, "time_s"), table.number(row, "speed_mps")) for row in table]).reshape(
            -1, 2
        )
    fixes = fixes[np.isfinite(fixes).all(axis=1) & (fixes[:, 1] >= 0)]  # A receiver without a fix reports -1.
    times, first = np.unique(fixes[:, 0], return_index=True)
    if len(times) < 2:
        raise UserError(f"{path} has fewer than two speeds. Give a longer trace.")
    return times, fixes[first, 1]


def braking_windows(times: np.ndarray, speeds: np.ndarray, slow: float = SLOW) -> list[tuple[float, float]]:
    """The start and end of each clip; none if the mean speed is ``slow`` or more. Overlapping ones are joined.

    >>> braking_windows(np.arange(20.0), np.where(np.arange(20) < 11, 4.0, 1.0))
    [(3.5, 13.5)]
    """
    if np.trapezoid(speeds, times) / (times[-1] - times[0]) >= slow:
        return []
    # Speed is compared over a second, the rate of the paper's GPS, so a faster sensor's jitter is not braking.
    span = np.maximum(np.diff(times), 1)
    braking = (speeds[:-1] - np.interp(times[:-1] + span, times, speeds)) / span > DECELERATION
    windows: list[tuple[float, float]] = []
    for onset in times[:-1][braking & ~np.r_[False, braking[:-1]]].tolist():
        start, end = max(0.0, onset - BEFORE), min(float(times[-1]), onset + AFTER)
        if windows and start <= windows[-1][1]:
            start = windows.pop()[0]
        windows.append((start, end))
    return windows


def cut(video: Path, windows: list[tuple[float, float]], out: Path) -> list[Path]:
    """Write each window of ``video`` as a clip of its own, in one pass."""
    clip = Clip(video)
    if windows and clip.duration and windows[-1][0] >= clip.duration:
        raise UserError(
            f"{video} ends at {clip.duration:.1f} s, before its last braking event. Check that the trace is its own."
        )
    paths, frames = [], iter(clip)
    for start, end in windows:
        paths.append(out / f"{video.stem}_{start:.1f}-{end:.1f}.mp4")
        with video_writer(paths[-1], clip.fps) as write:
            origin = None
            for frame in frames:
                if frame.time >= end:
                    break
                if frame.time >= start:
                    origin = frame.time if origin is None else origin
                    write(frame.rgb, frame.time - origin)
    return paths
