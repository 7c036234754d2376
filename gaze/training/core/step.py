"""One update of the weights."""

from collections.abc import Callable

import torch
from torch import nn

from gaze.hardware.devices import autocast, fast_dtype
from gaze.hardware.graphs import Batch, Graphed
from gaze.training.core.optimiser import Optimiser

Loss = Callable[[Batch], dict[str, torch.Tensor]]


class Step(Graphed):
    """Takes a batch, and gives the loss's named terms. ``loss`` must be fit for ``Graphed``.

    ``compiled`` also fuses its kernels on a GPU, which is slow to start.
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Loss,
        optimiser: Optimiser,
        device: torch.device,
        graph: bool,
        max_norm: float | None = None,
        compiled: bool = False,
    ) -> None:
        super().__init__(self._update, device, graph=graph)
        loss = torch.compile(loss) if compiled and graph and device.type == "cuda" else loss
        self._model, self._loss, self._optimiser, self._max_norm = model, loss, optimiser, max_norm
        self._dtype = fast_dtype(device)

    def _update(self, batch: Batch) -> Batch:
        self._model.zero_grad(set_to_none=True)
        with autocast(self._device, self._dtype):
            metrics = self._loss(batch)
        metrics["loss"].backward()
        if self._max_norm:
            nn.utils.clip_grad_norm_(self._model.parameters(), self._max_norm)
        self._optimiser.step()
        return {name: value.detach() for name, value in metrics.items()}
