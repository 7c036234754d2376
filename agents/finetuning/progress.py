"""Finding, in the person's play, the gauges on the screen that tell how near a large reward is."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, signal

MAX_GAUGES = 4
JUMP = 0.08
"""A rise of this share of a gauge's range, within one step, is progress. A slower one is only time passing."""
_GAMMA, _TREND = 0.99, 500
_SEED, _MEMBER = 0.3, 0.25
_FEWEST_STEPS, _FEWEST_PIXELS, _FAINT = 1_000, 4, 16


@dataclass(frozen=True)
class Gauge:
    """``frame.ravel() @ pixels - zero`` runs from 0 to 1, and is high before a large reward."""

    pixels: np.ndarray
    zero: float
    counter: bool
    """Whether it rises in jumps, like a count of things collected, and not steadily, like a clock."""


def promise(rewards: np.ndarray) -> np.ndarray:
    """For each step of one game, how much more reward is coming than is usual at that stage, as a logarithm."""
    sizes = np.abs(rewards[rewards != 0])
    if not sizes.size:
        return np.zeros(len(rewards))
    returns = signal.lfilter([1], [1, -_GAMMA], rewards[::-1])[::-1]
    logarithm = np.sign(returns) * np.log1p(np.abs(returns) / np.median(sizes))
    return logarithm - ndimage.uniform_filter1d(logarithm, _TREND)


def _correlation(pixels: np.ndarray, series: np.ndarray) -> np.ndarray:
    centred = (series - series.mean()).astype(np.float32)
    return centred @ pixels / len(series) / (pixels.std(axis=0) + 1e-3) / (centred.std() + 1e-9)


def find_gauges(frames: np.ndarray, promises: np.ndarray, stack: int) -> list[Gauge]:
    """The gauges in uint8 ``[steps, planes, rows, columns]``, the most telling first. Most games have none.

    A gauge starts as a patch of pixels that follow ``promises`` in both halves of the play, which a score's digits
    and passing sprites don't. It then takes in the neighbours that change along with it.
    """
    if len(frames) < _FEWEST_STEPS:
        return []
    shape, half = frames.shape[1:], len(frames) // 2
    pixels = frames.reshape(len(frames), -1).astype(np.float32)
    span = np.ptp(pixels, axis=0)
    early, late = _correlation(pixels[:half], promises[:half]), _correlation(pixels[half:], promises[half:])
    strength = np.minimum(np.abs(early), np.abs(late)) * (early * late > 0) * (span >= _FAINT)
    gauges: list[Gauge] = []
    taken = np.zeros(len(span), bool)
    while len(gauges) < MAX_GAUGES and (seeds := (strength > _SEED) & ~taken).any():
        best = int(np.argmax(strength * seeds))
        members, signs = _patch(seeds, best, shape), np.sign(early)
        if members.sum() >= _FEWEST_PIXELS:
            for _ in range(3):
                likeness = _correlation(pixels, pixels @ (members * signs / span.clip(1)))
                grown = (np.abs(likeness) > _MEMBER) & (span >= _FAINT) & ~taken
                members, signs = _patch(grown | members, best, shape), np.sign(likeness)
            gauges.append(_scaled(pixels, members * signs / span.clip(1), stack))
        taken |= members
    return gauges


def _patch(chosen: np.ndarray, pixel: int, shape: tuple[int, ...]) -> np.ndarray:
    """Those of the ``chosen`` pixels that are joined to ``pixel``. A gap between icons in a row is bridged."""
    bridged = ndimage.binary_dilation(chosen.reshape(shape).any(axis=0), np.ones((1, 3)))
    labels = np.broadcast_to(ndimage.label(bridged, np.ones((3, 3)))[0], shape).ravel()
    return chosen & (labels == labels[pixel])


def _scaled(pixels: np.ndarray, weights: np.ndarray, stack: int) -> Gauge:
    readings = np.lib.stride_tricks.sliding_window_view(pixels @ weights, stack).max(axis=1)
    low, extent = readings.min(), max(np.ptp(readings), 1e-9)
    rises = np.diff(readings).clip(0) / extent
    return Gauge(weights / extent, float(low / extent), bool(rises[rises > JUMP].sum() > 0.75 * rises.sum()))
