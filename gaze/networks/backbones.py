"""Frozen, pretrained networks that turn a colour frame into a grid of features."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from envs.common.files import cache_folder
from envs.errors import UserError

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


def _from_hub(factory: Any, source: str, **options: Any) -> Any:
    """``factory.from_pretrained`` on a Hugging Face name or a folder, quietly, and from the cache when it is there."""
    import huggingface_hub

    quiet_hub()
    try:
        local = Path(source).is_dir() or all(
            isinstance(huggingface_hub.try_to_load_from_cache(source, file), str)
            for file in ("config.json", "model.safetensors")
        )
        return factory.from_pretrained(source, local_files_only=local, **options)
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise UserError(
            f"Cannot load {source} ({str(error).splitlines()[0][:200]}). Without a network, copy its config.json and "
            "model.safetensors from huggingface.co into a folder, and give that folder instead."
        ) from error


def _load_transformer(source: str, layers: Sequence[int]) -> Any:
    from transformers import MODEL_FOR_BACKBONE_MAPPING, AutoConfig

    config = _from_hub(AutoConfig, source)
    if type(config) not in MODEL_FOR_BACKBONE_MAPPING:
        raise UserError(
            f"transformers cannot use {source} as a backbone. Choose one such as DINOv2, ResNet or ConvNeXt."
        )
    depth = len(config.stage_names) - 1
    if not all(0 < layer <= depth for layer in layers):
        raise UserError(
            f"{source} has {depth} stages that give features, so {list(layers)} cannot be read. Set --layers."
        )
    config.out_indices = sorted(layers)
    if hasattr(config, "num_hidden_layers"):  # Layers past the last one that is read would only cost time.
        config.num_hidden_layers, config.stage_names = max(layers), config.stage_names[: max(layers) + 1]
    # AutoBackbone would ask the hub about the name first, even for a folder or without a network.
    return _from_hub(MODEL_FOR_BACKBONE_MAPPING[type(config)], source, config=config, use_safetensors=True)


def normalised(pixels: torch.Tensor) -> torch.Tensor:
    """uint8 ``[n, 3, rows, columns]`` as networks trained on ImageNet's statistics expect it."""
    mean, sd = (torch.tensor(values, device=pixels.device)[:, None, None] for values in (_IMAGENET_MEAN, _IMAGENET_SD))
    return (pixels / 255 - mean) / sd


class Backbone(nn.Module):
    """``source`` is ``alexnet``, a file of AlexNet weights, a Hugging Face name, or a folder of such a model."""

    def __init__(self, source: str, layers: Sequence[int]) -> None:
        super().__init__()
        self._is_alexnet = source == ALEXNET or source.endswith(_WEIGHT_FILES)
        network: Any = _load_alexnet(source) if self._is_alexnet else _load_transformer(source, layers)
        self.network, self.channels = network, 256 if self._is_alexnet else sum(network.channels)
        self.checksum = sum(float(weight.detach().double().abs().sum()) for weight in self.parameters())
        """Tells these weights from others of the same shape."""
        self.eval().requires_grad_(False)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        output = self.network(normalised(pixels))
        if self._is_alexnet:
            return output
        first, *deeper = output.feature_maps
        return torch.cat([first, *(nn.functional.interpolate(each, first.shape[2:]) for each in deeper)], dim=1)
