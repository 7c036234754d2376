"""Where people looked in a clip, as maps: from a table of fixations, or from a video of heat maps as in BDD-A."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import cv2
import numpy as np

from envs.common.tables import Table, read_text
from envs.errors import UserError
from envs.maps import is_on_screen
from envs.video.reader import Clip

MAP_SIZE = (36, 64)
SIGMA_SPACE = 25 / 1024
"""As a share of the frame's width."""
SIGMA_TIME = 4 / 29
"""Seconds: four frames at the rate at which the paper's clips were shown."""
_BLACK = 8  # Compression leaves a few grey levels in a frame without gaze.


@dataclass(frozen=True)
class Fixations:
    """One clip's fixations. Without times, each holds from start to end."""

    points: np.ndarray
    """``[n, 2]``: x and y in the pixels of the upright picture."""
    start: np.ndarray
    end: np.ndarray
    subject: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "Fixations":
        return Fixations(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @classmethod
    def join(cls, parts: Sequence["Fixations"], *, timeless: bool) -> "Fixations":
        """Several lists as one. On a still, when each fixation fell does not matter."""
        points, start, end, subject = (np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls))
        always = np.full(len(points), np.inf)
        return cls(points, -always, always, subject) if timeless else cls(points, start, end, subject)

    def at(self, time: float) -> np.ndarray:
        return self.points[(self.start <= time) & (time < self.end)]

    def heat(self, time: float, shape: tuple[int, ...], size: tuple[int, int] = MAP_SIZE) -> np.ndarray:
        """The fixations under a space-time Gaussian, summing to 1; all zeros if none is near ``time``."""
        from scipy.special import ndtr

        near = (self.start < time + 3 * SIGMA_TIME) & (self.end > time - 3 * SIGMA_TIME)
        chosen = self[near & is_on_screen(self.points, shape)]
        weights = ndtr((chosen.end - time) / SIGMA_TIME) - ndtr((chosen.start - time) / SIGMA_TIME)
        # Each cell gets the Gaussian's integral over it, as if the map were drawn at full size and then shrunk.
        rows, columns = (
            np.diff(ndtr((np.linspace(0, length, cells + 1) - centres[:, None]) / (SIGMA_SPACE * shape[1])))
            for length, cells, centres in zip(shape, size, chosen.points.T[::-1])
        )
        density = (rows.T * weights) @ columns
        return (density / (density.sum() or 1)).astype(np.float32)

    def halves(self) -> tuple["Fixations", "Fixations"] | None:
        """The observers in two groups, if there are several."""
        names, owner = np.unique(self.subject, return_inverse=True)
        return (self[owner % 2 == 0], self[owner % 2 == 1]) if len(names) > 1 else None


def read_fixations(path: Path) -> dict[str, Fixations]:
    """A ``fixations.csv``, by clip: the columns clip, x and y; for video also start_ms and duration_ms; and subject."""
    table = Table(read_text(path), str(path), ["clip", "x", "y"])
    timed = [table.position(column) is not None for column in ("start_ms", "duration_ms")]
    if timed[0] != timed[1]:
        raise UserError(f"{path} has only one of the columns start_ms and duration_ms. Add the other.")
    numbers, subjects = defaultdict(list), defaultdict(list)
    for row in table:
        x, y = table.number(row, "x"), table.number(row, "y")
        start, end = -math.inf, math.inf
        if timed[0]:
            start = table.number(row, "start_ms") / 1000
            end = start + table.number(row, "duration_ms") / 1000
            if end < start:
                raise table.error("has a negative duration_ms. Correct it.")
        if not any(map(math.isnan, (x, y, start, end))):
            if not (clip := table.text(row, "clip")):
                raise table.error("has no clip. Name the file that each fixation belongs to.")
            numbers[clip].append((x, y, start, end))
            subjects[clip].append(table.text(row, "subject").casefold())
    if not numbers:
        raise UserError(f"{path} has no fixations below its header. Export it again.")
    arrays = {clip: np.array(rows) for clip, rows in numbers.items()}
    return {clip: Fixations(a[:, :2], a[:, 2], a[:, 3], np.array(subjects[clip])) for clip, a in arrays.items()}


def heat_video(gaze: Clip, rate: float, camera_shape: tuple[int, ...], size: tuple[int, int]) -> Iterator[np.ndarray]:
    """Maps from a video of heat maps, in which the camera's picture is centred between black bars."""
    height, width = gaze.shape[:2]
    scale = min(height / camera_shape[0], width / camera_shape[1])
    top, left = (round((side - scale * inner) / 2) for side, inner in zip((height, width), camera_shape))
    for _, frame in gaze.at_rate(rate):
        grey = cv2.cvtColor(frame.rgb[top : height - top, left : width - left], cv2.COLOR_RGB2GRAY)
        heat = cv2.resize(grey.astype(np.float32), size[::-1], interpolation=cv2.INTER_AREA)
        yield heat / heat.sum() if grey.max() > _BLACK else np.zeros_like(heat)
