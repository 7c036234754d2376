"""What the wrappers have in common."""

from abc import ABC, abstractmethod
from typing import Any, SupportsFloat

import cv2
import gymnasium as gym
import numpy as np

Observation = dict[str, np.ndarray]
SIZE = (84, 84)


def shrink(rgb: np.ndarray, size: tuple[int, ...], *, colour: bool = False) -> np.ndarray:
    """An RGB frame as ``[1 or 3, rows, columns]``."""
    if colour:
        return cv2.resize(rgb, size[::-1], interpolation=cv2.INTER_AREA).transpose(2, 0, 1)
    return cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), size[::-1], interpolation=cv2.INTER_AREA)[None]


class ChannelWrapper(gym.Wrapper[Any, Any, Any, Any], ABC):
    """Adds the channel ``name`` to the observations of an RGB environment, or of another such wrapper."""

    def __init__(self, env: gym.Env[Any, Any], name: str, shape: tuple[int, ...]) -> None:
        gym.Wrapper.__init__(self, env)
        space = env.observation_space
        spaces = dict(space.spaces) if isinstance(space, gym.spaces.Dict) else {"rgb": space}
        rgb = spaces.get("rgb")
        if not (isinstance(rgb, gym.spaces.Box) and rgb.dtype == np.uint8 and rgb.shape[2:] == (3,)):
            raise ValueError(f"Expected uint8 [rows, columns, 3] observations, alone or under 'rgb'; got {space}.")
        self._name = name
        self.observation_space = gym.spaces.Dict({**spaces, name: gym.spaces.Box(0, 255, shape, np.uint8)})

    @abstractmethod
    def channel(self, observation: Observation, first: bool) -> np.ndarray:
        """A new array for this observation. ``first`` marks the start of an episode."""

    def _extend(self, inner: Observation | np.ndarray, first: bool) -> Observation:
        observation = dict(inner) if isinstance(inner, dict) else {"rgb": inner}
        observation[self._name] = self.channel(observation, first)
        return observation

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        inner, info = self.env.reset(seed=seed, options=options)
        return self._extend(inner, True), info

    def step(self, action: Any) -> tuple[Observation, SupportsFloat, bool, bool, dict[str, Any]]:
        inner, reward, terminated, truncated, info = self.env.step(action)
        return self._extend(inner, False), reward, terminated, truncated, info
