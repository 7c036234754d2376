"""Where people looked in a clip, as maps: from a table of fixations, or from a video of heat maps as in BDD-A."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import cv2
import numpy as np

from envs.maps import is_on_screen
from envs.video.reader import Clip

MAP_SIZE = (36, 64)
SIGMA_SPACE = 25 / 1024
"""As a share of the frame's width."""
SIGMA_TIME = 4 / 29
"""Seconds: four frames at the rate at which the paper's clips were shown."""
_INSTANT = 1e-9
_BLACK = 8  # Compression leaves a few grey levels in a frame without gaze.


@dataclass(frozen=True)
class Fixations:
    """One clip's fixations. Without times, each holds from start to end."""

    points: np.ndarray
    """``[n, 2]``: x and y in the pixels of the upright picture."""
    start: np.ndarray
    end: np.ndarray
    subject: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> Fixations:
        return Fixations(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @classmethod
    def join(cls, parts: Sequence[Fixations]) -> Fixations:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An hour has millions of samples, so those near a time are found by bisection."""
        order = np.argsort(self.start, kind="stable")
        return order, self.start[order], np.maximum.accumulate(self.end[order])

    def during(self, start: float, end: float) -> Fixations:
        """Those that are held at some time from ``start`` to just before ``end``."""
        order, starts, reached = self._index
        near = order[np.searchsorted(reached, start + _INSTANT, "right") : np.searchsorted(starts, end - _INSTANT)]
        return self[near[self.end[near] > start + _INSTANT]]

    def at(self, time: float) -> np.ndarray:
        return self.during(time, time + 2 * _INSTANT).points

    def heat(self, time: float, shape: tuple[int, ...], size: tuple[int, int] = MAP_SIZE) -> np.ndarray:
        """The fixations under a space-time Gaussian, summing to 1; all zeros if none is near ``time``."""
        from scipy.special import ndtr

        near = self.during(time - 3 * SIGMA_TIME, time + 3 * SIGMA_TIME)
        chosen = near[is_on_screen(near.points, shape)]
        weights = ndtr((chosen.end - time) / SIGMA_TIME) - ndtr((chosen.start - time) / SIGMA_TIME)
        # Each cell gets the Gaussian's integral over it, as if the map were drawn at full size and then shrunk.
        rows, columns = (
            np.diff(ndtr((np.linspace(0, length, cells + 1) - centres[:, None]) / (SIGMA_SPACE * shape[1])))
            for length, cells, centres in zip(shape, size, chosen.points.T[::-1])
        )
        density = (rows.T * weights) @ columns
        return (density / (density.sum() or 1)).astype(np.float32)

    def halves(self) -> tuple[Fixations, Fixations] | None:
        """The observers in two groups, if there are several."""
        names, owner = np.unique(self.subject, return_inverse=True)
        return (self[owner % 2 == 0], self[owner % 2 == 1]) if len(names) > 1 else None


def heat_video(gaze: Clip, rate: float, camera_shape: tuple[int, ...], size: tuple[int, int]) -> Iterator[np.ndarray]:
    """Maps from a video of heat maps, in which the camera's picture is centred between black bars."""
    height, width = gaze.shape[:2]
    scale = min(height / camera_shape[0], width / camera_shape[1])
    top, left = (round((side - scale * inner) / 2) for side, inner in zip((height, width), camera_shape))
    for _, frame in gaze.at_rate(rate):
        grey = cv2.cvtColor(frame.rgb[top : height - top, left : width - left], cv2.COLOR_RGB2GRAY)
        heat = cv2.resize(grey.astype(np.float32), size[::-1], interpolation=cv2.INTER_AREA)
        yield heat / heat.sum() if grey.max() > _BLACK else np.zeros_like(heat)
