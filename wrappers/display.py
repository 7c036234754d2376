"""Showing the gaze in ``render()``."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from envs.video.overlay import overlay, peak
from envs.worlds import World
from wrappers.channel import Observation

_SHOWN_ROWS = 640


def annotated(
    rgb: np.ndarray, mask: np.ndarray | None, action: Any = None, score: float | None = None, world: World | None = None
) -> np.ndarray:
    """A frame, enlarged to be watched, with the mask, the point of gaze, the action and the score."""
    gaze = None if mask is None else peak(mask, rgb.shape)
    caption = world.action_name(action) if world and action is not None else action
    return overlay(rgb, mask, max(1, _SHOWN_ROWS // max(rgb.shape)), gaze=gaze, action=caption, score=score)


class ShowGaze(gym.Wrapper[Observation, Any, Observation, Any], gym.utils.RecordConstructorArgs):
    """``render()`` gives the frame with its ``mask``, the point of gaze, the last action and the score so far.

    >>> from gaze import GazeModel
    >>> env = ShowGaze(GazeModel.load("seaquest").wrap(gym.make("gazegym/Atari-v0", game="seaquest")))
    >>> _ = env.reset(seed=0)
    >>> env.render().shape
    (630, 480, 3)
    """

    def __init__(self, env: gym.Env[Any, Any], *, world: World | None = None) -> None:
        if not {"rgb", "mask"} <= getattr(env.observation_space, "spaces", {}).keys():
            raise ValueError(f"Expected 'rgb' and 'mask', from GazeMask; got {env.observation_space}.")
        gym.utils.RecordConstructorArgs.__init__(self, world=world)
        gym.Wrapper.__init__(self, env)
        self._world = world

    @property
    def render_mode(self) -> str:  # type: ignore[override]
        return "rgb_array"

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        self._observation, info = self.env.reset(seed=seed, options=options)
        self._action, self._score = None, 0.0
        return self._observation, info

    def step(self, action: Any) -> tuple[Observation, SupportsFloat, bool, bool, dict[str, Any]]:
        self._observation, reward, terminated, truncated, info = self.env.step(action)
        self._action, self._score = action, self._score + float(reward)
        return self._observation, reward, terminated, truncated, info

    def render(self) -> Any:
        return annotated(self._observation["rgb"], self._observation["mask"], self._action, self._score, self._world)
