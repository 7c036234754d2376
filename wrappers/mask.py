"""The gaze mask."""

import pkgutil
from collections.abc import Callable
from typing import Any

import cv2
import gymnasium as gym
import numpy as np

from envs.maps import quantise
from wrappers.channel import SIZE, ChannelWrapper, Observation

Predictor = Callable[[Observation], np.ndarray]


class GazeMask(ChannelWrapper, gym.utils.RecordConstructorArgs):
    """Adds ``mask``: a predicted gaze map over its maximum.

    ``predictor`` takes the observation and returns a non-negative map of any size that covers the frame. If it has a
    ``reset`` method, that is called when an episode starts. So that a spec can be stored as JSON, ``predictor`` may
    instead name a factory as ``"module:name"``, which is called with ``options``.

    >>> env = GazeMask(gym.make("gazegym/Atari-v0", game="pong"), predictor=lambda o: o["rgb"].mean(axis=2))
    >>> mask = env.reset(seed=0)[0]["mask"]
    >>> mask.shape, int(mask.max())
    ((1, 84, 84), 255)
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        *,
        predictor: Predictor | str,
        options: dict[str, Any] | None = None,
        size: tuple[int, int] = SIZE,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, predictor=predictor, options=options, size=size)
        ChannelWrapper.__init__(self, env, "mask", (1, *size))
        self.predictor = pkgutil.resolve_name(predictor)(**options or {}) if isinstance(predictor, str) else predictor
        self._size = tuple(size)

    def channel(self, observation: Observation, first: bool) -> np.ndarray:
        if first and hasattr(self.predictor, "reset"):
            self.predictor.reset()
        heat = np.asarray(self.predictor(observation), np.float32)
        if heat.ndim != 2 or not (heat.min() >= 0 and np.isfinite(heat.max())):
            raise ValueError(f"Expected a finite, non-negative 2-D map; got shape {heat.shape}, least {heat.min()}.")
        if heat.shape != self._size:
            mode = cv2.INTER_AREA if heat.shape > self._size else cv2.INTER_LINEAR
            heat = cv2.resize(heat, self._size[::-1], interpolation=mode)
        return quantise(heat)[None]
