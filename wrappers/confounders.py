"""Things drawn on the frame that a clone could mistake for the cause of an action.

They go inside every other wrapper, so a recording and a live game get the same pictures, and so does a gaze network.
"""

from collections.abc import Sequence
from typing import Any, SupportsFloat

import cv2
import gymnasium as gym
import numpy as np

from envs.atari.games import ACTIONS, BUTTON, STICK
from envs.common.code import code_key
from envs.common.plugins import find_class, import_named
from envs.errors import UserError, check_range

NONE = "none"
_UNLIT = 64  # Not black, so that the panel has an outline on a black border too.


class PreviousAction(gym.Wrapper[np.ndarray, Any, np.ndarray, Any], gym.utils.RecordConstructorArgs):
    """Draws the action that led to each frame. People mostly hold their action, so it predicts the next one.

    ``box`` is the panel's top, bottom, left and right, as shares of the frame. A joystick is a 3×3 pad, which stays
    true in a mirror; other discrete actions light one cell of a grid, and continuous ones are a bar each.

    >>> env = PreviousAction(gym.make("gazegym/Atari-v0", game="ms_pacman"))
    >>> _ = env.reset(seed=0)
    >>> frame = env.step(ACTIONS.index("LEFT"))[0]
    >>> int(frame[198, 70, 0]), int(frame[198, 90, 0])
    (255, 64)
    """

    def __init__(self, env: gym.Env[Any, Any], *, box: tuple[float, float, float, float] = (0.89, 1, 0.4, 0.6)) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, box=box)
        gym.Wrapper.__init__(self, env)
        if not isinstance(env.action_space, gym.spaces.Discrete | gym.spaces.Box):
            raise UserError(f"Expected Discrete or Box actions to draw; got {env.action_space}.")
        top, bottom, left, right = np.round(np.multiply(box, np.repeat(_frame_size(env), 2))).astype(int)
        self._panel = np.s_[top:bottom, left:right]

    def _symbol(self, action: Any) -> np.ndarray:
        """A few cells, from 0 for dark to 1 for lit."""
        space = self.action_space
        if isinstance(space, gym.spaces.Box):
            low, high = np.nan_to_num(space.low, neginf=-1), np.nan_to_num(space.high, posinf=1)
            levels = ((action - low) / np.maximum(high - low, 1e-9)).reshape(-1, 1)
            return np.clip(16 * levels - np.arange(16), 0, 1)
        assert isinstance(space, gym.spaces.Discrete)
        index = int(action - space.start)
        if space.n == len(ACTIONS):
            return np.where(np.arange(9) == STICK[index], 1, 0.4 * BUTTON[index]).reshape(3, 3)
        side = int(np.ceil(np.sqrt(space.n)))
        return (np.arange(side * side) == index).reshape(side, side)

    def _draw(self, frame: np.ndarray, symbol: np.ndarray) -> np.ndarray:
        frame = frame.copy()
        panel = frame[self._panel]
        pixels = cv2.resize(symbol.astype(np.float32), panel.shape[1::-1], interpolation=cv2.INTER_AREA)
        panel[:] = np.round(_UNLIT + (255 - _UNLIT) * pixels)[..., None]
        return frame

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        frame, info = self.env.reset(seed=seed, options=options)
        return self._draw(frame, np.zeros((1, 1))), info

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        frame, reward, terminated, truncated, info = self.env.step(action)
        return self._draw(frame, self._symbol(action)), reward, terminated, truncated, info


class Distractors(gym.Wrapper[np.ndarray, Any, np.ndarray, Any], gym.utils.RecordConstructorArgs):
    """Draws ``count`` coloured blocks that bounce round the frame and mean nothing.

    ``size`` is a share of the frame, and ``speed`` the most frames' widths in a second of the environment's
    ``render_fps``, so they move alike at any frame skip. They follow the seed, with a generator of their own.
    """

    def __init__(self, env: gym.Env[Any, Any], *, count: int = 6, size: float = 0.05, speed: float = 0.4) -> None:
        check_range("count", count, 0, 1_000)
        check_range("size", size, 0, 1)
        gym.utils.RecordConstructorArgs.__init__(self, count=count, size=size, speed=speed)
        gym.Wrapper.__init__(self, env)
        self._sides = np.ceil(np.multiply(size, _frame_size(env))).astype(int)
        self._count, self._stride = count, speed / (env.metadata.get("render_fps") or 30)
        self._random = np.random.default_rng()

    def _draw(self, frame: np.ndarray) -> np.ndarray:
        frame = frame.copy()
        shares = np.abs((self._starts + self._steps * self._velocities) % 2 - 1)
        corners = np.round(shares * (frame.shape[:2] - self._sides)).astype(int)
        for (top, left), colour in zip(corners, self._colours):
            frame[top : top + self._sides[0], left : left + self._sides[1]] = colour
        return frame

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        frame, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._random = np.random.default_rng([seed, 2])
        self._steps, self._starts = 0, self._random.uniform(0, 2, (self._count, 2))
        self._velocities = self._stride * self._random.uniform(0.25, 1, (self._count, 2))
        self._colours = self._random.integers(64, 256, (self._count, 3))
        return self._draw(frame), info

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        frame, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        return self._draw(frame), reward, terminated, truncated, info


def _frame_size(env: gym.Env[Any, Any]) -> tuple[int, ...]:
    space = env.observation_space
    if not (isinstance(space, gym.spaces.Box) and space.dtype == np.uint8 and space.shape[2:] == (3,)):
        raise ValueError(f"Expected uint8 [rows, columns, 3] observations; got {space}.")
    return space.shape[:2]


CONFOUNDERS = {"previous-action": PreviousAction, "distractors": Distractors}


def confounder_class(name: str) -> Any:
    """One of ours, or a user's ``MODULE:CLASS`` whose module has been imported."""
    if ":" in name:
        return find_class(name, gym.Wrapper)
    if name not in CONFOUNDERS:
        raise UserError(
            f"There is no confounder called {name!r}. Choose {', '.join(CONFOUNDERS)} or {NONE}, "
            "or give a wrapper of your own as MODULE:CLASS."
        )
    return CONFOUNDERS[name]


def confounder_key(name: str) -> tuple[str, str | None]:
    """A value that changes with a confounder's code, so that no frames drawn by an older version are reused."""
    return name, code_key(confounder_class(name))


def confounder_names(spellings: Sequence[str]) -> tuple[str, ...]:
    """What a pipeline stores for the values of ``--confounder``.

    >>> confounder_names(["Previous_Action", "none"])
    ('previous-action',)
    """
    spelled = (import_named(each) if ":" in each else each.lower().replace("_", "-") for each in spellings)
    names = tuple(name for name in dict.fromkeys(spelled) if name != NONE)
    for name in names:
        confounder_class(name)
    return names


def confound(env: gym.Env[Any, Any], names: Sequence[str]) -> gym.Env[Any, Any]:
    """An RGB environment inside each of these wrappers in turn."""
    for name in names:
        env = confounder_class(name)(env)
    return env
