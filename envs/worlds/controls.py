"""Which keys play an environment, and what its actions become in a mirror."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from envs.errors import UserError
from envs.worlds.spaces import Actions

#: What an environment can say in its own ``metadata``, for those that do not: by id, and whether it is continuous.
_KNOWN: dict[tuple[str, bool], dict[str, Any]] = {
    ("CarRacing-v3", True): {"keys": {"left": [-1, 0, 0], "right": [1, 0, 0], "up": [0, 1, 0], "down": [0, 0, 0.8]}},
    ("CarRacing-v3", False): {"keys": {"left": 2, "right": 1, "up": 3, "down": 4}},
}
_AXES = (("left", "right"), ("up", "down"), ("z", "x"), ("c", "v"), ("b", "n"))


def _usual_keys(actions: Actions) -> dict[str, Any]:
    """The digits for discrete actions; for continuous ones, a pair of keys for each number."""
    if not isinstance(actions, Box):
        return {str(action): action for action in range(min(10, int(actions.n)))}
    low, high = (np.diag(np.nan_to_num(bound, neginf=-1, posinf=1)).tolist() for bound in (actions.low, actions.high))
    return {key: action for pair, *ends in zip(_AXES, low, high) for key, action in zip(pair, ends)}


def controls(env: gym.Env[Any, Any], name: str, actions: Actions) -> dict[str, Any]:
    """A world's ``keys`` and ``mirror``, from the environment's ``metadata`` where it has them."""
    stated = {**_KNOWN.get((name, isinstance(actions, Box)), {}), **env.metadata}
    keys = {chord: np.asarray(action).tolist() for chord, action in stated.get("keys", _usual_keys(actions)).items()}
    if stated.get("mirror") is None:
        return {"keys": keys, "mirror": None}
    mirror = [int(value) for value in stated["mirror"]]
    if isinstance(actions, Box):
        if len(mirror) != len(actions.low) or not set(mirror) <= {1, -1}:
            raise UserError(f'metadata["mirror"] of {name} must be 1 or -1 for each number of an action, not {mirror}.')
    elif sorted(mirror) != list(range(actions.n)):
        raise UserError(f'metadata["mirror"] of {name} must list what each of its actions becomes, not {mirror}.')
    return {"keys": keys, "mirror": mirror}
