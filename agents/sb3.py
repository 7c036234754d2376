"""Cloned policies in Stable-Baselines3.

An observation is one uint8 box: the frames that the policy sees, then its mask. The mask is computed once for each
step, for all environments together, so the algorithm's many passes over a rollout never run the gaze network.
"""

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from agents.player import Player
from agents.playing.masker import Masker
from agents.playing.playground import open_game
from envs.atari.protocol import Protocol
from envs.errors import UserError, check_range
from gaze.hardware.devices import autocast, fast_dtype, keep_freed_memory, pick_device

PolicySource = str | Path | Player | BaseAlgorithm
"""A bundled name, a checkpoint folder, a ``Player``, or an SB3 model that was made here."""


class GazeFeatures(BaseFeaturesExtractor):
    """A policy's layers up to its head. It also holds the frozen gaze network, so that a saved model has it."""

    def __init__(self, observation_space: gym.Space[Any], config: dict[str, Any], fast: bool = False) -> None:
        player = Player.from_config(config)
        if observation_space != (expected := _box(player)):
            raise UserError(
                f"Expected observations {expected}, got {observation_space}. Use make_vec_env or VecGazeMask."
            )
        super().__init__(observation_space, player.policy.head.in_features)
        # SB3's orthogonal initialisation fails on weights whose channels are last in memory.
        self.player, self.fast = player.to(memory_format=torch.contiguous_format), fast  # type: ignore[call-overload]

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        pixels = observations * 255  # SB3 has scaled them to 0–1.
        with autocast(pixels.device, fast_dtype(pixels.device) if self.fast else torch.float32):
            return self.player.features(pixels[:, :-1], pixels[:, -1:]).float()


def _box(player: Player) -> gym.spaces.Box:
    return gym.spaces.Box(0, 255, (player.planes + 1, *player.pipeline.size), np.uint8)


class VecGazeMask(VecEnvWrapper):
    """Turns environments from ``make_env`` into the policy's observations, with one batched prediction a step."""

    def __init__(self, venv: VecEnv, policy: PolicySource, *, device: str = "auto", fast: bool = False) -> None:
        self.player = to_player(policy).to(pick_device(device))
        self._masker = Masker(self.player, venv.num_envs, fast=fast)
        shapes = {name: space.shape for name, space in getattr(venv.observation_space, "spaces", {}).items()}
        expected = {name: (depth, *self.player.pipeline.size) for name, depth in self.player.pipeline.depths.items()}
        if not expected.items() <= shapes.items():
            raise UserError(
                f"Expected observations with {expected}, got {venv.observation_space}. "
                "Build each environment with agents.sb3.make_env(policy)."
            )
        super().__init__(venv, observation_space=_box(self.player))

    def _observe(self, batch: Any) -> np.ndarray:
        return np.concatenate([batch["image"][:, -self.player.planes :], self._masker(batch)], axis=1)

    def reset(self) -> np.ndarray:
        return self._observe(self.venv.reset())

    def step_wait(self) -> VecEnvStepReturn:
        batch, rewards, dones, infos = self.venv.step_wait()
        if ended := [info for info in infos if "terminal_observation" in info]:
            last = self._observe(self.player.pipeline.batch([info["terminal_observation"] for info in ended]))
            for info, observation in zip(ended, last):
                info["terminal_observation"] = observation
        return self._observe(batch), rewards, dones, infos


def to_player(policy: PolicySource) -> Player:
    """A policy as a new ``Player``. From an SB3 model it takes the current weights, ready to play or ``save``."""
    if isinstance(policy, str | Path):
        return Player.load(policy)
    if isinstance(policy, Player):
        return copy.deepcopy(policy).eval()
    extractors = _extractors(policy)
    player = copy.deepcopy(extractors[0].player).eval()
    for own, theirs in _heads(player, policy):
        own.data.copy_(theirs)
    if policy.num_timesteps:
        before = player.provenance.get("rl_steps", 0)
        player.provenance.pop("recorded", None)
        player.provenance.update(training="fine-tuning", rl_steps=before + policy.num_timesteps)
    return player


def _extractors(model: BaseAlgorithm) -> list[GazeFeatures]:
    if found := [module for module in model.policy.modules() if isinstance(module, GazeFeatures)]:
        return found
    raise UserError("This model has no GazeFeatures extractor. Build it with make_ppo or make_model.")


def _heads(player: Player, model: BaseAlgorithm) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The weights of the player's heads, each with its counterpart in the model."""
    policy: Any = model.policy
    if hasattr(policy, "q_net"):
        layers = [(player.policy.head, policy.q_net_target.q_net[0]), (player.policy.head, policy.q_net.q_net[0])]
    else:
        layers = [(player.policy.head, policy.action_net), (player.critic, policy.value_net)]
    pairs = [pair for own, theirs in layers for pair in zip(own.parameters(), theirs.parameters())]
    return [*pairs, (player.action_head.get_parameter("log_std"), policy.log_std)] if player.world.continuous else pairs


def make_env(policy: PolicySource, protocol: Protocol | None = None) -> gym.Env[Any, Any]:
    """One game with the channels that the policy reads, for a vectorised environment of your own."""
    player = to_player(policy)
    return open_game(player.pipeline, player.world, protocol)


def make_vec_env(
    policy: PolicySource,
    n_envs: int = 8,
    *,
    seed: int | None = None,
    protocol: Protocol | None = None,
    wrapper: Callable[[gym.Env[Any, Any]], gym.Env[Any, Any]] | None = None,
    vec_env_cls: Callable[..., VecEnv] = DummyVecEnv,
    device: str = "auto",
    fast: bool = False,
) -> VecEnv:
    """The policy's observations under the scoring protocol: whole games and unclipped rewards.

    ``wrapper`` is put round each game, for instance to reshape its rewards.
    """
    check_range("n_envs", n_envs, 1, 4096)
    player = to_player(policy)
    games = vec_env_cls([partial(open_game, player.pipeline, player.world, protocol, wrapper)] * n_envs)
    env = VecMonitor(VecGazeMask(games, player, device=device, fast=fast))
    env.seed(seed)
    return env


def make_model[Algorithm: BaseAlgorithm](
    algorithm: type[Algorithm],
    policy: PolicySource,
    n_envs: int = 8,
    *,
    env: VecEnv | None = None,
    fast: bool = False,
    **keywords: Any,
) -> Algorithm:
    """An ordinary ``PPO``, ``A2C`` or ``DQN`` that starts as the policy. Other keywords go to the algorithm.

    ``env`` may hold environments from ``make_env``, or come from ``make_vec_env``. ``fast`` computes in bfloat16
    where the hardware has it, which moves the probabilities by about a hundredth.
    """
    player, device = to_player(policy), str(keywords.get("device", "auto"))
    pick_device(device)
    keep_freed_memory()
    if env is None:
        env = make_vec_env(player, n_envs, device=device, fast=fast)
    elif isinstance(env.observation_space, gym.spaces.Dict):
        env = VecGazeMask(env, player, device=device, fast=fast)
    ours = {
        "features_extractor_class": GazeFeatures,
        "features_extractor_kwargs": {"config": player.config(), "fast": fast},
        "net_arch": [],
        "normalize_images": True,
    }
    theirs = keywords.pop("policy_kwargs", None) or {}
    if clashes := [key for key in ours if theirs.get(key, ours[key]) != ours[key]]:
        raise UserError(
            f"policy_kwargs sets {', '.join(clashes)}, so the model would not start as the policy. Remove it."
        )
    model = algorithm("CnnPolicy", env, policy_kwargs={**theirs, **ours}, **keywords)  # type: ignore[call-arg]
    # Weights go in last, because SB3 initialises every layer that it is handed.
    for extractor in _extractors(model):
        extractor.player.load_state_dict(player.state_dict())
        extractor.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    for own, head in _heads(player, model):
        head.data.copy_(own)
    return model


def make_ppo(policy: PolicySource, n_envs: int = 8, **keywords: Any) -> PPO:
    """A ``stable_baselines3.PPO`` whose first action distribution is the policy's. See ``make_model``.

    Unless they are given, the rollout settings are the usual ones for Atari, not SB3's for continuous control.
    """
    atari = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "learning_rate": 1e-4, "clip_range": 0.1}
    return make_model(PPO, policy, n_envs, **{**atari, **keywords})
