"""Putting dead units back to work. Cloning leaves up to half of a layer's ReLUs unable to fire, and so to learn."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

_SIZE = 0.05
"""Of a new unit's weights, beside its layer's working ones: too small to change what the network does."""


@torch.no_grad()
def revive(network: nn.Module, idle: Mapping[torch.Tensor, torch.Tensor], forward: Callable[[], object]) -> int:
    """Give faint random weights to the rows that ``idle`` marks in each weight, and count them.

    ``forward`` runs the network on typical input. There each new unit is centred, so that it fires about half the time.
    """
    layers: dict[Any, torch.Tensor] = {
        layer: idle[layer.weight]
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None and layer.weight in idle
    }

    def centre(layer: Any, _: object, output: torch.Tensor) -> None:
        units = output.movedim(1 if isinstance(layer, nn.Conv2d) else -1, -1)
        offset = units.flatten(0, -2).float().mean(dim=0) * layers[layer]
        layer.bias -= offset
        units -= offset  # So that later layers are centred on what they will get.

    with ExitStack() as hooks:
        for layer, rows in layers.items():
            usual = layer.weight[~rows].flatten(1).norm(dim=1).median()
            drawn = F.normalize(torch.randn_like(layer.weight[rows]).flatten(1), dim=1)
            layer.weight[rows] = (_SIZE * usual * drawn).unflatten(1, layer.weight.shape[1:])
            layer.bias[rows] = 0
            hooks.enter_context(layer.register_forward_hook(centre))
        forward()
    return sum(int(rows.sum()) for rows in layers.values())
