"""Bottom-up saliency after Itti, Koch and Niebur (1998).

Seven features (intensity, red-green, blue-yellow and four orientations) are taken on a nine-level Gaussian pyramid.
Centre levels 2, 3 and 4 are compared with surrounds 3 and 4 levels coarser. Each of the 42 maps passes through the
operator N, which favours maps with one strong peak, and they are summed at level 4 into three conspicuity maps.

Between those steps everything is linear and the maps are tiny, so resampling and filtering are matrices that are
built once for each frame size. Maps are flat, and each ends in a blank row and column: a cell's neighbours are then
at fixed offsets, and many maps go through each step together.
"""

import math
from functools import lru_cache

import cv2
import numpy as np

CENTRES, DELTAS, SUM_LEVEL = (2, 3, 4), (3, 4), 4
_SIGMA, _WAVELENGTH = 2.0, 5.0
GABORS = tuple(
    (kernel := cv2.getGaborKernel((9, 9), _SIGMA, np.pi * turn / 4, _WAVELENGTH, 1.0, 0, cv2.CV_32F)) - kernel.mean()
    for turn in range(4)
)
LONGEST_SIDE = 320
FAINT = 1e-4
"""A map whose peak is below this holds only rounding noise, and N turns it off."""
DARK = 0.1
"""Hue is ignored below this share of a level's greatest intensity."""
LOW_PEAK = 0.1
"""Local maxima below this share of the highest do not count in N."""
_INTO_SUMS = np.tile(np.eye(6, dtype=np.float32)[:, [0, 1, 1, 2, 3, 4, 5]], len(DELTAS))
"""Which sum each contrast joins: intensity, colour, or one of the orientations."""
Shape = tuple[int, int]


def peak_gains(maps: np.ndarray, width: int) -> np.ndarray:
    """The operator N, as a factor for each flat map: it scales to 0–1, then by (1 − mean of the other peaks)²."""
    count, cells = maps.shape
    flat, top = maps.ravel(), maps.max(axis=1)
    across, peak = flat.copy(), (maps >= LOW_PEAK * np.maximum(top, FAINT)[:, None]).ravel()
    np.maximum(across[1:], flat[:-1], out=across[1:])
    np.maximum(across[:-1], flat[1:], out=across[:-1])
    peak &= flat == across
    peak[width:] &= flat[width:] >= across[:-width]
    peak[:-width] &= flat[:-width] >= across[width:]
    peaks = peak.nonzero()[0]
    owner = peaks // cells
    sums, counts = np.bincount(owner, flat[peaks], count).tolist(), np.bincount(owner, None, count).tolist()
    gains = [
        (1 - (total / high - 1) / max(number - 1, 1)) ** 2 / high if high > FAINT else 0
        for high, total, number in zip(top.tolist(), sums, counts)
    ]
    return np.array(gains, np.float32)


def _bordered(matrix: np.ndarray) -> np.ndarray:
    return np.pad(matrix, (0, 1)).astype(np.float32)


def _resampler(source: int, target: int) -> np.ndarray:
    mode = cv2.INTER_AREA if target < source else cv2.INTER_LINEAR
    return _bordered(cv2.resize(np.eye(source, dtype=np.float32), (source, target), interpolation=mode))


def _separable_gabors() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Five kernels down, five across, and the ``[4, 5]`` mixture of their products that equals ``GABORS``."""
    steps = np.arange(9) - 4
    bell, phase = np.exp(-0.5 * (steps / _SIGMA) ** 2), 2 * np.pi * steps / _WAVELENGTH
    wave, diagonal = bell * np.cos(phase), [bell * part(phase / 2**0.5) for part in (np.cos, np.sin)]
    down, across = np.stack([bell, wave, *diagonal, np.ones(9)]), np.stack([wave, bell, *diagonal, np.ones(9)])
    products = (down[:, :, None] * across[:, None]).reshape(5, -1)
    return down, across, np.linalg.lstsq(products.T, np.reshape(GABORS, (4, -1)).T)[0].T.astype(np.float32)


def _filters(kernels: np.ndarray, length: int) -> np.ndarray:
    lines = (cv2.filter2D(np.eye(length), -1, each[:, None], borderType=cv2.BORDER_REPLICATE) for each in kernels)
    return np.stack([_bordered(matrix) for matrix in lines])


class _Pyramid:
    """The layout and the matrices for frames of one size."""

    def __init__(self, finest: Shape) -> None:
        levels = range(CENTRES[0], CENTRES[-1] + DELTAS[-1] + 1)
        self.shapes = {n: tuple(math.ceil(side / 2**k) for side in finest) for k, n in enumerate(levels)}
        edges = np.cumsum([0, *((rows + 1) * (columns + 1) for rows, columns in self.shapes.values())]).tolist()
        self.starts, self.lengths = edges[:-1], np.diff(edges)
        self.parts = dict(zip(levels, map(slice, edges, edges[1:])))
        down, across, self.mixture = _separable_gabors()
        self.gabors = {n: (_filters(down, r), _filters(across, c).mT.copy()) for n, (r, c) in self.shapes.items()}
        moves = [(n + delta, n) for n in CENTRES for delta in DELTAS] + [(n, SUM_LEVEL) for n in CENTRES]
        self.resamplers = {(a, b): tuple(map(_resampler, self.shapes[a], self.shapes[b])) for a, b in moves}

    def resize(self, maps: np.ndarray, source: int, target: int) -> np.ndarray:
        if source == target:
            return maps
        down, across = self.resamplers[source, target]
        wide = maps.reshape(-1, across.shape[1]) @ across.T
        return (down @ wide.reshape(len(maps), -1, len(across))).reshape(len(maps), -1)

    def features(self, level: np.ndarray) -> np.ndarray:
        """``[7, cells]`` for all the levels, from the finest in RGB."""
        rgb = np.zeros((self.lengths.sum(), 3), np.float32)
        for n, (rows, columns) in self.shapes.items():
            level = level if n == CENTRES[0] else cv2.pyrDown(level)
            rgb[self.parts[n]].reshape(rows + 1, columns + 1, 3)[:rows, :columns] = level
        out, terms = np.empty((7, len(rgb)), np.float32), np.empty((5, len(rgb)), np.float32)
        red, green, blue = rgb.T.copy()
        intensity = np.multiply(red + green + blue, 1 / 3, out=out[0])
        lit = intensity > np.repeat(DARK * np.maximum.reduceat(intensity, self.starts), self.lengths)
        scale = lit / (intensity + np.float32(1e-6))
        np.multiply(red - green, scale, out=out[1])
        np.multiply(blue - np.minimum(red, green), scale, out=out[2])
        for n, (down, across) in self.gabors.items():
            picture = intensity[self.parts[n]].reshape(down.shape[1], -1)
            np.matmul(down, picture @ across, out=terms[:, self.parts[n]].reshape(5, *picture.shape))
        np.abs(self.mixture @ terms, out=out[3:])
        return out

    def sums(self, features: np.ndarray, centre: int) -> np.ndarray:
        """One centre level's normalised contrasts, as six flat maps at the level of the sum."""
        fine, width = features[:, self.parts[centre]], self.shapes[centre][1] + 1
        contrasts = np.empty((len(DELTAS), *fine.shape), np.float32)
        for delta, contrast in zip(DELTAS, contrasts):
            np.subtract(
                self.resize(features[:, self.parts[centre + delta]], centre + delta, centre), fine, out=contrast
            )
        maps = np.abs(contrasts, out=contrasts).reshape(-1, fine.shape[1])
        return self.resize((_INTO_SUMS * peak_gains(maps, width)) @ maps, centre, SUM_LEVEL)


_pyramid = lru_cache(8)(_Pyramid)


def itti_koch(rgb: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The saliency of a uint8 RGB frame, as a non-negative float32 map of ``size``."""
    if (factor := LONGEST_SIDE / max(rgb.shape)) < 1:
        smaller = [max(1, round(side * factor)) for side in rgb.shape[1::-1]]
        rgb = cv2.resize(rgb, smaller, interpolation=cv2.INTER_AREA)
    finest = cv2.pyrDown(cv2.pyrDown(rgb)) * np.float32(1 / 255)
    pyramid = _pyramid(finest.shape[:2])
    features, width = pyramid.features(finest), pyramid.shapes[SUM_LEVEL][1] + 1
    total, *others = (pyramid.sums(features, centre) for centre in CENTRES)
    total = sum(others, total)
    total[2] = peak_gains(total[2:], width) @ total[2:]
    saliency = peak_gains(total[:3], width) / 3 @ total[:3]
    return cv2.resize(saliency.reshape(-1, width)[:-1, :-1], size[::-1], interpolation=cv2.INTER_LINEAR)
