"""A gaze network together with the pipeline that feeds it."""

import inspect
import pkgutil
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from envs.common.plugins import find_class
from envs.errors import UserError
from envs.worlds import World, world_from_config, world_named
from gaze.hardware.devices import pick_device
from gaze.networks.custom import GazeNetwork
from gaze.storage import checkpoint
from gaze.stream import Memory, Stream
from wrappers import GazeMask, Pipeline

BUNDLED = Path(__file__).parent / "bundled"
NETWORKS = {
    "paper": "gaze.networks.atari:PaperGaze",
    "equivariant": "gaze.networks.atari:EquivariantGaze",
    "convlstm": "gaze.networks.driver:DriverNetwork",
    "movement": "gaze.networks.movement:MovementDriver",
}


def build(factory: Any, architecture: Mapping[str, Any], *given: Any) -> tuple[Any, dict[str, Any]]:
    """A network, and its architecture with every default spelled out so that a checkpoint outlives the defaults."""
    options = {key: value for key, value in architecture.items() if key != "name"}
    try:
        arguments = inspect.signature(factory).bind(*given, **options)
        network = factory(*given, **options).to(memory_format=torch.channels_last)
    except (TypeError, RuntimeError) as error:
        raise UserError(f"{architecture['name']} cannot be built with {options}: {error}.") from error
    arguments.apply_defaults()
    defaults = dict(list(arguments.arguments.items())[len(given) :])
    defaults.pop(inspect.getfullargspec(factory).varkw or "", None)
    return network, {"name": architecture["name"], **defaults, **options}


def network_class(name: str, ours: Mapping[str, str], base: type) -> Any:
    """One of ``ours`` by name, or a user's ``MODULE:CLASS`` that is loaded already."""
    if ":" in name:
        return find_class(name, base)
    if name not in ours:
        raise UserError(f"There is no network called {name!r}. Choose {', '.join(ours)}, or your own MODULE:CLASS.")
    return pkgutil.resolve_name(ours[name])


def tensors(batch: Mapping[str, Any], device: torch.device) -> dict[str, torch.Tensor]:
    return {name: torch.as_tensor(planes, device=device) for name, planes in batch.items()}


def checked_channels(batch: Any, pipeline: Pipeline, device: torch.device) -> dict[str, torch.Tensor]:
    """A user's batch as tensors, if it is what ``pipeline`` makes."""
    shapes = {name: (depth, *pipeline.size) for name, depth in pipeline.depths.items()}
    given = {name: np.shape(batch[name])[1:] for name in shapes if isinstance(batch, Mapping) and name in batch}
    if given != shapes:
        raise UserError(
            f"Expected a dictionary of channels shaped {shapes}; got {given or type(batch).__name__}. "
            "They come from make_env(), wrap(env) or GazeDataset; for loose frames, use a gaze model's stream()."
        )
    channels = tensors({name: batch[name] for name in shapes}, device)
    for name, planes in channels.items():
        if planes.is_floating_point() and (planes.min() < 0 or 0 < planes.max() <= 1):
            raise UserError(
                f"Expected {name} from 0 to 255; got floats from {planes.min():.3g} to {planes.max():.3g}. Pass uint8."
            )
    return channels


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
        game: str | World | None = None,
        provenance: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.pipeline, self.provenance = pipeline, dict(provenance or {})
        self.world = world_named(game) if game else None
        factory = network_class(architecture["name"], NETWORKS, GazeNetwork)
        self.network, self.architecture = build(factory, architecture, pipeline.depths)

    @property
    def game(self) -> str | None:
        return self.world.name if self.world else None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def rate(self) -> float | None:
        """Predictions a second, for a model that reads video by the clock; None for one that reads a game's steps."""
        return getattr(self.network, "rate", None)

    def config(self) -> dict[str, Any]:
        where = {"game": self.game, "world": self.world and self.world.config()}
        return {
            "pipeline": asdict(self.pipeline),
            "architecture": self.architecture,
            **where,
            "provenance": self.provenance,
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        world = config["game"] and world_from_config(config.get("world", config["game"]))
        return cls(Pipeline(**config["pipeline"]), config["architecture"], world, config["provenance"])

    def save(self, folder: str | Path) -> None:
        checkpoint.save(folder, "gaze", self.config(), self.state_dict())

    @classmethod
    def load(cls, name: str | Path, device: str = "cpu", *, backbone: str | None = None) -> Self:
        """A bundled model, ``hf://USER/NAME``, a gaze checkpoint, or the gaze network inside a policy's checkpoint.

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
            if not hasattr(model.network, "use_backbone"):
                raise UserError(f"{name} has no backbone. Leave --backbone out.")
            model.network.use_backbone(backbone)
        return model.to(target).eval()

    def forward(self, observation: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """Log-probability maps ``[n, rows, columns]``, from channels that run from 0 to 255."""
        return self.network(observation)

    @torch.inference_mode()
    def predict(self, batch: Mapping[str, Any]) -> np.ndarray:
        """float32 maps that each sum to 1, from one ``[n, planes, rows, columns]`` array for each channel."""
        return self(checked_channels(batch, self.pipeline, self.device)).exp().cpu().numpy()

    def stream(self, rate: float | None = None) -> Stream:
        """A function from one clip's frames in turn to their maps. Each stream has its own memory."""
        return Stream(self, rate)

    def wrap(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        """Any RGB environment, with this model's channels and its ``mask`` added.

        The channels are spaced as in training whatever the environment's frame skip; if they cannot be, it is refused.
        """
        if self.rate:
            steps = max(1, round((env.metadata.get("render_fps") or self.rate) / self.rate))
            env = replace(self.pipeline, spacing=min(steps, 64)).wrap(env, frames_per_step=1)
            return GazeMask(env, predictor=Memory(self, steps), size=self.pipeline.size)
        return GazeMask(self.pipeline.adapt(env, self.world), predictor=Memory(self), size=self.pipeline.size)


class Predictor(Memory):
    """A gaze model in the form that ``GazeMask`` takes. Its spec is JSON when it is named, not passed:

    ``GazeMask(env, predictor="gaze.model:Predictor", options={"model": "seaquest"})``
    """

    def __init__(self, model: GazeModel | str | Path, device: str = "cpu") -> None:
        super().__init__(model if isinstance(model, GazeModel) else GazeModel.load(model, device))
