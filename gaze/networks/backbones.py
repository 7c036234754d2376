"""Frozen, pretrained networks that turn a colour frame into a grid of features."""

import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from envs.common.files import cache_folder, read_json
from envs.errors import UserError
from gaze.networks.dinov2 import Dinov2, is_plain_dinov2

ALEXNET = "alexnet"
ALEXNET_URL = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
_WEIGHT_FILES = (".pth", ".pt", ".safetensors")
_IMAGENET_MEAN, _IMAGENET_SD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def alexnet() -> nn.Sequential:
    """AlexNet up to conv5, with its layers numbered as in torchvision."""
    return nn.Sequential(
        *(nn.Conv2d(3, 64, 11, stride=4, padding=2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2)),
        *(nn.Conv2d(64, 192, 5, padding=2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2)),
        *(nn.Conv2d(192, 384, 3, padding=1), nn.ReLU(inplace=True)),
        *(nn.Conv2d(384, 256, 3, padding=1), nn.ReLU(inplace=True)),
        *(nn.Conv2d(256, 256, 3, padding=1), nn.ReLU(inplace=True)),
    )


def _load_alexnet(source: str) -> nn.Module:
    network = alexnet()
    try:
        if source == ALEXNET:
            folder = str(cache_folder("backbones"))
            weights = torch.hub.load_state_dict_from_url(ALEXNET_URL, folder, "cpu", check_hash=True, weights_only=True)
        elif source.endswith(".safetensors"):
            weights = safetensors.torch.load_file(source)
        else:
            weights = torch.load(source, "cpu", weights_only=True)
        network.load_state_dict({name: weights[f"features.{name}"] for name in network.state_dict()})
    except (
        OSError,
        KeyError,
        TypeError,
        RuntimeError,
        EOFError,
        pickle.UnpicklingError,
        safetensors.SafetensorError,
    ) as error:
        raise UserError(
            f"Cannot load AlexNet's weights from {source} ({repr(error)[:150]}). Give --backbone a file with "
            f"torchvision's names (features.0.weight and so on), such as {ALEXNET_URL}"
        ) from error
    return network


def quiet_hub() -> None:
    """Layers that are left out on purpose would otherwise be reported at length."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def hub_file(source: str, name: str) -> Path:
    """A file of a folder, or of a Hugging Face model. Once it is in the cache, the network is not asked."""
    if Path(source).is_dir():
        if not (path := Path(source, name)).is_file():
            raise UserError(f"{source} has no {name}. Copy it there from the model's page on huggingface.co.")
        return path
    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(source, name)
        return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(source, name))
    except Exception as error:  # Each version of the library raises those of its own HTTP client.
        raise UserError(
            f"Cannot load {source} ({str(error).partition(chr(10))[0][:200]}). Without a network, copy its config.json "
            "and model.safetensors from huggingface.co into a folder, and give that folder instead."
        ) from error


def hub_weights(source: str) -> dict[str, torch.Tensor]:
    try:
        return safetensors.torch.load_file(path := hub_file(source, "model.safetensors"))
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is cut or damaged ({error}). Delete it, or copy it again.") from error


def _check_layers(source: str, layers: Sequence[int], depth: int) -> None:
    if not layers or not all(0 < layer <= depth for layer in layers) or len(set(layers)) < len(layers):
        raise UserError(
            f"{source} has {depth} stages that give features, so {list(layers)} cannot be read. Set --layers."
        )


def _load_dinov2(source: str, config: dict[str, Any], layers: Sequence[int]) -> Dinov2:
    try:
        _check_layers(source, layers, config["num_hidden_layers"])
        return Dinov2(config, hub_weights(source), layers)
    except KeyError as error:
        raise UserError(f"{source} is not a whole DINOv2: it lacks {error}. Copy it again.") from error


class _Transformer(nn.Module):
    """Any backbone that transformers knows, with its stages brought to the size of the first."""

    def __init__(self, source: str, layers: Sequence[int]) -> None:
        super().__init__()
        from transformers import MODEL_FOR_BACKBONE_MAPPING, AutoConfig

        quiet_hub()
        folder = hub_file(source, "model.safetensors").parent
        try:
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            factory = MODEL_FOR_BACKBONE_MAPPING[type(config)]
        except (KeyError, ValueError) as error:
            raise UserError(
                f"transformers cannot use {source} as a backbone. Choose one such as DINOv2, ResNet or ConvNeXt."
            ) from error
        _check_layers(source, layers, len(config.stage_names) - 1)
        config.out_indices = sorted(layers)
        if hasattr(config, "num_hidden_layers"):  # Layers past the last one that is read would only cost time.
            config.num_hidden_layers, config.stage_names = max(layers), config.stage_names[: max(layers) + 1]
        try:
            self.network = factory.from_pretrained(folder, config=config, use_safetensors=True)
        except (OSError, ValueError, safetensors.SafetensorError) as error:
            raise UserError(f"Cannot load {source} ({str(error)[:200]}). Copy it again.") from error
        self.channels = sum(self.network.channels)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        first, *deeper = self.network(pixels).feature_maps
        return torch.cat([first, *(nn.functional.interpolate(each, first.shape[2:]) for each in deeper)], dim=1)


def normalised(pixels: torch.Tensor) -> torch.Tensor:
    """uint8 ``[n, 3, rows, columns]`` as networks trained on ImageNet's statistics expect it."""
    mean, sd = (torch.tensor(values, device=pixels.device)[:, None, None] for values in (_IMAGENET_MEAN, _IMAGENET_SD))
    return (pixels / 255 - mean) / sd


class Backbone(nn.Module):
    """``source`` is ``alexnet``, a file of AlexNet weights, a Hugging Face name, or a folder of such a model."""

    def __init__(self, source: str, layers: Sequence[int]) -> None:
        super().__init__()
        network: Any
        if source == ALEXNET or source.endswith(_WEIGHT_FILES):
            network = _load_alexnet(source)
        elif is_plain_dinov2(config := read_json(hub_file(source, "config.json"), "Copy it again.")):
            network = _load_dinov2(source, config, layers)
        else:
            network = _Transformer(source, layers)
        self.network, self.channels = network, getattr(network, "channels", 256)
        self.checksum = sum(float(torch.linalg.vector_norm(w.detach(), 1, dtype=torch.float64)) for w in self.weights())
        """Tells these weights from others of the same shape."""
        self.eval().requires_grad_(False)

    def weights(self) -> Iterator[torch.Tensor]:
        return self.buffers() if isinstance(self.network, Dinov2) else self.parameters()

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.network(normalised(pixels))
