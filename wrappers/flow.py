"""Optical flow."""

from collections import deque
from typing import Any

import cv2
import gymnasium as gym
import numpy as np

from envs.errors import check_range
from envs.maps import quantise
from wrappers.channel import SIZE, ChannelWrapper, Observation, shrink

_STILL = 1e-3  # Pixels. Scaling anything slower to the full range would turn rounding noise into motion.

_FULL_SPEED = 0.06  # Of the frame's width. Anything faster is 255.
_WORKING_SIZE = (147, 84)  # Columns and rows. The distances in own_motion are in these pixels.
_VISIBLE = 6  # Grey levels by which a place must change before its flow is believed.


class OpticalFlow(ChannelWrapper, gym.utils.RecordConstructorArgs):
    """Adds ``motion``: the length of Farneback's flow since ``spacing`` steps ago, over its maximum.

    It is zero on an episode's first frame, and whenever nothing has moved. ``steady`` is for a camera that moves: it
    keeps only what moves by itself, on a fixed scale, so that a scene in which nothing does stays dark.

    >>> env = OpticalFlow(gym.make("gazegym/Atari-v0", game="pong"))
    >>> int(env.reset(seed=0)[0]["motion"].max())
    0
    """

    def __init__(
        self, env: gym.Env[Any, Any], *, spacing: int = 1, size: tuple[int, int] = SIZE, steady: bool = False
    ) -> None:
        check_range("spacing", spacing, 1)
        gym.utils.RecordConstructorArgs.__init__(self, spacing=spacing, size=size, steady=steady)
        ChannelWrapper.__init__(self, env, "motion", (1, *size))
        self._spacing, self._size, self._steady = spacing, tuple(size), steady
        self._recent: deque[np.ndarray] = deque(maxlen=spacing + 1)
        self._farneback = cv2.FarnebackOpticalFlow.create(3, 0.5, False, 15, 3, 5, 1.1, cv2.OPTFLOW_FARNEBACK_GAUSSIAN)

    def channel(self, observation: Observation, first: bool) -> np.ndarray:
        now = shrink(observation["rgb"], self._size)[0]
        self._recent.extend([now] * (self._spacing + 1 if first else 1))
        if not np.array_equal(self._recent[0], now):
            if self._steady:
                return own_motion(self._recent[0], now)[None]
            flow = self._farneback.calc(self._recent[0], now, np.empty((*self._size, 2), np.float32))
            speed = np.sqrt(np.square(flow[..., 0]) + np.square(flow[..., 1]))
            if speed.max() > _STILL:
                return quantise(speed)[None]
        return np.zeros((1, *self._size), np.uint8)


def own_motion(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """How far each place in the grey frame ``now`` has moved since ``before``, beyond what the camera explains.

    The result is uint8 and grows with the square root of the distance, so that slow movement shows too.
    """
    size = now.shape[::-1]
    before, now = (cv2.resize(grey, _WORKING_SIZE, interpolation=cv2.INTER_AREA) for grey in (before, now))
    tracker = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)  # It follows longer steps than Farneback.
    tracker.setFinestScale(0)
    back, forth = tracker.calc(now, before, None), tracker.calc(before, now, None)
    places = np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in now.shape[::-1])))
    # Flow that does not lead back to where it began is a guess: the place was hidden, or the scene was cut.
    miss = _length(back + cv2.remap(forth, places + back, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))
    trust = np.exp(-np.square(miss / (0.5 + 0.25 * _length(back))))
    camera, zoom = _camera_flow(places, back, trust)

    # A camera that drives forward spreads near things faster than far ones, but always along the same rays.
    own, rays = back - camera, zoom * (places - places[-1, -1] / 2)
    own -= rays * np.clip(_dot(own, rays) / (_dot(rays, rays) + 1e-6), -1, 2)[..., None]
    speed = np.maximum(_length(own) - 0.15 * _length(camera) - 0.1, 0) / (_FULL_SPEED * now.shape[1])

    expected = now.copy()  # What has only just come into view is taken as unchanged.
    cv2.remap(before, places + camera, None, cv2.INTER_LINEAR, expected, cv2.BORDER_TRANSPARENT)
    change = cv2.blur(cv2.absdiff(now, expected).astype(np.float32), (3, 3))
    levels = 255 * np.sqrt(np.minimum(speed, 1)) * trust * np.minimum(change / _VISIBLE, 1) ** 2
    return cv2.resize((levels + 0.5).astype(np.uint8), size)


def _camera_flow(places: np.ndarray, flow: np.ndarray, trust: np.ndarray) -> tuple[np.ndarray, float]:
    """The affine flow that most of the frame agrees with, and its rate of zoom."""
    design = np.dstack([places, np.ones_like(trust)])
    rows, sampled, prior = design[::3, ::3].reshape(-1, 3), flow[::3, ::3].reshape(-1, 2), trust[::3, ::3].ravel()
    errors = _length(sampled - np.median(sampled, axis=0))
    for _ in range(6):
        weights = (prior / (1 + np.square(errors / (np.median(errors) + 0.05))))[:, None]
        affine = np.linalg.lstsq(rows * weights, sampled * weights)[0].astype(np.float32)
        errors = _length(sampled - rows @ affine)
    return cv2.transform(places, affine.T), float(affine[0, 0] + affine[1, 1]) / 2


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[..., 0] * second[..., 0] + first[..., 1] * second[..., 1]


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(_dot(vectors, vectors))
