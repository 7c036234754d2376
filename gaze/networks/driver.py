"""Xia et al.'s FCN-ConvLSTM: frozen backbone, 1×1 readout, ConvLSTM, Gaussian, softmax."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from envs.driving.attention import MAP_SIZE
from envs.errors import UserError
from gaze.devices import autocast, fast_dtype, keep_freed_memory
from gaze.networks.backbones import Backbone
from gaze.networks.layers import compute_type, log_map

State = tuple[torch.Tensor, torch.Tensor] | None


class ConvLSTM(nn.Module):
    """An LSTM with 3×3 convolutions for its gates. A sequence keeps its dropout masks at every step."""

    def __init__(self, inputs: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.hidden, self.dropout = hidden, dropout
        self.from_input = nn.Conv2d(inputs, 4 * hidden, 3, padding=1)
        self.from_state = nn.Conv2d(hidden, 4 * hidden, 3, padding=1, bias=False)

    def forward(self, sequences: torch.Tensor, state: State) -> tuple[torch.Tensor, State]:
        """``[n, time, inputs, rows, columns]`` to the same with ``hidden`` planes."""
        count, _, _, rows, columns = sequences.shape
        output, cell = state or (sequences.new_zeros(count, self.hidden, rows, columns),) * 2
        keep_input, keep_state = (
            F.dropout(torch.ones_like(x), self.dropout, self.training) for x in (sequences[:, :1], output)
        )
        driven = self.from_input((sequences * keep_input).flatten(0, 1)).unflatten(0, sequences.shape[:2])
        outputs = []
        for drive in driven.unbind(1):
            enter, forget, leave, candidate = (drive + self.from_state(output * keep_state)).chunk(4, dim=1)
            cell = (forget + 1).sigmoid() * cell + enter.sigmoid() * candidate.tanh()
            outputs.append(output := leave.sigmoid() * cell.tanh())
        return torch.stack(outputs, dim=1), (output, cell)


def _gaussian(length: int, sigma: float) -> torch.Tensor:
    """A 15-tap blur along one axis as a matrix, with the weight that falls outside given back to the rest."""
    offsets = torch.arange(length)[:, None] - torch.arange(length)
    kernel = torch.exp(-0.5 * (offsets / sigma) ** 2) * (offsets.abs() <= 7)
    return kernel / kernel.sum(dim=1, keepdim=True)


class DriverNetwork(nn.Module):
    """The backbone is loaded by name on first use and is no part of the weights; a checksum ties the two together.

    ``memory`` is the ConvLSTM's width; with 0 there is none. ``shortcut`` lets the readout reach the logits directly
    and know each cell's position. ``smoothing`` blends each map with those before it, with this half-life in
    predictions: it steadies a model that learned from stills, which have nothing to teach a ConvLSTM.
    """

    def __init__(
        self,
        depths: Mapping[str, int],
        backbone: str,
        layers: Sequence[int],
        channels: int,
        checksum: float,
        rate: float = 3.0,
        readout: Sequence[int] = (16, 32, 8),
        dropout: float = 0.2,
        memory: int = 1,
        shortcut: bool = False,
        smoothing: float = 0,
        sigma: float = 1.5,
    ) -> None:
        super().__init__()
        self.source, self._layers, self._checksum, self.rate = backbone, layers, checksum, rate
        self._shortcut, self._carry = shortcut, 0.5 ** (1 / smoothing) if smoothing else 0
        self.project = nn.Conv2d(channels, readout[0], 1)
        self.position = nn.Conv2d(4, readout[0], 1, bias=False) if shortcut else None
        self.readout = nn.Sequential(nn.ReLU(), nn.Dropout(dropout))
        for before, after in zip(readout, readout[1:]):
            self.readout.extend(nn.Sequential(nn.Conv2d(before, after, 1), nn.ReLU(), nn.Dropout(dropout)))
        self.lstm = ConvLSTM(readout[-1], memory, dropout) if memory else None
        self.head = nn.Conv2d(memory + readout[-1] * (shortcut or not memory), 1, 1, bias=False)
        y, x = torch.meshgrid(*(torch.linspace(-2, 2, side) for side in MAP_SIZE), indexing="ij")
        self.places = nn.Buffer(torch.stack([y, x, y * y, x * x]), persistent=False)
        self.down, self.across = (nn.Buffer(_gaussian(side, sigma), persistent=False) for side in MAP_SIZE)
        self._loaded: list[Backbone] = []  # In a list, so that it is not saved or trained.

    def reset(self) -> None:
        pass

    def use_backbone(self, backbone: Backbone | str) -> None:
        """Read features from ``backbone``, which must have the weights that this network was trained on."""
        loaded = Backbone(backbone, self._layers) if isinstance(backbone, str) else backbone
        if not math.isclose(loaded.checksum, self._checksum, rel_tol=1e-6):
            raise UserError(f"{backbone} does not hold the weights that this model was trained on ({self.source}).")
        keep_freed_memory()
        self._loaded[:] = [loaded]

    def features(self, pixels: torch.Tensor) -> torch.Tensor:
        """The backbone's grid for each frame, as the float16 that training caches."""
        if not self._loaded:
            self.use_backbone(self.source)
        with torch.no_grad(), autocast(pixels.device, fast_dtype(pixels.device)):
            return self._loaded[0].to(pixels.device)(pixels).half()

    def read(self, features: torch.Tensor, state: State = None) -> tuple[torch.Tensor, State]:
        """Log maps ``[n, time, 36, 64]`` from features ``[n, time, channels, rows, columns]``."""
        # The first layer is linear, so it can run before the enlargement, on far fewer cells.
        hidden = self.project(compute_type(features.flatten(0, 1)))
        hidden = F.interpolate(hidden, MAP_SIZE, mode="bilinear")
        if self.position is not None:
            hidden = hidden + self.position(self.places)
        hidden = self.readout(hidden)
        if self.lstm is not None:
            remembered, state = self.lstm(hidden.unflatten(0, features.shape[:2]), state)
            hidden = torch.cat([remembered.flatten(0, 1), *([hidden] if self._shortcut else [])], dim=1)
        logits = self.down @ self.head(hidden)[:, 0] @ self.across.T
        return log_map(logits).unflatten(0, features.shape[:2]), state

    def encode(self, observation: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {"features": self.features(observation["image"])}

    def follow(self, encoded: Mapping[str, torch.Tensor], memory: Any = None) -> tuple[torch.Tensor, Any]:
        """Log maps for the next frames of a clip, and the memory to pass with those after them."""
        state, recent = memory or (None, None)
        log_maps, state = self.read(encoded["features"][None], state)
        blended = []
        for heat in log_maps[0].exp():
            blended.append(recent := heat if recent is None else heat.lerp(recent, self._carry))
        return torch.stack(blended).log(), (state, recent)

    def forward(self, observation: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """Each frame is taken alone, as a still."""
        return self.read(self.features(observation["image"])[:, None])[0][:, 0]
