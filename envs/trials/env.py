"""A recorded trial as an environment."""

from pathlib import Path
from typing import Any, Protocol

import numpy as np

from envs.atari.protocol import FRAMES_PER_SECOND
from envs.atari.screen import ScreenEnv
from envs.maps import on_screen
from envs.trials.labels import Labels
from envs.trials.search import open_trial
from envs.worlds import World


class Footage(Protocol):
    """Labels and their frames: a ``Recording``, or an exact replay of one."""

    @property
    def labels(self) -> Labels: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def world(self) -> World | None: ...

    def frame(self, index: int) -> np.ndarray: ...


class TrialEnv(ScreenEnv):
    """Shows what the person saw, whatever action it is given. Each game in the trial is an episode.

    ``info`` describes the observation that it comes with: ``frame`` (from 0), ``action`` (what the person did next,
    or if unknown -1, or NaNs for continuous actions) and ``gaze`` (on-screen x, y samples in frame pixels). A seeded
    reset opens the first game and a plain one the next; ``options={"frame": i}`` opens any frame.
    """

    def __init__(
        self,
        trial: str | Path | Footage,
        *,
        frame_skip: int = 1,
        max_of_two: bool = False,
        render_mode: str | None = None,
    ) -> None:
        self.footage: Footage = open_trial(trial).read() if isinstance(trial, str | Path) else trial
        labels = self.footage.labels
        self._bounds = np.append(labels.episode_starts(), len(labels))
        self._rewards, self._actions = np.nan_to_num(labels.reward), labels.action
        self._index = self._end = 0
        self._decoded = -1, np.empty(0)
        world = self.footage.world
        actions, fps = (world.actions, world.fps) if world else (None, FRAMES_PER_SECOND)
        super().__init__(self.footage.shape, frame_skip, max_of_two, render_mode, actions, fps)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        frames = len(self._actions)
        self._index = (options or {}).get("frame", self._end % frames if seed is None else 0)
        if not 0 <= self._index < frames:
            raise ValueError(f"Expected a frame from 0 to {frames - 1}, got {self._index}.")
        self._end = int(self._bounds[np.searchsorted(self._bounds, self._index, side="right")])
        return self._first()

    def _advance(self, action: Any) -> tuple[float, bool, bool]:
        reward = float(self._rewards[self._index])
        moved, self._index = self._index + 1 < self._end, min(self._index + 1, self._end - 1)
        if self._index + 1 < self._end:
            return reward, False, False
        # The last frame has no step of its own, so its reward is paid on arrival.
        out_of_frames = self._end == len(self._actions)
        return reward + moved * float(self._rewards[self._index]), not out_of_frames, out_of_frames

    def _screen(self) -> np.ndarray:
        if self._decoded[0] != self._index:
            self._decoded = self._index, self.footage.frame(self._index)
        return self._decoded[1]

    def _info(self) -> dict[str, Any]:
        gaze = on_screen(self.footage.labels.gaze(self._index), self._shown.shape)
        action = self._actions[self._index]
        action = action.astype(np.float32) if action.ndim else -1 if np.isnan(action) else int(action)
        return {"frame": self._index, "action": action, "gaze": gaze}
