"""How far an environment moves at a step, which decides what a stack of its frames shows."""

from collections.abc import Iterator
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from envs.errors import UserError


def _layers(env: gym.Env[Any, Any]) -> Iterator[gym.Env[Any, Any]]:
    yield env
    if isinstance(env, gym.Wrapper):
        yield from _layers(env.env)


def emulator_frames(env: gym.Env[Any, Any]) -> int | None:
    """The frames that pass at a step of a game or a trial, ours or ALE's own. None for any other environment."""
    base = env.unwrapped
    frames = getattr(base, "_frameskip", None)
    if isinstance(frames, tuple):
        raise UserError(f"{base} skips a random number of frames. Make it with frameskip=1.")
    if frames is not None:
        for layer in _layers(env):
            if isinstance(layer, gym.Wrapper):  # Gymnasium's and SB3's wrappers that repeat an action.
                frames *= vars(layer).get("frame_skip") or vars(layer).get("_skip") or 1
    return frames


class MaxOfTwo(gym.Wrapper[np.ndarray, Any, np.ndarray, Any], gym.utils.RecordConstructorArgs):
    """Makes one of our games or trials show, or not show, the maximum of its last two frames."""

    def __init__(self, env: gym.Env[Any, Any], *, on: bool) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, on=on)
        gym.Wrapper.__init__(self, env)
        self._on = on

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        self.env.set_wrapper_attr("max_of_two", self._on)
        return self.env.step(action)
