"""From any tracker's file to checked gaze in the pixels of a picture, for games and for clips alike."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from envs.common.cli import note
from envs.common.tables import lines
from envs.errors import UserError, check_range
from envs.maps import is_on_screen
from envs.plausibility import MIN_COVERAGE, check_coverage, check_positions, check_units
from envs.trackers.exports import Columns, read_export
from envs.trackers.eyelink import is_eyelink, parse_eyelink
from envs.trackers.screen import Origin, Screen, Units
from envs.trackers.track import BLINK_MARGIN, Track, clear_of_blinks, usual_interval

_PART = 50_000
"""Samples that are worked on at once, so that a long recording is not copied many times over."""
_GEOMETRY = "Check --units, --origin, --screen and --area."
_CLOCK = "Give both on the same clock and in the same unit (--time-unit), or lower --min-coverage."


@dataclass(frozen=True)
class TrackerOptions(Columns):
    """How to read an eye tracker's file."""

    units: Units = "pixels"
    """The unit of the positions; normalised is a share of the screen."""
    origin: Origin | None = None
    """Where 0, 0 is. From bottom-left or centre, y runs upwards. Default: top-left, but bottom-left for Pupil Core."""
    screen: tuple[float, float] | None = None
    """The screen's width and height in pixels. An EyeLink file states it."""
    area: tuple[float, float, float, float] | None = None
    """Where the picture was on the screen: left, top, width, height. Default: all of it."""
    screen_cm: float | None = None
    """The width of the screen, for visual degrees."""
    distance_cm: float | None = None
    """From the eyes to the screen."""
    blink_margin_ms: float = 1000 * BLINK_MARGIN
    """How much to drop on each side of a blink."""
    min_coverage: float = MIN_COVERAGE
    """The share of the frames during which the tracker must have run."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("--blink-margin-ms", self.blink_margin_ms, 0, 10_000)
        check_range("--min-coverage", self.min_coverage, 0, 1)

    def screen_of(self, track: Track, name: str) -> Screen:
        if (size := self.screen or track.screen) is None:
            raise UserError(f"{name} does not state the size of the screen. Give --screen WIDTH HEIGHT.")
        if self.origin is None and track.origin != "top-left":
            note(f"{name} is Pupil Core's, so 0, 0 is taken to be at the {track.origin}. --origin overrides that.")
        origin = self.origin or track.origin
        return Screen(size, self.area, self.units, origin, self.screen_cm, self.distance_cm, track.pixels_per_degree)


@dataclass(frozen=True)
class Samples:
    """The valid samples that were taken while the frames were shown, clear of blinks."""

    times: np.ndarray
    points: np.ndarray
    """``[n, 2]``: x and y in the picture's pixels. Some may lie outside it."""
    interval: float
    """The usual seconds from one sample to the next."""
    degree: tuple[float, float] | None
    """The picture's pixels in one visual degree, across and down, if the geometry is known."""


def read_track(path: Path, columns: Columns) -> Track:
    """An EyeLink file or a table, whichever ``path`` holds."""
    return parse_eyelink(lines(path), str(path)) if is_eyelink(path) else read_export(path, columns)


def _check_scale(name: str, points: np.ndarray, screen: Screen) -> None:
    """Positions at too small a scale gather round the origin, so they are judged as if that were the top left."""
    if screen.origin == "centre" and screen.units == "pixels":
        check_units(name, np.abs(points), screen.size[::-1], _GEOMETRY)
    if screen.origin == "bottom-left":
        screen = replace(screen, origin="top-left")
    check_positions(name, screen.to_pixels(points), screen.size[::-1], _GEOMETRY)


def place(track: Track, name: str, options: TrackerOptions, shape: tuple[int, ...], edges: np.ndarray) -> Samples:
    """The gaze on frames of ``shape``, of which the i-th was shown from ``edges[i]`` to ``edges[i + 1]`` seconds."""
    screen, valid = options.screen_of(track, name), np.isfinite(track.points).all(axis=1)
    interval, middles = usual_interval(track.times[valid]), (edges[:-1] + edges[1:]) / 2
    reach = min(1.5 * interval, 0.25) + usual_interval(edges) / 2
    # A tracker that ran throughout may lose the eye for much of the time, but not for nearly all.
    for what, times, least in ((name, track.times, 1), (f"The valid gaze in {name}", track.times[valid], 0.25)):
        after = np.searchsorted(times, middles)
        near = times.take(np.r_[0, after - 1, after, len(times)], mode="clip")
        check_coverage(what, near - reach, near + reach, middles, _CLOCK, least * options.min_coverage)
    kept = clear_of_blinks(track.times, track.points, options.blink_margin_ms / 1000, track.blinks)
    kept &= (edges[0] <= track.times) & (track.times < edges[-1])
    if not kept.any():
        raise UserError(f"{name} has no valid sample during the frames. Check the clock and --blink-margin-ms.")
    points = track.points[kept]
    _check_scale(f"The gaze in {name}", points[:: 1 + len(points) // _PART], screen)
    for start in range(0, len(points), _PART):
        points[start : start + _PART] = screen.to_frame(points[start : start + _PART], shape)
    if is_on_screen(points, shape).mean() < 0.5:
        raise UserError(f"Most of the gaze in {name} would miss the picture. {_GEOMETRY}")
    return Samples(track.times[kept], points, interval, screen.degree(shape))
