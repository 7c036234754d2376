"""Bottom-up saliency as a wrapper."""

from typing import Any

import gymnasium as gym
import numpy as np

from envs.maps import quantise
from wrappers.channel import SIZE, ChannelWrapper, Observation
from wrappers.itti_koch import itti_koch


class IttiKochSaliency(ChannelWrapper, gym.utils.RecordConstructorArgs):
    """Adds ``saliency``: the Itti-Koch map of the colour frame, over its maximum.

    >>> env = IttiKochSaliency(gym.make("gazegym/Atari-v0", game="seaquest"))
    >>> int(env.reset(seed=0)[0]["saliency"].max())
    255
    """

    def __init__(self, env: gym.Env[Any, Any], *, size: tuple[int, int] = SIZE) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, size=size)
        ChannelWrapper.__init__(self, env, "saliency", (1, *size))
        self._size = tuple(size)

    def channel(self, observation: Observation, first: bool) -> np.ndarray:
        return quantise(itti_koch(observation["rgb"], self._size))[None]
