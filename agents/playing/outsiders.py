"""Agents that are not our checkpoints: random play, and Stable-Baselines3's files. They are played as a Player is."""

import json
import pickle
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from agents.networks.heads import DiscreteHead
from agents.player import Observations, Player
from envs.atari.env import emulator
from envs.atari.games import ACTIONS
from envs.common.plugins import find_class
from envs.errors import UserError
from envs.worlds import AtariWorld, World, world_named
from gaze.hardware.devices import pick_device
from gaze.recipes import gaze_recipe
from wrappers import Pipeline

RANDOM = "random"
_POLICY_OPTIONS = ("net_arch", "features_extractor_kwargs", "share_features_extractor", "normalize_images")


class Outsider(nn.Module):
    """An agent without a gaze mask. ``choice`` says how it picks its actions, for the protocol."""

    def __init__(self, world: World, pipeline: Pipeline, action_head: Any, choice: str) -> None:
        super().__init__()
        self.world, self.game, self.pipeline, self.action_head = world, world.name, pipeline, action_head
        self.choice, self.provenance = choice, dict[str, Any]()
        self.white = nn.Buffer(torch.full((1, 1, *pipeline.size), 255, dtype=torch.uint8))

    @property
    def device(self) -> torch.device:
        return self.white.device

    def mask(self, observations: Observations) -> torch.Tensor:
        return self.white.expand(len(observations["image"]), -1, -1, -1)


class _Dice:
    def __init__(self, actions: gym.spaces.Discrete | gym.spaces.Box) -> None:
        self.actions = actions

    def sample(self, outputs: torch.Tensor, generators: Sequence[np.random.Generator]) -> np.ndarray:
        if isinstance(self.actions, gym.spaces.Discrete):
            return np.array([generator.integers(self.actions.n) for generator in generators])
        low = np.where(np.isfinite(self.actions.low), self.actions.low, np.minimum(self.actions.high - 1, -1))
        high = np.where(np.isfinite(self.actions.high), self.actions.high, np.maximum(low + 1, 1))
        return np.array([generator.uniform(low, high) for generator in generators], np.float32)


class RandomAgent(Outsider):
    """Every action is as likely as any other. An open bound counts as ±1."""

    def __init__(self, world: World) -> None:
        usual = gaze_recipe("default", world).pipeline
        pipeline = Pipeline(frame_skip=usual.frame_skip, max_of_two=usual.max_of_two, spacing=usual.spacing, stack=1)
        super().__init__(world, pipeline, _Dice(world.actions), "all actions drawn uniformly")

    def forward(self, observations: Observations) -> torch.Tensor:
        return torch.zeros(len(observations["image"]), 1, device=self.device)


class _SubsetHead(DiscreteHead):
    """A choice among some of the joystick's actions. With ``epsilon`` the outputs are values, as in DQN."""

    def __init__(self, actions: Sequence[int], epsilon: float | None) -> None:
        super().__init__(len(actions), None)
        self._actions, self._epsilon = np.array(actions), epsilon

    def best(self, outputs: torch.Tensor) -> np.ndarray:
        return self._actions[super().best(outputs)]

    def sample(self, outputs: torch.Tensor, generators: Sequence[np.random.Generator]) -> np.ndarray:
        if self._epsilon is not None:
            greedy = nn.functional.one_hot(outputs.argmax(dim=1), self.outputs)
            outputs = (greedy * (1 - self._epsilon) + self._epsilon / self.outputs).log()
        return self._actions[super().sample(outputs, generators)]


class SB3Agent(Outsider):
    """A PPO, A2C or DQN that was trained on ``make_atari_env``'s frames: grey, 84×84, four emulator frames apart."""

    def __init__(self, world: World, policy: Any, epsilon: float | None) -> None:
        shape, count = policy.observation_space.shape, int(policy.action_space.n)
        if not isinstance(world, AtariWorld) or shape[1:] != (84, 84):
            raise UserError(
                f"it reads {shape} images. Only agents for ALE's games, on make_atari_env's 84×84 frames, can be "
                "played from a file. Give any other to agents.play.play as a function."
            )
        minimal = [action.value for action in emulator(world.name).getMinimalActionSet()]
        if count not in (len(minimal), len(ACTIONS)):
            raise UserError(f"it has {count} actions, and {world} has {len(minimal)}. Give the game that it learned.")
        head = _SubsetHead(minimal if count == len(minimal) else range(count), epsilon)
        choice = "sampled from the policy" if epsilon is None else f"chosen greedily with epsilon {epsilon:.3g}"
        super().__init__(world, Pipeline(stack=shape[0]), head, f"{count} actions {choice}")
        self.policy = policy

    def forward(self, observations: Observations) -> torch.Tensor:
        """Logits or Q values, one for each of its own actions."""
        policy, image = self.policy, observations["image"]
        if hasattr(policy, "q_net"):
            return policy.q_net(image)
        features = policy.pi_features_extractor(image.float() / (255 if policy.normalize_images else 1))
        return policy.action_net(policy.mlp_extractor.forward_actor(features))


def _named_class(text: str, base: type) -> Any:
    """The class that SB3 wrote down as ``<class 'module.Name'>``, if it is loaded already."""
    module, _, name = text.split("'")[1].rpartition(".")
    return find_class(f"{module}:{name}", base)


def _rebuild(data: dict[str, Any], weights: dict[str, torch.Tensor]) -> Any:
    """The policy of an SB3 file, from the plain copy of its settings that SB3 keeps beside each pickle."""
    from stable_baselines3 import dqn, ppo
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

    import agents.sb3  # noqa: F401  It holds the extractor of our own files.

    stored, is_dqn = data["policy_kwargs"], "q_net.q_net.0.weight" in weights
    if not (is_dqn or "action_net.weight" in weights) or "_shape" not in data["observation_space"]:
        raise UserError("it is not a PPO, A2C or DQN that reads images.")
    options = {name: stored[name] for name in _POLICY_OPTIONS if name in stored}
    for name, base in (("features_extractor_class", BaseFeaturesExtractor), ("activation_fn", nn.Module)):
        if name in stored:
            options[name] = _named_class(stored[name], base)
    if "n" in data["action_space"]:
        actions: gym.Space[Any] = gym.spaces.Discrete(int(re.findall(r"\d+", str(data["action_space"]["n"]))[-1]))
    else:
        actions = gym.spaces.Box(-1, 1, weights["log_std"].shape)
    images = gym.spaces.Box(0, 255, tuple(data["observation_space"]["_shape"]), np.uint8)
    factory: Any = dqn.CnnPolicy if is_dqn else ppo.CnnPolicy
    policy = factory(images, actions, lambda _: 0.0, **options, **({} if is_dqn else {"ortho_init": False}))
    policy.load_state_dict(weights)
    return policy


def _load_sb3(path: Path, game: str | World) -> Player | SB3Agent:
    """Unlike SB3's own ``load``, this unpickles nothing, so a stranger's file runs no code."""
    from agents.sb3 import GazeFeatures, to_player

    try:
        with zipfile.ZipFile(path) as archive, archive.open("policy.pth") as file:
            data, weights = json.loads(archive.read("data")), torch.load(file, "cpu", weights_only=True)
        policy = _rebuild(data, weights)
        if any(isinstance(module, GazeFeatures) for module in policy.modules()):
            player = to_player(SimpleNamespace(policy=policy, num_timesteps=data["num_timesteps"]))  # type: ignore[arg-type]
        else:
            return SB3Agent(world_named(game), policy, data.get("exploration_rate"))
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    except (
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        AssertionError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        RuntimeError,
    ) as error:
        raise UserError(
            f"{path} is not a Stable-Baselines3 PPO, A2C or DQN that reads images ({repr(error)[:200]}). Check it."
        ) from error
    player.check_game(game, path)
    return player


def load_agent(name: str | Path, game: str | World, device: str = "cpu") -> Player | Outsider:
    """What ``--policy`` takes: anything that ``Player.load`` does, ``random``, or an SB3 zip."""
    if name == RANDOM:
        return RandomAgent(world_named(game))
    for path in (Path(name), Path(f"{name}.zip")):
        if path.suffix.lower() == ".zip" and path.is_file() and not Path(name).is_dir():
            return _load_sb3(path, game).to(pick_device(device)).eval()
    return Player.load(name, device, game)
