"""Bottom-up saliency after Itti, Koch and Niebur (1998).

Seven features (intensity, red-green, blue-yellow and four orientations) are taken on a nine-level Gaussian pyramid.
Centre levels 2, 3 and 4 are compared with surrounds 3 and 4 levels coarser. Each of the 42 maps passes through the
operator N, which favours maps with one strong peak, and they are summed at level 4 into three conspicuity maps.

Between those steps everything is linear and the maps are tiny, so resampling and filtering are matrices that are
built once for each frame size, and all the maps of a level go through each step together.
"""

from functools import lru_cache

import cv2
import numpy as np

CENTRES, DELTAS, SUM_LEVEL = (2, 3, 4), (3, 4), 4
GABORS = tuple(
    (kernel := cv2.getGaborKernel((9, 9), 2.0, np.pi * turn / 4, 5.0, 1.0, 0, cv2.CV_32F)) - kernel.mean()
    for turn in range(4)
)
LONGEST_SIDE = 320
FAINT = 1e-4
"""A map whose peak is below this holds only rounding noise, and N turns it off."""
DARK = 0.1
"""Hue is ignored below this share of a level's greatest intensity."""
LOW_PEAK = 0.1
"""Local maxima below this share of the highest do not count in N."""
_NEIGHBOURS = np.ones((3, 3), np.uint8)


def features(level: np.ndarray) -> np.ndarray:
    """``[7, rows, columns]`` from one RGB level of the pyramid."""
    out = np.empty((7, *level.shape[:2]), np.float32)
    red, green, blue = cv2.split(level)
    intensity = np.multiply(red + green + blue, 1 / 3, out=out[0])
    scale = (intensity > DARK * intensity.max()) / (intensity + np.float32(1e-6))
    np.multiply(red - green, scale, out=out[1])
    np.multiply(blue - np.minimum(red, green), scale, out=out[2])
    for kernel, response in zip(GABORS, out[3:]):
        cv2.filter2D(intensity, -1, kernel, dst=response, borderType=cv2.BORDER_REPLICATE)
    np.abs(out[3:], out=out[3:])
    return out


def normalise(maps: np.ndarray) -> np.ndarray:
    """The operator N on non-negative ``[n, rows, columns]``: scale to 0–1, then by (1 − mean of other peaks)²."""
    count, rows, columns = maps.shape
    top = maps.reshape(count, -1).max(axis=1)
    # One dilation serves all maps: they are stacked with a row between them that holds the floor for peaks.
    tall = np.empty((count, rows + 1, columns), np.float32)
    tall[:, rows] = 0
    scaled = np.multiply(maps, ((top > FAINT) / np.maximum(top, FAINT))[:, None, None], out=tall[:, :rows])
    flat = tall.reshape(-1, columns)
    peaks = np.flatnonzero(flat >= cv2.max(cv2.dilate(flat, _NEIGHBOURS), LOW_PEAK))
    owner = peaks // ((rows + 1) * columns)
    others = (np.bincount(owner, flat.ravel()[peaks], count) - 1) / np.maximum(np.bincount(owner, None, count) - 1, 1)
    return scaled * np.square(1 - others).astype(np.float32)[:, None, None]


@lru_cache(256)
def _resampler(source: int, target: int) -> np.ndarray:
    mode = cv2.INTER_AREA if target < source else cv2.INTER_LINEAR
    return cv2.resize(np.eye(source, dtype=np.float32), (source, target), interpolation=mode)


def _resize(maps: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    count, rows, columns = maps.shape
    if (rows, columns) == size:
        return maps
    wide = maps.reshape(-1, columns) @ _resampler(columns, size[1]).T
    return _resampler(rows, size[0]) @ wide.reshape(count, rows, -1)


def itti_koch(rgb: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The saliency of a uint8 RGB frame, as a non-negative float32 map of ``size``."""
    if (factor := LONGEST_SIDE / max(rgb.shape)) < 1:
        smaller = [max(1, round(side * factor)) for side in rgb.shape[1::-1]]
        rgb = cv2.resize(rgb, smaller, interpolation=cv2.INTER_AREA)
    level = cv2.pyrDown(cv2.pyrDown(rgb)) * np.float32(1 / 255)
    pyramid = {}
    for index in range(CENTRES[0], CENTRES[-1] + DELTAS[-1] + 1):
        pyramid[index], level = features(level), cv2.pyrDown(level)
    total = np.zeros_like(pyramid[SUM_LEVEL])
    for centre in CENTRES:
        fine = pyramid[centre]
        contrasts = np.concatenate([_resize(pyramid[centre + delta], fine.shape[1:]) - fine for delta in DELTAS])
        normalised = normalise(np.abs(contrasts, out=contrasts))
        total += _resize(normalised[:7] + normalised[7:], total.shape[1:])
    conspicuity = np.stack([total[0], total[1] + total[2], normalise(total[3:]).sum(axis=0)])
    return cv2.resize(normalise(conspicuity).mean(axis=0), size[::-1], interpolation=cv2.INTER_LINEAR)
