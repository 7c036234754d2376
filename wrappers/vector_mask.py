"""The gaze mask for many environments at once."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from wrappers.channel import SIZE, Observation


class VectorGazeMask(gym.vector.VectorWrapper):
    """Adds ``mask`` to a vector environment's observations, with one prediction a step for all its games.

    ``masker`` takes the ``channels`` as arrays and returns uint8 ``[n, 1, rows, columns]``. If ``info["shown"]`` says
    which games have changed, the others are left out.
    """

    def __init__(
        self,
        env: gym.vector.VectorEnv[Any, Any, Any],
        *,
        masker: Callable[[Observation], np.ndarray],
        channels: Sequence[str] = ("image",),
        size: tuple[int, int] = SIZE,
    ) -> None:
        super().__init__(env)
        spaces = getattr(env.single_observation_space, "spaces", {})
        if not set(channels) <= set(spaces):
            raise ValueError(f"Expected observations with {', '.join(channels)}; got {env.single_observation_space}.")
        self.single_observation_space = gym.spaces.Dict(
            {**spaces, "mask": gym.spaces.Box(0, 255, (1, *size), np.uint8)}
        )
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)
        self._masker, self._channels = masker, channels
        self._masks = np.zeros((env.num_envs, 1, *size), np.uint8)

    def _extend(self, batch: Observation, info: dict[str, Any]) -> Observation:
        rows = slice(None) if np.all(info.get("shown", True)) else info["shown"]
        self._masks[rows] = self._masker({name: batch[name][rows] for name in self._channels})
        return {**batch, "mask": self._masks.copy()}

    def reset(self, **keywords: Any) -> tuple[Observation, dict[str, Any]]:
        batch, info = self.env.reset(**keywords)
        return self._extend(batch, info), info

    def step(self, actions: Any) -> tuple[Observation, Any, Any, Any, dict[str, Any]]:
        batch, rewards, terminated, truncated, info = self.env.step(actions)
        return self._extend(batch, info), rewards, terminated, truncated, info
