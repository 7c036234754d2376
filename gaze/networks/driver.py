"""What driver networks share, and Xia et al.'s: frozen backbone, 1×1 readout, ConvLSTM, Gaussian, softmax."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import torch
from torch import nn
from torch.nn import functional as F

from envs.driving.attention import MAP_SIZE
from envs.errors import UserError
from gaze.hardware.devices import autocast, fast_dtype, keep_freed_memory
from gaze.networks.backbones import Backbone
from gaze.networks.layers import compute_type, log_map

Tensors = Mapping[str, torch.Tensor]
Read = tuple[torch.Tensor, torch.Tensor]
"""Log maps, and the memory to pass with the frames after them."""


class ConvLSTM(nn.Module):
    """An LSTM with 3×3 convolutions for its gates. A sequence keeps its dropout masks at every step.

    Its state is one tensor: the ``hidden`` planes of its output, then those of its cell.
    """

    def __init__(self, inputs: int, hidden: int, dropout: float = 0, bias: bool = True) -> None:
        super().__init__()
        self.hidden, self.dropout = hidden, dropout
        self.from_input = nn.Conv2d(inputs, 4 * hidden, 3, padding=1, bias=bias)
        self.from_state = nn.Conv2d(hidden, 4 * hidden, 3, padding=1, bias=False)

    def forward(self, sequences: torch.Tensor, state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """``[n, time, inputs, rows, columns]`` to the same with ``hidden`` planes."""
        output, cell = state.chunk(2, dim=1)
        keep_input, keep_state = (
            F.dropout(torch.ones_like(x), self.dropout, self.training) for x in (sequences[:, :1], output)
        )
        driven = self.from_input((sequences * keep_input).flatten(0, 1)).unflatten(0, sequences.shape[:2])
        outputs = []
        for drive in driven.unbind(1):
            enter, forget, leave, candidate = (drive + self.from_state(output * keep_state)).chunk(4, dim=1)
            cell = (forget + 1).sigmoid() * cell + enter.sigmoid() * candidate.tanh()
            outputs.append(output := leave.sigmoid() * cell.tanh())
        return torch.stack(outputs, dim=1), torch.cat([output, cell], dim=1)


def gaussian(length: int, sigma: float) -> torch.Tensor:
    """A 15-tap blur along one axis as a matrix, with the weight that falls outside given back to the rest."""
    offsets = torch.arange(length)[:, None] - torch.arange(length)
    kernel = torch.exp(-0.5 * (offsets / sigma) ** 2) * (offsets.abs() <= 7)
    kernel[kernel < 1e-8] = 0  # Their products would be subnormal, which is slow.
    return kernel / kernel.sum(dim=1, keepdim=True)


def places(size: Sequence[int], device: torch.device | None = None) -> torch.Tensor:
    """Each cell's y, x and their squares, from which a layer can make any bias to the centre."""
    y, x = torch.meshgrid(*(torch.linspace(-2, 2, side, device=device) for side in size), indexing="ij")
    return torch.stack([y, x, y * y, x * x])


class Driver(nn.Module, ABC):
    """A readout of a frozen backbone. It holds no state: whoever follows a clip passes its memory along.

    The backbone is loaded by name on first use and is no part of the weights; a checksum ties the two together.
    """

    encodes: tuple[str, ...] = ("features",)
    """The names in what ``encode`` returns."""
    memory_shape: tuple[int, ...]

    def __init__(self, backbone: str, layers: Sequence[int], checksum: float, rate: float) -> None:
        super().__init__()
        self.source, self._layers, self._checksum, self.rate = backbone, layers, checksum, rate
        self._loaded: list[Backbone] = []  # In a list, so that it is not saved or trained.

    def use_backbone(self, backbone: Backbone | str) -> None:
        """Read features from ``backbone``, which must have the weights that this network was trained on."""
        loaded = Backbone(backbone, self._layers) if isinstance(backbone, str) else backbone
        if not math.isclose(loaded.checksum, self._checksum, rel_tol=1e-6):
            raise UserError(f"{backbone} does not hold the weights that this model was trained on ({self.source}).")
        keep_freed_memory()
        self._loaded[:] = [loaded]

    def backbone(self) -> Backbone:
        if not self._loaded:
            self.use_backbone(self.source)
        if next(self._loaded[0].weights()).device != (device := next(self.parameters()).device):
            self._loaded[0].to(device)
        return self._loaded[0]

    def beside_features(self, observation: Tensors) -> dict[str, torch.Tensor]:
        """What the network reads of an observation besides the backbone's features."""
        return {}

    def encode(self, observation: Tensors) -> dict[str, torch.Tensor]:
        """All that is read of each frame. No weights that train are behind it, so training caches it."""
        device = observation["image"].device
        with torch.no_grad(), autocast(device, fast_dtype(device)):
            features = self.backbone()(observation["image"])
        return {"features": features.float(), **self.beside_features(observation)}

    @abstractmethod
    def step(self, runs: Tensors, memory: torch.Tensor) -> Read: ...

    def read(self, runs: Tensors, memory: torch.Tensor | None = None) -> Read:
        """Log maps ``[n, time, 36, 64]`` from n runs of encoded frames. A new clip's memory is all zeros."""
        if memory is None:
            memory = torch.zeros(runs["features"].shape[0], *self.memory_shape, device=runs["features"].device)
        return self.step(runs, memory)

    def follow(self, encoded: Tensors, memory: torch.Tensor | None = None) -> Read:
        """Log maps for the next frames of one clip."""
        log_maps, memory = self.read({name: frames[None] for name, frames in encoded.items()}, memory)
        return log_maps[0], memory

    def forward(self, observation: Tensors) -> torch.Tensor:
        """Each sample is taken alone, as the first frame of a clip."""
        return self.read({name: frames[:, None] for name, frames in self.encode(observation).items()})[0][:, 0]


class DriverNetwork(Driver):
    """The paper's network. ``memory`` is the ConvLSTM's width; with 0 there is none.

    ``shortcut`` lets the readout reach the logits directly and know each cell's position. ``smoothing`` blends each
    map with those before it, with this half-life in predictions. Checkpoints of the first release use both.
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
        super().__init__(backbone, layers, checksum, rate)
        self._shortcut, self._carry = shortcut, 0.5 ** (1 / smoothing) if smoothing else 0
        self.memory_shape = 2 * memory + 1, *MAP_SIZE  # The last plane is the latest map.
        self.project = nn.Conv2d(channels, readout[0], 1)
        self.position = nn.Conv2d(4, readout[0], 1, bias=False) if shortcut else None
        self.readout = nn.Sequential(nn.ReLU(), nn.Dropout(dropout))
        for before, after in zip(readout, readout[1:]):
            self.readout.extend(nn.Sequential(nn.Conv2d(before, after, 1), nn.ReLU(), nn.Dropout(dropout)))
        self.lstm = ConvLSTM(readout[-1], memory, dropout) if memory else None
        self.head = nn.Conv2d(memory + readout[-1] * (shortcut or not memory), 1, 1, bias=False)
        self.places = nn.Buffer(places(MAP_SIZE)[None], persistent=False)
        self.down, self.across = (nn.Buffer(gaussian(side, sigma), persistent=False) for side in MAP_SIZE)

    def step(self, runs: Tensors, memory: torch.Tensor) -> Read:
        features, state, recent = runs["features"], memory[:, :-1], memory[:, -1]
        # The first layer is linear, so it can run before the enlargement, on far fewer cells.
        hidden = F.interpolate(self.project(compute_type(features.flatten(0, 1))), MAP_SIZE, mode="bilinear")
        if self.position is not None:
            hidden = hidden + self.position(self.places)
        hidden = self.readout(hidden)
        if self.lstm is not None:
            remembered, state = self.lstm(hidden.unflatten(0, features.shape[:2]), state)
            hidden = torch.cat([remembered.flatten(0, 1), *([hidden] if self._shortcut else [])], dim=1)
        log_maps = log_map(self.down @ self.head(hidden)[:, 0] @ self.across.T).unflatten(0, features.shape[:2])
        if self._carry and not self.training:
            blended = []
            for heat in log_maps.exp().unbind(1):
                recent = heat * (1 - self._carry) + recent * self._carry
                blended.append(recent := recent / recent.sum(dim=(1, 2), keepdim=True))
            log_maps = torch.stack(blended, dim=1).log()
        return log_maps, torch.cat([state, recent[:, None]], dim=1) if self.lstm else recent[:, None]
