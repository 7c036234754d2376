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


class OpticalFlow(ChannelWrapper, gym.utils.RecordConstructorArgs):
    """Adds ``motion``: the length of Farneback's flow since ``spacing`` steps ago, over its maximum.

    It is zero on an episode's first frame, and whenever nothing has moved.

    >>> env = OpticalFlow(gym.make("gazegym/Atari-v0", game="pong"))
    >>> int(env.reset(seed=0)[0]["motion"].max())
    0
    """

    def __init__(self, env: gym.Env[Any, Any], *, spacing: int = 1, size: tuple[int, int] = SIZE) -> None:
        check_range("spacing", spacing, 1)
        gym.utils.RecordConstructorArgs.__init__(self, spacing=spacing, size=size)
        ChannelWrapper.__init__(self, env, "motion", (1, *size))
        self._spacing, self._size = spacing, tuple(size)
        self._recent: deque[np.ndarray] = deque(maxlen=spacing + 1)
        self._farneback = cv2.FarnebackOpticalFlow.create(3, 0.5, False, 15, 3, 5, 1.1, cv2.OPTFLOW_FARNEBACK_GAUSSIAN)

    def channel(self, observation: Observation, first: bool) -> np.ndarray:
        now = shrink(observation["rgb"], self._size)[0]
        self._recent.extend([now] * (self._spacing + 1 if first else 1))
        if not np.array_equal(self._recent[0], now):
            flow = self._farneback.calc(self._recent[0], now, np.empty((*self._size, 2), np.float32))
            speed = np.sqrt(np.square(flow[..., 0]) + np.square(flow[..., 1]))
            if speed.max() > _STILL:
                return quantise(speed)[None]
        return np.zeros((1, *self._size), np.uint8)
