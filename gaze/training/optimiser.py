"""Optimisers whose learning rate is a tensor, so that a schedule still works inside a CUDA graph."""

from collections.abc import Sequence

import torch
from torch import nn

from gaze.checkpoint import under
from gaze.recipes import Schedule


class Optimiser:
    """Adam, Adadelta, or Muon on the weight matrices with Adam on the rest and on layers named in ``heads``."""

    def __init__(
        self, model: nn.Module, schedule: Schedule, device: torch.device, heads: Sequence[str] = ("head",)
    ) -> None:
        named = {name: value for name, value in model.named_parameters() if value.requires_grad}
        hidden = [name for name, value in named.items() if value.ndim > 1 and not any(head in name for head in heads)]
        self._matrices = [named.pop(name) for name in hidden] if schedule.optimiser == "muon" else []
        self._schedule, self._rate = schedule, torch.tensor(schedule.learning_rate, device=device)
        graphed = device.type == "cuda"
        self._parts: list[torch.optim.Optimizer]
        if schedule.optimiser == "adadelta":
            self._parts = [torch.optim.Adadelta(named.values(), schedule.learning_rate, rho=0.95, capturable=graphed)]
        else:
            options = {"weight_decay": schedule.weight_decay, "fused": True, "capturable": graphed}
            self._parts = [torch.optim.AdamW(named.values(), self._rate, **options)]  # type: ignore[arg-type]
        # PyTorch's Muon takes only matrices and a plain number for the rate. It therefore steps zeroed stand-ins at
        # rate 1, which leaves each update in them, to be scaled here.
        self._updates = [torch.zeros(len(matrix), matrix[0].numel(), device=device) for matrix in self._matrices]
        if self._updates:
            self._parts.append(torch.optim.Muon(self._updates, lr=1, weight_decay=0, momentum=0.9))

    def set_factor(self, factor: float) -> None:
        self._rate.fill_(self._schedule.learning_rate * factor)

    @torch.no_grad()
    def step(self) -> None:
        for matrix, update in zip(self._matrices, self._updates):
            update.zero_().grad = None if matrix.grad is None else matrix.grad.reshape(update.shape)
        for part in self._parts:
            part.step()
        rate = self._rate * self._schedule.muon_gain
        for matrix, update in zip(self._matrices, self._updates):
            if matrix.grad is not None:
                matrix.mul_(1 - rate * self._schedule.weight_decay).addcmul_(update.view(matrix.shape), rate)

    def state(self) -> dict[str, torch.Tensor]:
        return {
            f"{part}.{name}": value for part, each in enumerate(self._parts) for name, value in flat_state(each).items()
        }

    def restore(self, state: dict[str, torch.Tensor]) -> None:
        for part, each in enumerate(self._parts):
            restore_state(each, under(f"{part}.", state))
        if self._schedule.optimiser != "adadelta":
            self._parts[0].param_groups[0]["lr"] = self._rate


def flat_state(optimiser: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
    """An optimiser's running averages as named tensors, which need no pickle."""
    state = optimiser.state_dict()["state"]
    return {f"{index}.{name}": value for index, values in state.items() for name, value in values.items()}


def restore_state(optimiser: torch.optim.Optimizer, flat: dict[str, torch.Tensor]) -> None:
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    state: dict[int, dict[str, torch.Tensor]] = {}
    for key, value in flat.items():
        index, name = key.split(".")
        # Fused optimisers need each average laid out in memory as its parameter is.
        like = parameters[int(index)]
        state.setdefault(int(index), {})[name] = torch.empty_like(like).copy_(value) if value.ndim else value
    optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
