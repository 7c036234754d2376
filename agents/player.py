"""Everything that turns a game's observations into actions: the pipeline, the gaze network, the method, the policy."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from agents.gauges import Gauges
from agents.method import method_class, method_name
from agents.policies import POLICIES
from envs.atari.games import ACTIONS, ATARI_HEAD_GAMES, game_id
from envs.errors import UserError, check_range
from gaze import checkpoint
from gaze.devices import pick_device
from gaze.model import GazeModel, build
from gaze.networks.layers import compute_type
from wrappers import Pipeline

BUNDLED = Path(__file__).parent / "bundled"
Observations = Mapping[str, torch.Tensor]


class Player(nn.Module):
    """A policy that sees the last ``frames`` frames of its pipeline's stack.

    ``critic`` and ``gauges`` are made only by fine-tuning, which can go on from a checkpoint.
    """

    def __init__(
        self,
        game: str,
        pipeline: Pipeline,
        architecture: Mapping[str, Any],
        method: str = "masking-image",
        frames: int = 1,
        gaze: GazeModel | None = None,
        provenance: Mapping[str, Any] | None = None,
        gauges: int = 0,
    ) -> None:
        super().__init__()
        check_range("The policy's frames", frames, 1, pipeline.stack)
        self.game, self.pipeline, self.frames, self.gaze = game_id(game), pipeline, frames, gaze
        self.provenance = dict(provenance or {})
        self.method_name, self.method = method_name(method), method_class(method)(pipeline.size)
        self.depth = frames * pipeline.frame_depth
        depths = [self.depth] * self.method.branches
        self.policy, self.architecture = build(POLICIES[architecture["name"]], depths, architecture)
        width = self.policy.head.in_features
        self.gauges = Gauges(gauges, (pipeline.frame_depth, *pipeline.size), width) if gauges else None
        self.critic = nn.Linear(width, 1)
        nn.init.zeros_(self.critic.weight)
        nn.init.zeros_(self.critic.bias)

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
        encoded = self.policy.encode(self.method.views(compute_type(image[:, -self.depth :]), mask))
        features = self.policy.summarise(adjust(encoded) if adjust else encoded, mask)
        return features if self.gauges is None else self.gauges(features, image)

    def forward(self, observations: Observations) -> torch.Tensor:
        """The logits of the 18 actions. The mask is computed unless the observations bring one."""
        mask = observations["mask"] if "mask" in observations else self.mask(observations)
        return self.policy.head(self.features(observations["image"], mask)).float()

    def train(self, mode: bool = True) -> Self:
        """The gaze network is frozen, so its dropout and BatchNorm stay off."""
        super().train(mode)
        if self.gaze is not None:
            self.gaze.eval().requires_grad_(False)
        return self

    def config(self) -> dict[str, Any]:
        return {
            "game": self.game,
            "actions": list(ACTIONS),
            "pipeline": asdict(self.pipeline),
            "architecture": self.architecture,
            "method": self.method_name,
            "frames": self.frames,
            "gauges": len(self.gauges or ()),
            "gaze": None if self.gaze is None else self.gaze.config(),
            "provenance": self.provenance,
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        if config["actions"] != list(ACTIONS):
            raise UserError("its actions are not ALE's 18. Restore the checkpoint from a copy.")
        gaze = None if config["gaze"] is None else GazeModel.from_config(config["gaze"])
        parts = {key: config[key] for key in ("game", "architecture", "method", "frames", "provenance")}
        return cls(pipeline=Pipeline(**config["pipeline"]), gaze=gaze, gauges=config.get("gauges", 0), **parts).eval()

    def save(self, folder: Path) -> None:
        checkpoint.save(folder, "policy", self.config(), self.state_dict())

    @classmethod
    def load(cls, name: str | Path, device: str = "cpu", game: str | None = None) -> Self:
        """A bundled policy or a checkpoint folder. With ``game``, one for another game is refused."""
        target = pick_device(device)
        with checkpoint.opened(checkpoint.locate(name, BUNDLED), "policy") as (config, weights):
            player = cls.from_config(config)
            player.load_state_dict(weights)
        if game and game_id(game) != player.game:
            raise UserError(
                f"{name} plays {player.game}, not {game_id(game)}. Use --game {player.game}, or another policy."
            )
        return player.to(target)


def best_bundled(game: str) -> str:
    """The name of a game's best bundled policy, or an error that says how to make one."""
    game = game_id(game)
    for name in (f"{game}-ppo", f"{game}-bc"):
        if name in checkpoint.bundled_names(BUNDLED):
            return name
    if game in ATARI_HEAD_GAMES:
        steps = f"python -m envs download {game}\n  python -m agents train --game {game}"
    else:
        steps = f"python -m envs record --game {game} --out data\n  python -m agents train --game {game} --data data"
    raise UserError(
        f"No policy for {game} is bundled. To get data, train one and play it:\n  {steps} --out runs/{game}\n"
        f"  python -m evaluate --game {game} --policy runs/{game}"
    )
