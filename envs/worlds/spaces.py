"""Actions and pixels in one form, whatever form an environment gives them.

Here an action is a number from 0, or a flat float32 vector; a frame is uint8 ``[rows, columns, 3]``.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from envs.errors import UserError

Actions = Discrete | Box


def plain_actions(space: gym.Space[Any], name: str) -> Actions:
    if isinstance(space, Discrete):
        return Discrete(int(space.n))
    if isinstance(space, Box):
        return Box(space.low.astype(np.float32).ravel(), space.high.astype(np.float32).ravel())
    raise UserError(
        f"{name} has {type(space).__name__} actions, and gazegym needs Discrete or Box. "
        "Register a version whose wrapper converts them."
    )


def plain_action(space: gym.Space[Any], action: Any) -> int | np.ndarray:
    """An action of the environment's own ``space``, in our form."""
    if isinstance(space, Discrete):
        return int(np.asarray(action).item()) - int(space.start)
    return np.array(action, np.float32).ravel()


def native_action(space: gym.Space[Any], action: Any) -> Any:
    """An action in our form, as the environment's own ``space`` takes it."""
    if isinstance(space, Discrete):
        return int(action) + int(space.start)
    assert isinstance(space, Box)
    values = np.clip(np.reshape(action, space.shape), space.low, space.high)
    return (values if np.issubdtype(space.dtype, np.floating) else values.round()).astype(space.dtype)


def actions_config(actions: Actions) -> dict[str, Any]:
    """JSON has no infinity, so an open bound is null."""
    if isinstance(actions, Discrete):
        return {"n": int(actions.n)}
    bounds = {"low": actions.low, "high": actions.high}
    return {name: [float(v) if np.isfinite(v) else None for v in bound] for name, bound in bounds.items()}


def actions_from_config(config: Mapping[str, Any]) -> Actions:
    if "n" in config:
        return Discrete(int(config["n"]))
    low = [-np.inf if value is None else value for value in config["low"]]
    high = [np.inf if value is None else value for value in config["high"]]
    return Box(np.array(low, np.float32), np.array(high, np.float32))


def is_rgb(space: gym.Space[Any]) -> bool:
    return isinstance(space, Box) and space.dtype == np.uint8 and space.shape[2:] == (3,)


def pixels(env: gym.Env[Any, Any], observation: Any) -> np.ndarray:
    """A copy of what ``env`` shows: its observation if that is RGB, else its render."""
    if is_rgb(env.observation_space):
        return np.array(observation, np.uint8, order="C")
    frame: Any = env.render() if env.render_mode == "rgb_array" else None
    if not (isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and frame.shape[2:] in ((3,), (4,))):
        raise UserError(
            f"{env.spec.id if env.spec else type(env.unwrapped).__name__} shows no pixels: neither its observation "
            'nor its render with render_mode="rgb_array" is uint8 [rows, columns, 3]. Give it one of the two.'
        )
    return np.array(frame[..., :3], order="C")
