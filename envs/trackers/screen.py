"""From an eye tracker's coordinates to the pixels of a picture."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from envs.errors import UserError

Units = Literal["pixels", "normalised", "percent", "degrees"]
Origin = Literal["top-left", "bottom-left", "centre"]


@dataclass(frozen=True)
class Screen:
    size: tuple[float, float]
    """The display's width and height in pixels."""
    area: tuple[float, float, float, float] | None = None
    """Where the game was: left, top, width and height in pixels from the top left. None means the whole display."""
    units: Units = "pixels"
    """``normalised`` is a share of the display's width and height; ``degrees`` are measured from its centre."""
    origin: Origin = "top-left"
    """From the bottom left or the centre, y runs upwards."""
    width_cm: float | None = None
    distance_cm: float | None = None
    pixels_per_degree: tuple[float, float] | None = None
    """As the tracker reports it. The two lengths above take precedence."""

    def __post_init__(self) -> None:
        lengths = [length for length in (self.width_cm, self.distance_cm) if length is not None]
        if not all(0 < value < math.inf for value in (*self.size, *(self.area or ())[2:], *lengths)):
            raise UserError("The screen's and the game area's sizes, and the viewing distance, must be positive.")
        if len(lengths) == 1 or (self.units == "degrees" and not lengths):
            raise UserError("Give both --screen-cm and --distance-cm: visual degrees are worked out from the two.")

    @property
    def _distance(self) -> float | None:
        """From the eye to the display, in pixels."""
        return self.distance_cm * self.size[0] / self.width_cm if self.distance_cm and self.width_cm else None

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """``[n, 2]`` tracker coordinates as the display's pixels from its top left."""
        size, up = np.array(self.size), np.array([1, 1 if self.origin == "top-left" else -1])
        if self.units == "degrees":
            return size / 2 + up * np.tan(np.radians(points)) * self._distance
        zero = {"top-left": (0, 0), "bottom-left": (0, 1), "centre": (0.5, 0.5)}[self.origin]
        return size * zero + points * (up * {"pixels": 1, "normalised": size, "percent": size / 100}[self.units])

    def to_frame(self, points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """``[n, 2]`` tracker coordinates as x and y in a frame of ``shape``. Some may lie outside it.

        >>> Screen((800, 600), units="normalised", origin="bottom-left").to_frame(np.array([[0.5, 1.0]]), (210, 160))
        array([[80.,  0.]])
        """
        left, top, *extent = self.area or (0, 0, *self.size)
        return (self.to_pixels(points) - (left, top)) / extent * shape[1::-1]

    def degree(self, shape: tuple[int, ...]) -> tuple[float, float] | None:
        """Frame pixels in one visual degree, across and down, if the geometry is known."""
        pixels = (self._distance * math.tan(math.radians(1)),) * 2 if self._distance else self.pixels_per_degree
        if pixels is None:
            return None
        width, height = (self.area or (0, 0, *self.size))[2:]
        return pixels[0] * shape[1] / width, pixels[1] * shape[0] / height
