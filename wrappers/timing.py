"""How far an environment moves at a step, which decides what a stack of its frames shows."""

from collections.abc import Iterator
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from envs.atari.screen import ScreenEnv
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


class _Tap:
    """Stands in for an emulator, and keeps the screen from before its last frame."""

    def __init__(self, ale: Any) -> None:
        self.ale, self.before = ale, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self.ale, name)

    def act(self, *arguments: Any) -> Any:
        self.before = self.ale.getScreenRGB()
        return self.ale.act(*arguments)


class MaxOfTwo(gym.Wrapper[np.ndarray, Any, np.ndarray, Any], gym.utils.RecordConstructorArgs):
    """Makes a game or a trial, ours or ALE's own, show the maximum of its last two frames, or not."""

    def __init__(self, env: gym.Env[Any, Any], *, on: bool) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, on=on)
        gym.Wrapper.__init__(self, env)
        self._on = on

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        base: Any = self.unwrapped
        if isinstance(base, ScreenEnv):
            base.max_of_two = self._on
        if isinstance(base, ScreenEnv) or not self._on:
            return self.env.step(action)
        base.ale = tap = _Tap(base.ale)  # ALE's environment skips frames in a loop that offers no other way in.
        try:
            frame, reward, terminated, truncated, info = self.env.step(action)
        finally:
            base.ale = tap.ale
        if np.array_equal(frame, base.ale.getScreenRGB()):  # Otherwise a wrapper has made the frame its own.
            frame = np.maximum(frame, tap.before)
        return frame, reward, terminated, truncated, info
