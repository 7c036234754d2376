"""The stack of recent frames."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np

from envs.errors import check_range
from wrappers.channel import SIZE, ChannelWrapper, Observation, shrink


class FrameStack(ChannelWrapper, gym.utils.RecordConstructorArgs):
    """Adds ``image``: the last ``frames`` frames, ``spacing`` steps apart, oldest first, shrunk to ``size``.

    Each frame is one grey plane, or three with ``colour``. An episode's first frame stands in for those before it.

    >>> env = FrameStack(gym.make("gazegym/Atari-v0", game="pong"))
    >>> env.reset(seed=0)[0]["image"].shape
    (4, 84, 84)
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        *,
        frames: int = 4,
        spacing: int = 1,
        size: tuple[int, int] = SIZE,
        colour: bool = False,
    ) -> None:
        check_range("frames", frames, 1)
        check_range("spacing", spacing, 1)
        gym.utils.RecordConstructorArgs.__init__(self, frames=frames, spacing=spacing, size=size, colour=colour)
        ChannelWrapper.__init__(self, env, "image", (frames * (3 if colour else 1), *size))
        self._spacing, self._size, self._colour = spacing, tuple(size), colour
        self._span = (frames - 1) * spacing + 1
        self._recent: deque[np.ndarray] = deque(maxlen=self._span)

    def channel(self, observation: Observation, first: bool) -> np.ndarray:
        frame = np.ascontiguousarray(shrink(observation["rgb"], self._size, colour=self._colour))
        self._recent.extend([frame] * (self._span if first else 1))
        return np.concatenate(list(self._recent)[:: self._spacing])
