"""Frame skipping, shared by live games and recordings so that both give the same observations."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np

from envs.atari.games import ACTIONS
from envs.atari.protocol import FRAMES_PER_SECOND
from envs.errors import check_range


class ScreenEnv(gym.Env[np.ndarray, Any], ABC):
    """An environment whose step advances a screen by ``frame_skip`` emulator frames."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": FRAMES_PER_SECOND}  # noqa: RUF012

    def __init__(
        self,
        shape: tuple[int, ...],
        frame_skip: int,
        max_of_two: bool,
        render_mode: str | None,
        actions: gym.Space[Any] | None = None,
        fps: float = FRAMES_PER_SECOND,
    ) -> None:
        """Without ``actions`` and ``fps``, they are the joystick's and the television's."""
        check_range("frame_skip", frame_skip, 1)
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = gym.spaces.Discrete(len(ACTIONS)) if actions is None else actions
        self.frame_skip, self.max_of_two, self.render_mode = frame_skip, max_of_two, render_mode
        self.metadata = {**self.metadata, "render_fps": fps / frame_skip}
        self._shown = np.zeros(shape, np.uint8)

    @property
    def _frameskip(self) -> int:
        """ALE's name for it, which ``AtariPreprocessing`` reads."""
        return self.frame_skip

    @abstractmethod
    def _advance(self, action: Any) -> tuple[float, bool, bool]:
        """Move one emulator frame on; return the reward, terminated and truncated."""

    @abstractmethod
    def _screen(self) -> np.ndarray:
        """The current emulator frame. It is never written to."""

    @abstractmethod
    def _info(self) -> dict[str, Any]: ...

    def _first(self) -> tuple[np.ndarray, dict[str, Any]]:
        self._shown = self._screen()
        return self._shown.copy(), self._info()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if isinstance(self.action_space, gym.spaces.Discrete):
            if not 0 <= action < self.action_space.n:
                raise ValueError(f"Expected an action from 0 to {self.action_space.n - 1}, got {action}.")
            action = int(action)
        total, before = 0.0, None
        for left in reversed(range(self.frame_skip)):
            if left == 0 and self.max_of_two:
                before = self._screen()
            reward, terminated, truncated = self._advance(action)
            total += reward
            if terminated or truncated:
                break
        self._shown = self._screen() if before is None else np.maximum(before, self._screen())
        return self._shown.copy(), total, terminated, truncated, self._info()

    def render(self) -> Any:
        return self._shown.copy() if self.render_mode == "rgb_array" else None
