"""Opening a policy's games, in a module that worker processes can import without PyTorch."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

from envs.atari.protocol import Protocol
from envs.worlds import World
from wrappers import Pipeline


def open_game(
    pipeline: Pipeline,
    world: World,
    protocol: Protocol | None,
    wrapper: Callable[..., Any] | None = None,
    *,
    rgb: bool = False,
) -> gym.Env[Any, Any]:
    """One game whose observations are the pipeline's channels and, with ``rgb``, the frame itself."""
    env = pipeline.make_env(world, protocol, render_mode="rgb_array")
    env = env if rgb else gym.wrappers.FilterObservation(env, pipeline.channels)
    return wrapper(env) if wrapper else env
