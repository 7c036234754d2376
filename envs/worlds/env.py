"""Any Gymnasium environment, made to look like a game."""

from typing import Any

import gymnasium as gym
import numpy as np

from envs.atari.protocol import Protocol
from envs.atari.screen import ScreenEnv
from envs.worlds.spaces import native_action, pixels, plain_actions


class PixelEnv(ScreenEnv):
    """``inner`` with its pixels for observations, a frame skip, and the protocol's sticky actions and cap.

    ``info`` is the environment's own, with ``frames``: its steps in this episode.
    """

    def __init__(
        self,
        inner: gym.Env[Any, Any],
        protocol: Protocol,
        fps: float,
        *,
        frame_skip: int = 1,
        max_of_two: bool = False,
        render_mode: str | None = None,
    ) -> None:
        self.inner, self.protocol = inner, protocol
        self._begin(None, None)  # A render's size is known only once there is one.
        actions = plain_actions(inner.action_space, str(inner))
        super().__init__(self._screen().shape, frame_skip, max_of_two, render_mode, actions, fps)

    def _begin(self, seed: int | None, options: dict[str, Any] | None) -> None:
        self._observation, self._inner_info = self.inner.reset(seed=seed, options=options)
        self._held, self._frames = None, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=None if seed is None else seed + 2**32)  # Apart from the stream that ``inner`` draws on.
        self._begin(seed, options)
        return self._first()

    def _advance(self, action: Any) -> tuple[float, bool, bool]:
        if self._held is None or self.np_random.random() >= self.protocol.sticky:
            self._held = native_action(self.inner.action_space, action)
        self._observation, reward, terminated, truncated, self._inner_info = self.inner.step(self._held)
        self._frames += 1
        return float(reward), bool(terminated), bool(truncated) or self._frames >= self.protocol.max_frames

    def _screen(self) -> np.ndarray:
        return pixels(self.inner, self._observation)

    def _info(self) -> dict[str, Any]:
        return {**self._inner_info, "frames": self._frames}

    def close(self) -> None:
        self.inner.close()
