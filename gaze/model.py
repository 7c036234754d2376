"""A gaze network together with the pipeline that feeds it."""

import inspect
import pkgutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from envs.errors import UserError
from gaze import checkpoint
from gaze.devices import pick_device
from wrappers import GazeMask, Pipeline

BUNDLED = Path(__file__).parent / "bundled"
NETWORKS = {
    "paper": "gaze.networks.atari:PaperGaze",
    "equivariant": "gaze.networks.atari:EquivariantGaze",
    "convlstm": "gaze.networks.driver:DriverNetwork",
}


def build(factory: Any, first: Any, architecture: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A network, and its architecture with every default spelled out so that a checkpoint outlives the defaults."""
    options = {key: value for key, value in architecture.items() if key != "name"}
    arguments = inspect.signature(factory).bind(first, **options)
    arguments.apply_defaults()
    spelled_out = {"name": architecture["name"], **dict(list(arguments.arguments.items())[1:])}
    return factory(first, **options).to(memory_format=torch.channels_last), spelled_out


def tensors(batch: Mapping[str, Any], device: torch.device) -> dict[str, torch.Tensor]:
    return {name: torch.as_tensor(planes, device=device) for name, planes in batch.items()}


class GazeModel(nn.Module):
    """Predicts where people look.

    >>> model = GazeModel.load("seaquest")
    >>> observation, _ = model.wrap(gym.make("gazegym/Atari-v0", game="seaquest")).reset(seed=0)
    >>> observation["mask"].shape
    (1, 84, 84)
    """

    def __init__(
        self,
        pipeline: Pipeline,
        architecture: Mapping[str, Any],
        game: str | None = None,
        provenance: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.pipeline, self.game, self.provenance = pipeline, game, dict(provenance or {})
        factory = pkgutil.resolve_name(NETWORKS[architecture["name"]])
        self.network, self.architecture = build(factory, pipeline.depths, architecture)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def is_driver(self) -> bool:
        """Whether it reads video by the clock and remembers it, rather than a game's frames."""
        return self.architecture["name"] == "convlstm"

    def config(self) -> dict[str, Any]:
        described = {"architecture": self.architecture, "game": self.game, "provenance": self.provenance}
        return {"pipeline": asdict(self.pipeline), **described}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(Pipeline(**config["pipeline"]), config["architecture"], config["game"], config["provenance"])

    def save(self, folder: Path) -> None:
        checkpoint.save(folder, "gaze", self.config(), self.state_dict())

    @classmethod
    def load(cls, name: str | Path, device: str = "cpu", *, backbone: str | None = None) -> Self:
        """A bundled model, a gaze checkpoint, or the gaze network inside a policy's checkpoint.

        ``backbone`` is where to find a driver model's backbone, if not where it was in training.
        """
        target = pick_device(device)
        folder = checkpoint.locate(name, BUNDLED)
        with checkpoint.opened(folder, "gaze", "policy") as (config, weights):
            if config["kind"] == "policy":
                if config["gaze"] is None:
                    raise UserError("this policy has no gaze network. Give a gaze model.")
                config, weights = config["gaze"], checkpoint.under("gaze.", weights)
            model = cls.from_config(config)
            model.load_state_dict(weights)
        if backbone:
            if not model.is_driver:
                raise UserError(f"{name} has no backbone. Leave --backbone out.")
            model.network.use_backbone(backbone)
        return model.to(target).eval()

    def forward(self, observation: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """Log-probability maps ``[n, rows, columns]``. For a driver model, the batch is consecutive frames."""
        return self.network(observation)

    @torch.inference_mode()
    def predict(self, batch: Mapping[str, Any]) -> np.ndarray:
        """float32 maps that each sum to 1, from one array for each channel."""
        return self(tensors(batch, self.device)).exp().cpu().numpy()

    def reset(self) -> None:
        """Forget the frames seen so far. Only a driver model remembers any."""
        if self.is_driver:
            self.network.reset()

    def wrap(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        """Any RGB environment, with this model's channels and its ``mask`` added."""
        return GazeMask(self.pipeline.wrap(env), predictor=Predictor(self), size=self.pipeline.size)


class Predictor:
    """A gaze model in the form that ``GazeMask`` takes. Its spec is JSON when it is named, not passed:

    ``GazeMask(env, predictor="gaze.model:Predictor", options={"model": "seaquest"})``
    """

    def __init__(self, model: GazeModel | str | Path, device: str = "cpu") -> None:
        self.model = model if isinstance(model, GazeModel) else GazeModel.load(model, device)

    def reset(self) -> None:
        self.model.reset()

    def __call__(self, observation: Mapping[str, np.ndarray]) -> np.ndarray:
        if missing := [name for name in self.model.pipeline.channels if name not in observation]:
            raise ValueError(f"Expected {missing} in the observation. Use model.wrap(env), which adds them.")
        return self.model.predict(self.model.pipeline.batch([observation]))[0]
