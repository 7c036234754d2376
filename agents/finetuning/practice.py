"""Episodes shaped for learning. No reported score is ever played through this wrapper."""

from collections.abc import Sequence
from typing import Any, SupportsFloat

import ale_py
import gymnasium as gym
import numpy as np


class Practice(gym.Wrapper[Any, Any, Any, Any]):
    """Rewards become their sign, a lost life ends the episode, and some episodes start from a person's ``states``.

    A game from the beginning goes on, in the next episode, after a lost life. One from a state does not. Early states
    are drawn more often than late ones, since they are closer to what the agent will meet.
    """

    def __init__(self, env: gym.Env[Any, Any], *, states: Sequence[ale_py.ALEState] = (), share: float = 0.5) -> None:
        super().__init__(env)
        self._states, self._share = states, share
        self._paused: tuple[Any, dict[str, Any]] | None = None
        self._from_state, self._lives = False, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if self._paused and seed is None:
            observation, info = self._paused
        else:
            observation, info = self.env.reset(seed=seed)
            self._from_state = bool(self._states) and self.np_random.random() < self._share
            if self._from_state:
                state = self._states[int(len(self._states) * self.np_random.random() ** 2)]
                observation, info = self.env.reset(options={"state": state})
        self._paused, self._lives = None, info["lives"]
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        died, self._lives = info["lives"] < self._lives, info["lives"]
        if died and not (terminated or truncated or self._from_state):
            self._paused = observation, dict(info)
        return observation, float(np.sign(float(reward))), terminated or died, truncated, info
