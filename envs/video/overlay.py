"""Drawing gaze over a frame."""

import cv2
import numpy as np

from envs.maps import quantise

GAME_ZOOM = 3
_LEVELS = np.linspace(0, 1, 256)[:, None]
_OPACITY = 0.55 * np.clip((_LEVELS - 0.03) / 0.4, 0, 1)
_COLOURS = np.concatenate([np.full_like(_LEVELS, 255), 30 + 225 * _LEVELS**1.5, 90 * _LEVELS**4], axis=1)
_ADDED = (_COLOURS * _OPACITY).round().astype(np.uint8)
_KEPT = (255 * (1 - _OPACITY)).round().astype(np.uint8).repeat(3, axis=1)


def overlay(rgb: np.ndarray, heat: np.ndarray, zoom: int = 1) -> np.ndarray:
    """The frame with a map over it, from clear through red to yellow. ``zoom`` enlarges it without blur."""
    if zoom > 1:
        rgb = cv2.resize(rgb, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST)
    size = rgb.shape[1::-1]
    levels = quantise(cv2.resize(heat.astype(np.float32), (160, 160), interpolation=cv2.INTER_CUBIC).clip(0))
    kept, added = (cv2.resize(table.take(levels, axis=0), size) for table in (_KEPT, _ADDED))
    return cv2.add(cv2.multiply(rgb, kept, dst=kept, scale=1 / 255), added, dst=added)
