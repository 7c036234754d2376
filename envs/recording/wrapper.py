"""Saving whatever is played in an environment as a trial."""

import os
import time
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from envs.common.files import check_writable
from envs.errors import UserError
from envs.recording.writer import TrialWriter
from envs.trials.frames import MAX_SIDE, encode
from envs.trials.labels import MAX_FRAMES, Values, action_fault
from envs.trials.trial import EYE_TRACKER, NO_POINTER, Facts
from envs.worlds import World, world_of
from envs.worlds.spaces import is_rgb, pixels, plain_action

_SYNC_SECONDS = 0.5


class _Take:
    """One trial in the making. It is apart from the wrapper, so that it can be finished when that is gone."""

    def __init__(self, folder: Path, facts: Facts, extra: dict[str, Any]) -> None:
        self.writer, self._process = TrialWriter(folder, facts, extra), os.getpid()
        self.terminated: list[int] = []
        self.has_gaze = False

    def finish(self) -> None:
        if os.getpid() == self._process:  # A forked worker has a copy, which is not its to finish.
            pointer = self.writer.facts.pointer if self.has_gaze else NO_POINTER
            self.writer.facts = replace(self.writer.facts, pointer=pointer, terminated=tuple(self.terminated))
            self.writer.close()


class RecordTrial(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Saves each frame, with the action taken on it and the reward, as a new trial in ``folder``.

    A frame is the observation if that is RGB, else the render. ``info["gaze"]``, if present, is where the player looks
    in the frame that it comes with: x and y in its pixels, or ``[n, 2]`` of them. ``pointer`` says what those are, and
    ``degree`` how many pixels a visual degree spans, across and down. ``world`` is for an ``env`` that
    ``World.make`` gave.

    ``close`` finishes the trial, as does the end of the program. Until then it opens up to the last whole episode.

    >>> import tempfile
    >>> from envs.trials.search import open_trial
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with RecordTrial(gym.make("ALE/Pong-v5"), folder) as env:
    ...         _ = env.reset(seed=0), env.step(2), env.step(3)
    ...     open_trial(folder).read_labels().action.tolist()
    [2.0, 3.0]
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        folder: str | Path,
        *,
        pointer: str = EYE_TRACKER,
        degree: tuple[float, float] | None = None,
        world: World | None = None,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, folder=str(folder), pointer=pointer, degree=degree)
        gym.Wrapper.__init__(self, env)
        can_render = env.render_mode is None and "rgb_array" in env.metadata.get("render_modes", ())
        if can_render and not is_rgb(env.observation_space):
            env.unwrapped.render_mode = "rgb_array"
        self.folder = Path(folder).expanduser().absolute()
        self.path: Path | None = None
        """The label file, from the first step on."""
        self.facts = Facts.of(world or world_of(env), colour_averaging=False, pointer=pointer, degree=degree)
        self.extra: dict[str, Any] = {}
        """More for the trial's JSON file."""
        check_writable(self.folder)
        self._take: _Take | None = None
        self._frame: np.ndarray | None = None
        self._episode, self._score, self._synced = 0, 0.0, 0.0
        self._stepped = self._over = False

    def _see(self, observation: Any, info: dict[str, Any]) -> None:
        frame = pixels(self.env, observation)
        if max(frame.shape) > MAX_SIDE or (self._frame is not None and frame.shape != self._frame.shape):
            raise UserError(f"Expected frames of one size, at most {MAX_SIDE:,} pixels a side; got {frame.shape}.")
        gaze = np.array(() if info.get("gaze") is None else info["gaze"], np.float64)
        if gaze.size and (gaze.ndim not in (1, 2) or gaze.shape[-1] != 2):
            raise UserError(f'Expected info["gaze"] to be x and y, or [n, 2] of them; got shape {gaze.shape}.')
        self._frame, self._gaze = frame, gaze.reshape(-1, 2)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._begin(observation, info)
        return observation, info

    def _begin(self, observation: Any, info: dict[str, Any]) -> None:
        self._see(observation, info)
        self._episode, self._score = self._episode + self._stepped, 0.0
        self._stepped = self._over = False

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._frame is None:
            raise gym.error.ResetNeeded("Call reset before step.")
        taken = self._taken(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._over:  # An Autoreset wrapper inside has begun the next episode, and ignored the action.
            self._begin(observation, info)
            return observation, reward, terminated, truncated, info
        duration = round(1000 / (self.metadata.get("render_fps") or np.nan), 2)
        self.save(encode(self._frame), (self._episode, self._score, duration, float(reward), taken), self._gaze)
        self._score, self._stepped, self._over = self._score + float(reward), True, terminated or truncated
        if terminated:
            self._current().terminated.append(self._episode)
        if self._over:
            self._current().writer.sync(to_disk=False)
        self._see(observation, info)
        return observation, reward, terminated, truncated, info

    def _taken(self, action: Any) -> int | np.ndarray:
        taken, actions = plain_action(self.action_space, action), self.facts.actions
        if np.shape(taken) != actions.shape or (np.ndim(taken) == 0 and action_fault(float(taken), actions)):
            raise UserError(f"Expected an action in {self.action_space}; got {action!r}.")
        # The environment can do no more than its bounds allow, whatever a script asks of it.
        return np.clip(taken, actions.low, actions.high) if isinstance(actions, gym.spaces.Box) else taken

    def _current(self) -> _Take:
        if self._take is None:
            self._take = _Take(self.folder, self.facts, self.extra)
            self.path, self._finish = self._take.writer.path, weakref.finalize(self, self._take.finish)
        return self._take

    def save(self, png: bytes, values: Values, gaze: np.ndarray) -> None:
        """Write one frame. A subclass may hold frames back, to add gaze that arrives late."""
        if (writer := self._current().writer).frames == MAX_FRAMES or writer.torn:
            self.finish()
        take = self._current()
        take.writer.add(png, values, gaze)
        take.has_gaze = take.has_gaze or bool(np.isfinite(gaze).any())
        if (now := time.monotonic()) - self._synced > _SYNC_SECONDS:
            take.writer.sync(to_disk=False)
            self._synced = now

    def sync(self) -> None:
        """Put all that has been saved on the disk."""
        if self._take:
            self._take.writer.sync()

    def finish(self) -> None:
        """End the trial. A further step begins a new one."""
        if self._take:
            self._take = None
            self._finish()

    def close(self) -> None:
        self.finish()
        super().close()
