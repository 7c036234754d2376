"""Refusing gaze that cannot be right. Every reader of gaze, fixations or boxes calls these checks.

``name`` says what is checked, such as "The gaze in a.csv", and ``fix`` is a sentence that tells the user what to do.
"""

import numpy as np

from envs.errors import UserError
from envs.maps import is_on_screen

MIN_COVERAGE = 0.5
_MANY = 200
"""Distinct positions from which the shape of their cloud is evidence."""


def is_lost(points: np.ndarray) -> np.ndarray:
    """Which of ``[n, 2]`` positions are what trackers write for a lost eye.

    >>> is_lost(np.array([[0, 0], [-1, -1], [-32768, 5], [np.nan, 3], [0, 7], [3, 3]])).tolist()
    [True, True, True, True, False, False]
    """
    x, y = points.T
    return ~((points > -32_000) & (points < 32_000)).all(axis=1) | ((x == y) & ((x == 0) | (x == -1) | (x <= -999)))


def _evidence(points: np.ndarray) -> np.ndarray:
    """Enough of the positions to judge them all by."""
    points = points[:: 1 + len(points) // 50_000]
    return points[~is_lost(points)]


def _size(shape: tuple[float, ...]) -> str:
    return f"{shape[1]:g}×{shape[0]:g} pixels"


def _misfit(points: np.ndarray, shape: tuple[float, ...]) -> str | None:
    """What is wrong with positions, wherever in the picture they are meant to be."""
    reach = np.percentile(np.abs(points), 90)
    if reach <= 1.5 and min(shape[:2]) > 8:
        return f"runs from 0 to 1, not over {_size(shape)}"
    if (outside := 1 - is_on_screen(points, shape).mean()) > 0.5:
        return f"misses the {_size(shape)}: {outside:.0%} lies outside"
    if len(points) >= 3 and np.percentile(np.abs(points), 99) <= 100 and min(shape[:2]) >= 300:
        return f"stays under 100, as percent or degrees would, in {_size(shape)}"
    return None


def _other_scale(points: np.ndarray, shape: tuple[float, ...]) -> str | None:
    """People look all over a picture. A cloud that fills a smaller or a larger one has been scaled."""
    size, distinct = np.array(shape[1::-1]), len(np.unique(points, axis=0))
    low, high = np.percentile(points, [1, 99], axis=0)
    if distinct >= _MANY / 10 and (np.maximum(high, -low) <= 0.15 * size).all():
        return f"stays in one corner of the {_size(shape)}, as degrees or percent would"
    if distinct < _MANY:
        return None
    # A few long looks may all fall in the top left too, but they leave most of it empty.
    filled = _filled(points, high) if (high > 0).all() else 0
    enough = 0.4 if distinct < 25 * _MANY else 0.6  # Raw samples fill the cells that a saccade crosses too.
    if filled >= enough and (high <= 0.51 * size).all():
        return f"stays in the top left quarter of the {_size(shape)}, as if made for a smaller picture"
    if filled >= 0.6 and (high <= 100).all() and size.max() >= 200:
        return f"stays under 100, as percent would, in {_size(shape)}"
    just_over = ((size <= points) & (points < 1.25 * size)).mean(axis=0)
    if (just_over > 0.02).all() and (points >= size).any(axis=1).mean() > 0.15 and (low >= 0).all():
        return f"spills over the right and the bottom of the {_size(shape)}, as if made for a larger picture"
    return None


def _filled(points: np.ndarray, corner: np.ndarray) -> float:
    """The share of a grid, from 0, 0 to ``corner``, whose cells hold a point."""
    return float(np.mean(np.histogram2d(points[:, 0], points[:, 1], 8, [(0, corner[0]), (0, corner[1])])[0] > 0))


def check_units(name: str, points: np.ndarray, shape: tuple[float, ...], fix: str) -> None:
    """Refuse ``[n, 2]`` positions that are not in the pixels of a picture of ``shape``, wherever in it they lie."""
    if len(points := _evidence(points)) and (fault := _misfit(points, shape)):
        raise UserError(f"{name} {fault}. {fix}")


def check_positions(name: str, points: np.ndarray, shape: tuple[float, ...], fix: str) -> None:
    """As ``check_units``, for gaze, which does spread. Positions of a lost eye are passed over."""
    check_units(name, points, shape, fix)
    if len(points := _evidence(points)) and (fault := _other_scale(points, shape)):
        raise UserError(f"{name} {fault}. {fix}")


def check_boxes(name: str, corners: np.ndarray, shape: tuple[float, ...], fix: str) -> None:
    """As ``check_units``, for ``[n, 4]`` boxes of x1, y1, x2 and y2."""
    check_units(name, (corners[:, :2] + corners[:, 2:]) / 2, shape, fix)


def never_moves(points: np.ndarray) -> bool:
    """Whether positions, in pixels, are those of a mouse that nobody held."""
    return len(points) >= 20 and (np.abs(points - np.median(points, axis=0)).max(axis=1) < 1e-6).mean() >= 0.95


def check_durations(name: str, seconds: np.ndarray, fix: str) -> None:
    """Refuse the durations of fixations if they are in another unit than was assumed."""
    seconds = seconds[np.isfinite(seconds) & (seconds > 0)]
    if len(seconds) and not 0.004 <= (usual := np.median(seconds)) <= 30:
        raise UserError(f"{name} has fixations that usually last {1000 * usual:g} ms, which no eye makes. {fix}")


def within(starts: np.ndarray, ends: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Which of ``times`` lie in some span, both ends included.

    >>> within(np.array([0.0, 0.5]), np.array([1.0, 2.0]), np.arange(4.0)).tolist()
    [True, True, True, False]
    """
    return np.searchsorted(np.sort(starts), times, "right") > np.searchsorted(np.sort(ends), times)


def check_coverage(
    name: str, starts: np.ndarray, ends: np.ndarray, times: np.ndarray, fix: str, least: float = MIN_COVERAGE
) -> None:
    """Refuse gaze, held from ``starts`` to ``ends``, that leaves out too many of the frames shown at ``times``."""
    if (share := within(starts, ends, times).mean()) < least or not share:
        runs = f"runs from {starts.min():.2f} to {ends.max():.2f} s" if len(starts) else "is empty"
        raise UserError(
            f"{name} covers {share:.0%} of the frames: it {runs}, and they from {times.min():.2f} to "
            f"{times.max():.2f} s. {fix}"
        )
