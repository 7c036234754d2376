"""Optimisers whose learning rate is a tensor, so that a schedule still works inside a CUDA graph."""

from collections import defaultdict

import torch
from torch import nn
from torch.nn import functional as F

from gaze.recipes import Schedule
from gaze.storage.checkpoint import under

_MOMENTUM = 0.9
_FADED = 1e-12
"""What is left of a momentum after 260 updates without a gradient."""
_QUINTIC = 3.4445, -4.775, 2.0315
"""Jordan et al.'s (2024) coefficients: five Newton-Schulz steps take all singular values to about 1."""


def _orthogonalise(matrices: torch.Tensor) -> torch.Tensor:
    """``[n, rows, columns]``, each on its own."""
    _, rows, columns = matrices.shape
    if rows > columns:
        return _orthogonalise(matrices.mT).mT * (rows / columns) ** 0.5
    linear, cubic, fifth = _QUINTIC
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    matrices = F.hardshrink(matrices, _FADED)  # Products of such numbers are subnormal, which Intel's CPUs are slow at.
    for _ in range(5):
        square = matrices @ matrices.mT
        matrices = matrices.baddbmm(square.baddbmm(square, square, beta=cubic, alpha=fifth), matrices, beta=linear)
    return matrices


class Optimiser:
    """Adam, Adadelta, or Muon on the weight matrices with Adam on the rest and on each ``output_layer``.

    PyTorch's own Muon takes neither convolutions nor a tensor for the rate, and its bfloat16 is slow on most CPUs.
    """

    def __init__(self, model: nn.Module, schedule: Schedule, device: torch.device) -> None:
        named = {name: value for name, value in model.named_parameters() if value.requires_grad}
        outputs = [layer for layer in model.modules() if getattr(layer, "is_output", False)]
        spared = {weight for layer in outputs for weight in layer.parameters()}
        hidden = [name for name, value in named.items() if value.ndim > 1 and value not in spared]
        self._matrices = {name: named.pop(name) for name in hidden} if schedule.optimiser == "muon" else {}
        self._momenta = {name: torch.zeros_like(matrix) for name, matrix in self._matrices.items()}
        self._schedule, self._rate = schedule, torch.tensor(schedule.learning_rate, device=device)
        graphed = device.type == "cuda"
        self._rest: torch.optim.Optimizer
        if schedule.optimiser == "adadelta":
            self._rest = torch.optim.Adadelta(named.values(), schedule.learning_rate, rho=0.95, capturable=graphed)
        else:
            options = {"weight_decay": schedule.weight_decay, "fused": True, "capturable": graphed}
            self._rest = torch.optim.AdamW(named.values(), self._rate, **options)  # type: ignore[arg-type]

    def set_factor(self, factor: float) -> None:
        self._rate.fill_(self._schedule.learning_rate * factor)

    @torch.no_grad()
    def step(self) -> None:
        self._rest.step()
        rate = self._rate * self._schedule.muon_gain
        alike = defaultdict(list)  # Layers of one shape go together, as a GPU's time is in starting each kernel.
        for name, matrix in self._matrices.items():
            if matrix.grad is not None:
                alike[matrix.shape].append((matrix, matrix.grad, self._momenta[name]))
        for shape, group in alike.items():
            matrices, gradients, momenta = map(list, zip(*group))
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            ahead = torch.stack(torch._foreach_lerp(gradients, momenta, _MOMENTUM))
            updates = (_orthogonalise(ahead.flatten(2)) * rate).unflatten(2, shape[1:])
            torch._foreach_mul_(matrices, 1 - rate * self._schedule.weight_decay)
            torch._foreach_sub_(matrices, updates.unbind())

    def idle(self) -> dict[torch.Tensor, torch.Tensor]:
        """For each of Muon's weights that has any: the rows that have long had no gradient, while others have."""
        sizes = {self._matrices[name]: pull.flatten(1).abs().amax(dim=1) for name, pull in self._momenta.items()}
        return {weight: rows for weight, size in sizes.items() if (rows := size < _FADED * size.max()).any()}

    def state(self) -> dict[str, torch.Tensor]:
        """The running averages as named tensors, which need no pickle."""
        parts = {"muon": self._momenta, **self._rest.state_dict()["state"]}
        return {f"{part}.{name}": value for part, values in parts.items() for name, value in values.items()}

    def restore(self, state: dict[str, torch.Tensor]) -> None:
        for name, momentum in self._momenta.items():
            momentum.copy_(state[f"muon.{name}"])
        # Fused optimisers need each average laid out in memory as its parameter is.
        averages = {
            index: {name: torch.empty_like(like).copy_(value) if value.ndim else value for name, value in saved.items()}
            for index, like in enumerate(self._rest.param_groups[0]["params"])
            if (saved := under(f"{index}.", state))
        }
        self._rest.load_state_dict({**self._rest.state_dict(), "state": averages})
        if self._schedule.optimiser != "adadelta":
            self._rest.param_groups[0]["lr"] = self._rate
