"""One update of the weights. On a GPU it is recorded once as a CUDA graph and then replayed."""

from collections.abc import Callable

import torch
from torch import nn

from gaze.devices import autocast, fast_dtype
from gaze.training.core.optimiser import Optimiser

Batch = dict[str, torch.Tensor]
Loss = Callable[[Batch], dict[str, torch.Tensor]]
_EAGER_STEPS = 3  # They create the optimiser's state and cuDNN's plans, which a recording must not do.


class Step:
    """``loss`` must keep to fixed shapes and never read a tensor's value on the host."""

    def __init__(self, model: nn.Module, loss: Loss, optimiser: Optimiser, device: torch.device, graph: bool) -> None:
        self._model, self._loss, self._optimiser, self._device = model, loss, optimiser, device
        self._dtype, self._graphed = fast_dtype(device), graph and device.type == "cuda"
        self._calls = 0
        self._inputs: Batch = {}
        self._outputs: Batch = {}

    def _eager(self, batch: Batch) -> Batch:
        self._model.zero_grad(set_to_none=True)
        with autocast(self._device, self._dtype):
            metrics = self._loss(batch)
        metrics["loss"].backward()
        self._optimiser.step()
        return {name: value.detach() for name, value in metrics.items()}

    def __call__(self, batch: Batch) -> Batch:
        if not self._graphed:
            return self._eager({name: value.to(self._device) for name, value in batch.items()})
        with torch.cuda.device(self._device):
            return self._on_gpu(batch)

    def _on_gpu(self, batch: Batch) -> Batch:
        self._calls += 1
        if self._calls == 1:
            self._inputs = {name: torch.empty_like(value, device=self._device) for name, value in batch.items()}
            self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        for name, value in batch.items():
            self._inputs[name].copy_(value)
        if self._calls <= _EAGER_STEPS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._outputs = self._eager(self._inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return self._outputs
        if self._calls == _EAGER_STEPS + 1:
            self._model.zero_grad(set_to_none=True)
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._outputs = self._eager(self._inputs)
        self._graph.replay()
        return self._outputs
