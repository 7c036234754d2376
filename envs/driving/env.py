"""A driving clip as an environment."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from envs.driving.attention import MAP_SIZE, heat_video
from envs.driving.dataset import WatchedClip, watched_clip
from envs.errors import check_range
from envs.maps import on_screen
from envs.video.decoding import Frame
from envs.video.reader import Clip

RATE = 3.0


class DrivingClipEnv(gym.Env[np.ndarray, Any]):
    """Streams a video, a folder of frames (shown at ``fps``) or a still, ``rate`` observations a second.

    There is one action and no reward. The last observation comes with ``terminated``; a clip of one observation
    shows it again on its first step, with ``info["repeat"]`` set. ``info["time"]`` is in seconds. If the clip lies in
    a data set, ``info["map"]`` is the human map (summing to 1, or all zeros where nobody's gaze was recorded), and
    with a table of fixations ``info["gaze"]`` has the x, y points that are held at that time.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": RATE}  # noqa: RUF012

    def __init__(
        self,
        clip: str | Path | WatchedClip,
        *,
        rate: float = RATE,
        fps: float = 30,
        map_size: tuple[int, int] = MAP_SIZE,
        render_mode: str | None = None,
    ) -> None:
        check_range("rate", rate, 0.001, 1000)
        self.watched = clip if isinstance(clip, WatchedClip) else watched_clip(Path(clip))
        self.clip, self.rate, self.render_mode = Clip(self.watched.path, fps), rate, render_mode
        self.fixations = self.watched.fixations(self.clip)
        self._gaze_video = self.watched.open_gaze_video(self.clip)
        self._map_size = map_size[0], map_size[1]
        self.metadata = {**self.metadata, "render_fps": rate}
        self.observation_space = gym.spaces.Box(0, 255, self.clip.shape, np.uint8)
        self.action_space = gym.spaces.Discrete(1)
        self._frames: Iterator[tuple[float, Frame]] = iter(())
        self._maps: Iterator[np.ndarray] = iter(())

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._frames = self.clip.at_rate(self.rate)
        if self._gaze_video:
            self._maps = heat_video(self._gaze_video, self.rate, self.clip.shape, self._map_size)
        self._next: tuple[float, Frame] | None = next(self._frames)
        observation, _, _, _, info = self.step(0)
        return observation, info

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        repeat = self._next is None
        if self._next is not None:
            (time, self._frame), self._next = self._next, next(self._frames, None)
            self._info: dict[str, Any] = {"time": time}
            if (fixations := self.fixations) is not None:
                self._info["map"] = fixations.heat(time, self.clip.shape, self._map_size)
                self._info["gaze"] = on_screen(fixations.at(time), self.clip.shape)
            elif self._gaze_video:
                self._info["map"] = next(self._maps, np.zeros(self._map_size, np.float32))
        return self._frame.rgb.copy(), 0.0, self._next is None, False, {**copy.deepcopy(self._info), "repeat": repeat}

    def render(self) -> Any:
        return self._frame.rgb.copy() if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._frames = self._maps = iter(())


def episode(env: gym.Env[Any, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each observation of a clip once, with its info, through whatever wrappers ``env`` has."""
    yield env.reset()
    over = False
    while not over:
        observation, _, over, _, info = env.step(0)
        if not info["repeat"]:
            yield observation, info
