"""Everything that turns a game's observations into actions: the pipeline, the gaze network, the method, the policy."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from agents.method import method_class, method_name
from agents.networks.gauges import Gauges
from agents.networks.heads import head_for
from agents.policies import POLICIES, Policy
from envs.atari.games import ATARI_HEAD_GAMES
from envs.atari.protocol import Protocol
from envs.errors import UserError, check_range
from envs.worlds import World, game_name, world_from_config, world_named
from gaze.hardware.devices import pick_device
from gaze.model import GazeModel, build, checked_channels, network_class, tensors
from gaze.networks.layers import compute_type, output_layer
from gaze.storage import checkpoint
from wrappers import GazeMask, Pipeline, ShowGaze

BUNDLED = Path(__file__).parent / "bundled"
Observations = Mapping[str, torch.Tensor]


class Player(nn.Module):
    """A policy that sees the last ``frames`` frames of its pipeline's stack.

    ``critic`` and ``gauges`` are made only by fine-tuning, which can go on from a checkpoint.
    """

    def __init__(
        self,
        game: str | World,
        pipeline: Pipeline,
        architecture: Mapping[str, Any],
        method: str = "masking-image",
        frames: int = 1,
        gaze: GazeModel | None = None,
        provenance: Mapping[str, Any] | None = None,
        gauges: int = 0,
        method_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        check_range("The policy's frames", frames, 1, pipeline.stack)
        self.world, self.pipeline, self.frames, self.gaze = world_named(game), pipeline, frames, gaze
        self.provenance = dict(provenance or {})
        self.method_name = method if ":" in method else method_name(method)
        options = {"name": self.method_name, **(method_options or {})}
        self.method, self.method_options = build(method_class(self.method_name), options, pipeline.size)
        del self.method_options["name"]
        self.action_head, self.depth = head_for(self.world), frames * pipeline.frame_depth
        depths, factory = [self.depth] * self.method.branches, network_class(architecture["name"], POLICIES, Policy)
        self.policy, self.architecture = build(factory, architecture, depths, self.action_head.outputs)
        self.random = np.random.default_rng(0)
        width = output_layer(self.policy.head).in_features
        self.gauges = Gauges(gauges, (pipeline.frame_depth, *pipeline.size), width) if gauges else None
        self.critic = nn.Linear(width, 1)
        nn.init.zeros_(self.critic.weight)
        nn.init.zeros_(self.critic.bias)

    @property
    def game(self) -> str:
        return self.world.name

    @property
    def device(self) -> torch.device:
        return self.critic.weight.device

    @property
    def planes(self) -> int:
        """How many of the image's planes ``features`` reads."""
        return self.depth if self.gauges is None else self.pipeline.depths["image"]

    @torch.no_grad()
    def mask(self, observations: Observations) -> torch.Tensor:
        """uint8 ``[n, 1, rows, columns]``; all 255 for a method without a mask."""
        if not self.method.masked:
            return torch.full_like(observations["image"][:, :1], 255)
        predicted = None
        if self.gaze is not None:
            log_maps = self.gaze(observations)[:, None]
            predicted = (log_maps - log_maps.amax(dim=(2, 3), keepdim=True)).exp_().mul_(255).add_(0.5).byte()
        return self.method.mask(observations, predicted)

    def features(
        self, image: torch.Tensor, mask: torch.Tensor, adjust: Callable[[torch.Tensor], torch.Tensor] | None = None
    ) -> torch.Tensor:
        """The vector that the policy's head reads. ``adjust`` may change the convolutions' output on the way."""
        mask = compute_type(mask) / 255
        seen = compute_type(image[:, -self.depth :]).contiguous()  # Masking is several times slower with channels last.
        encoded = self.policy.encode(self.method.views(seen, mask))
        features = self.policy.summarise(adjust(encoded) if adjust else encoded, mask)
        return features if self.gauges is None else self.gauges(features, image)

    def forward(self, observations: Observations) -> torch.Tensor:
        """Logits, or the mean of continuous actions. The mask is computed unless the observations bring one."""
        mask = observations["mask"] if "mask" in observations else self.mask(observations)
        return self.policy.head(self.features(observations["image"], mask)).float()

    @torch.inference_mode()
    def act(
        self,
        observation: Mapping[str, Any],
        *,
        deterministic: bool = False,
        generator: np.random.Generator | None = None,
    ) -> Any:
        """The action for one observation from ``make_env``, or an array of them for a vector environment's.

        It is sampled, as in scoring, with ``generator`` or else ``self.random``; ``deterministic`` takes the likeliest.
        """
        single = isinstance(observation, Mapping) and np.ndim(observation.get("image", 0)) == 3
        batch = {name: planes[None] for name, planes in observation.items()} if single else observation
        channels = checked_channels(batch, self.pipeline, self.device)
        if "mask" in batch:
            channels["mask"] = torch.as_tensor(batch["mask"], device=self.device)
        outputs, head = self(channels), self.action_head
        actions = (
            head.best(outputs) if deterministic else head.sample(outputs, [generator or self.random] * len(outputs))
        )
        if not single:
            return actions
        return actions[0] if self.world.continuous else int(actions[0])

    def cooled(self, temperature: float) -> Self:
        """A copy whose logits are divided by ``temperature``, or whose continuous noise is multiplied by it."""
        check_range("The temperature", temperature, 0.001, 1000)
        player = copy.deepcopy(self)
        if temperature != 1:
            player.action_head.cool(player.policy.head, temperature)
            player.provenance["temperature"] = self.provenance.get("temperature", 1) * temperature
            player.provenance.pop("recorded", None)
        return player

    def make_env(
        self, protocol: Protocol | None = None, *, render_mode: str | None = None, show_gaze: bool = False
    ) -> gym.Env[Any, Any]:
        """A live game with this policy's channels and ``mask``. With ``show_gaze``, ``render()`` draws the mask."""
        env = self._masked(self.pipeline.make_env(self.world, protocol, render_mode and "rgb_array"))
        env = ShowGaze(env, world=self.world) if show_gaze else env
        return gym.wrappers.HumanRendering(env) if render_mode == "human" else env

    def wrap(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        """Your own RGB environment, with this policy's channels and ``mask``."""
        if env.action_space != self.world.actions:
            raise UserError(f"This policy's actions are {self.world.actions}, not {env.action_space}. Use make_env().")
        return self._masked(self.pipeline.adapt(env, self.world))

    def _masked(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        return GazeMask(env, predictor=self._mask_of, size=self.pipeline.size)

    def _mask_of(self, observation: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.mask(tensors(self.pipeline.batch([observation]), self.device))[0, 0].cpu().numpy()

    def train(self, mode: bool = True) -> Self:
        """The gaze network is frozen, so its dropout and BatchNorm stay off."""
        super().train(mode)
        if self.gaze is not None:
            self.gaze.eval().requires_grad_(False)
        return self

    def config(self) -> dict[str, Any]:
        return {
            "game": self.game,
            "world": self.world.config(),
            "pipeline": asdict(self.pipeline),
            "architecture": self.architecture,
            "method": self.method_name,
            "method_options": self.method_options,
            "frames": self.frames,
            "gauges": len(self.gauges or ()),
            "gaze": None if self.gaze is None else self.gaze.config(),
            "provenance": self.provenance,
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        world = world_from_config(config.get("world", config["game"]))
        gaze = None if config["gaze"] is None else GazeModel.from_config(config["gaze"])
        parts = {key: config[key] for key in ("architecture", "method", "frames", "provenance")}
        added = {key: config[key] for key in ("gauges", "method_options") if key in config}  # Format 1 has neither.
        return cls(world, Pipeline(**config["pipeline"]), gaze=gaze, **parts, **added).eval()

    def save(self, folder: str | Path) -> None:
        checkpoint.save(folder, "policy", self.config(), self.state_dict())

    @classmethod
    def load(cls, name: str | Path, device: str = "cpu", game: str | World | None = None) -> Self:
        """A bundled policy, ``hf://USER/NAME`` or a checkpoint folder. With ``game``, one for another is refused."""
        target = pick_device(device)
        with checkpoint.opened(checkpoint.locate(name, BUNDLED), "policy") as (config, weights):
            player = cls.from_config(config)
            player.load_state_dict(weights)
        if game:
            player.check_game(game, name)
        return player.to(target)

    def check_game(self, game: str | World, name: object) -> None:
        """Refuse another game, and take on any keywords that ``game`` gives this one."""
        if (asked := game_name(game)) != self.game:
            raise UserError(f"{name} plays {self.game}, not {asked}. Use --game {self.game}, or another policy.")
        if isinstance(game, World) or "(" in game:
            world = world_named(game)
            if world.actions != self.world.actions:
                raise UserError(f"{name} has the actions {self.world.actions}, and {game} has {world.actions}.")
            self.world = world


def best_bundled(game: str | World) -> Path:
    """The folder of a game's best bundled policy, or an error that says how to make one."""
    game = world_named(game).name
    for name in (f"{game}-ppo", f"{game}-bc"):
        if name in checkpoint.bundled_names(BUNDLED):
            return BUNDLED / name
    if game in ATARI_HEAD_GAMES:
        steps = f"python -m envs download {game}\n  python -m agents train --game {game}"
    else:
        steps = f"python -m envs record --game {game} --out data\n  python -m agents train --game {game} --data data"
    raise UserError(
        f"No policy for {game} is bundled. To get data, train one and play it:\n  {steps} --out runs/{game}\n"
        f"  python -m evaluate --game {game} --policy runs/{game}"
    )
