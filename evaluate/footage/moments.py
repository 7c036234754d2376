"""From a clip's maps to its track of attention, and the moments when that leaves its usual place."""

from dataclasses import dataclass

import numpy as np

from envs.video.overlay import peak
from gaze.training.core.sampling import surprise

TRACK = ("time_s", "x", "y", "spread_x", "spread_y", "kl")
_FEWEST = 5


@dataclass(frozen=True)
class Moment:
    index: int
    """Of the prediction at its height."""
    first: int
    last: int


def track(maps: np.ndarray, rate: float, shape: tuple[int, ...]) -> np.ndarray:
    """A row of ``TRACK`` for each map: its peak, its standard deviations in pixels, and its KL from the mean map."""
    rows = np.empty((len(maps), len(TRACK)))
    rows[:, 0], rows[:, 5] = np.arange(len(maps)) / rate, np.maximum(surprise(maps), 0)
    rows[:, 1:3] = [peak(heat, shape) for heat in maps]
    for column, summed, length in ((3, 1, shape[1]), (4, 2, shape[0])):
        shares = maps.sum(axis=summed, dtype=np.float64)
        places = (np.arange(shares.shape[1]) + 0.5) * length / shares.shape[1]
        rows[:, column] = np.sqrt(np.maximum(shares @ places**2 - (shares @ places) ** 2, 0))
    return rows


def find_moments(kl: np.ndarray, rate: float, threshold: float, per_minute: float) -> list[Moment]:
    """The highest peaks that pass ``threshold`` and the clip's median, highest first.

    A moment lasts while KL stays over halfway from the median to its peak. Its shoulders are not moments of their own.

    >>> find_moments(np.array([0, 0, 0.6, 1, 0.4, 0, 0, 0, 0, 0.3, 0, 0.1]), 3, 0.2, 3)
    [Moment(index=3, first=2, last=3), Moment(index=9, first=9, last=9)]
    """
    usual, most = np.median(kl), max(_FEWEST, round(per_minute * len(kl) / rate / 60))
    taken, moments = np.zeros(len(kl), bool), list[Moment]()
    for index in np.argsort(-kl, kind="stable").tolist():
        if kl[index] < threshold or kl[index] <= usual or len(moments) == most:
            break
        if taken[index]:
            continue
        first = last = index
        while first > 0 and kl[first - 1] > (usual + kl[index]) / 2:
            first -= 1
        while last < len(kl) - 1 and kl[last + 1] > (usual + kl[index]) / 2:
            last += 1
        if not taken[first : last + 1].any():
            moments.append(Moment(index, first, last))
        taken[first : last + 1] = True
    return moments


def drawn_to(heat: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Where attention went: each cell's share of the KL from the mean map, without the cells that it left."""
    return np.maximum(heat * np.log((heat + 1e-12) / (mean + 1e-12)), 0)
