"""The wrapper order, in one place, and the settings that a checkpoint stores to rebuild it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from envs.atari.protocol import Protocol
from envs.errors import UserError, check_range
from envs.trials.env import TrialEnv
from envs.worlds import AtariWorld, World, world_named
from envs.worlds.env import PixelEnv
from wrappers.channel import SIZE, Observation
from wrappers.confounders import confound
from wrappers.flow import OpticalFlow
from wrappers.saliency import IttiKochSaliency
from wrappers.stack import FrameStack
from wrappers.timing import MaxOfTwo, emulator_frames

CHANNELS = ("image", "motion", "saliency")


@dataclass(frozen=True)
class Pipeline:
    """How frames become a model's observations. Only the ``channels`` named are computed.

    >>> env = Pipeline(channels=("image", "motion")).make_env("seaquest")
    >>> {name: planes.shape for name, planes in env.reset(seed=0)[0].items()}
    {'rgb': (210, 160, 3), 'image': (4, 84, 84), 'motion': (1, 84, 84)}
    """

    channels: tuple[str, ...] = ("image",)
    frame_skip: int = 4
    """Emulator frames for each action in play."""
    max_of_two: bool = True
    """Whether a frame is the maximum of itself and the one before, which undoes flicker."""
    stack: int = 4
    spacing: int = 4
    """Emulator frames between the frames of the stack, and between the two that give the flow."""
    size: tuple[int, int] = SIZE
    colour: bool = False
    steady: bool = False
    """Whether the flow leaves out the camera's own motion."""
    confounders: tuple[str, ...] = ()
    """Wrappers that draw on the frame before anything reads it: ours by name, or MODULE:CLASS."""

    def __post_init__(self) -> None:
        if not self.channels or not set(self.channels) <= set(CHANNELS):
            raise UserError(f"Channels must be some of {', '.join(CHANNELS)}; got {', '.join(self.channels)}.")
        for name in ("frame_skip", "stack", "spacing"):
            check_range(name, getattr(self, name), 1, 64)
        for side in self.size:
            check_range("size", side, 1, 4096)
        if self.spacing % self.frame_skip:
            raise UserError(
                f"The spacing ({self.spacing}) must be a multiple of the frame skip ({self.frame_skip}). Set both."
            )
        object.__setattr__(self, "channels", tuple(name for name in CHANNELS if name in self.channels))
        object.__setattr__(self, "size", tuple(self.size))
        object.__setattr__(self, "confounders", tuple(self.confounders))

    @property
    def depths(self) -> dict[str, int]:
        """The number of planes in each channel."""
        return {name: self.stack * self.frame_depth if name == "image" else 1 for name in self.channels}

    @property
    def frame_depth(self) -> int:
        return 3 if self.colour else 1

    def wrap(self, env: gym.Env[Any, Any], frames_per_step: int | None = None) -> gym.Env[Observation, Any]:
        """Put the wrappers on an environment that moves ``frames_per_step`` (default: the frame skip) at a step."""
        spacing, rest = divmod(self.spacing, frames_per_step or self.frame_skip)
        if rest:
            raise UserError(
                f"This model reads frames {self.spacing} apart, and the environment moves {frames_per_step} at a step. "
                f"Make it with a frame skip of {self.frame_skip}."
            )
        env = confound(env, self.confounders)
        if "image" in self.channels:
            env = FrameStack(env, frames=self.stack, spacing=spacing, size=self.size, colour=self.colour)
        if "motion" in self.channels:
            env = OpticalFlow(env, spacing=spacing, size=self.size, steady=self.steady)
        if "saliency" in self.channels:
            env = IttiKochSaliency(env, size=self.size)
        return env

    def adapt(self, env: gym.Env[Any, Any], world: World | None) -> gym.Env[Observation, Any]:
        """``wrap`` for a user's own environment of ``world``, whose frame skip may not be this pipeline's."""
        if emulator_frames(env) and getattr(env.unwrapped, "max_of_two", False) != self.max_of_two:
            env = MaxOfTwo(env, on=self.max_of_two)
        if world is None or isinstance(world, AtariWorld):
            return self.wrap(env, emulator_frames(env))
        return self.wrap(env, env.unwrapped.frame_skip if isinstance(env.unwrapped, PixelEnv | TrialEnv) else 1)

    def make_env(
        self, game: str | World, protocol: Protocol | None = None, render_mode: str | None = None
    ) -> gym.Env[Observation, Any]:
        """A live game with these observations, under ``protocol`` or else the world's own."""
        timing: dict[str, Any] = {"frame_skip": self.frame_skip, "max_of_two": self.max_of_two}
        return self.wrap(world_named(game).make(protocol, render_mode=render_mode, **timing))

    def batch(self, observations: Sequence[Mapping[str, np.ndarray]]) -> Observation:
        """Several observations as one array for each channel."""
        return {name: np.stack([observation[name] for observation in observations]) for name in self.channels}
