"""A tracker's samples, whatever file they came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from envs.errors import UserError
from envs.plausibility import within
from envs.trackers.screen import Origin

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
BLINK_MARGIN = 0.1
"""Seconds dropped on each side of a blink, while the lid covers part of the pupil."""
SHORTEST_BLINK = 0.075
"""An eye that is lost for fewer seconds did not blink: the tracker dropped a few samples."""


@dataclass(frozen=True)
class Track:
    """Samples in the tracker's own coordinates, in order of time, and whatever else its file says."""

    times: np.ndarray
    """Seconds on the tracker's clock."""
    points: np.ndarray
    """``[n, 2]``, NaN where the eye was lost."""
    time_unit: str = "ms"
    """The unit that the file's times were in."""
    frames: dict[int, dict[str, float]] = field(default_factory=dict)
    """By frame number: the ``time`` when it appeared, and any of ``action``, ``reward``, ``score`` and ``episode``."""
    screen: tuple[float, float] | None = None
    pixels_per_degree: tuple[float, float] | None = None
    origin: Origin = "top-left"
    blinks: Sequence[tuple[float, float]] = ()
    """The starts and ends of the blinks that the tracker reports itself."""


def in_order(times: np.ndarray, points: np.ndarray, name: str, choose: str) -> tuple[np.ndarray, np.ndarray]:
    """The samples that have a time, sorted by it. ``choose`` says how to pick one of several recordings."""
    if not (timed := np.isfinite(times)).all():
        times, points = times[timed], points[timed]
    if not (seen := np.isfinite(points).all(axis=1)).any():
        raise UserError(f"{name} has no valid gaze samples. Export it again, with samples and not only events.")
    if (times[1:] >= times[:-1]).all():
        return times, points
    if _starts_again(times[seen]):
        raise UserError(f"{name} holds several recordings: its clock starts again. {choose}")
    order = np.argsort(times, kind="stable")
    return times[order], points[order]


def _starts_again(times: np.ndarray) -> bool:
    """Two eyes' samples arrive a little out of order, and shuffled rows jump back all the time. This is neither."""
    far = min(0.5, np.ptp(times) / 2)
    restarts = np.flatnonzero(np.diff(times) < -far) + 1
    if not 0 < len(restarts) <= len(times) / 4:
        return False
    return overlap([(run.min(), run.max()) for run in np.split(times, restarts)], far)


def overlap(spans: list[tuple[float, float]], by: float = 0) -> bool:
    """Whether any of the spans shares more than ``by`` with an earlier one."""
    starts, ends = np.array(sorted(spans)).T
    return bool((np.minimum(np.maximum.accumulate(ends)[:-1], ends[1:]) - starts[1:] > by).any())


def usual_interval(times: np.ndarray) -> float:
    steps = np.diff(times[:100_000])
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0


def clear_of_blinks(
    times: np.ndarray, points: np.ndarray, margin: float = BLINK_MARGIN, reported: Sequence[tuple[float, float]] = ()
) -> np.ndarray:
    """Which samples are valid and more than ``margin`` from a blink. ``times`` must rise; lost samples are NaN.

    >>> lost = np.where(np.isin(np.arange(12), [1, 6, 7])[:, None], np.nan, np.ones((12, 2)))
    >>> clear_of_blinks(np.arange(12) / 20, lost, margin=0.06).astype(int).tolist()
    [1, 0, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1]
    """
    valid = np.isfinite(points).all(axis=1)
    if not valid.any():
        return valid
    edges = np.flatnonzero(np.diff(valid, prepend=True, append=True))
    first, last = times[edges[::2]], times[edges[1::2] - 1]
    blink = (last > first) & (last - first + usual_interval(times) >= SHORTEST_BLINK)
    starts, ends = np.reshape(reported, (-1, 2)).T
    blink |= within(starts, ends, first)
    for start, end in zip(
        np.searchsorted(times, first[blink] - margin), np.searchsorted(times, last[blink] + margin, "right")
    ):
        valid[start:end] = False
    return valid
