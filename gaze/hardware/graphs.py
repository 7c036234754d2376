"""CUDA graphs. Our networks are so small that launching their kernels one by one takes longer than running them."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

Batch = dict[str, torch.Tensor]
_EAGER_CALLS = 3  # They create an optimiser's state and cuDNN's plans, which a recording must not do.


class Graphed:
    """Calls ``function`` with a batch on ``device``. On a GPU it is recorded once and then replayed.

    The function must keep to fixed shapes and never read a tensor's value on the host. Its results last until the
    next call. With ``rows``, a batch may have up to that many, and a row's result does not depend on how many.
    """

    def __init__(
        self, function: Callable[[Batch], Batch], device: torch.device, *, graph: bool = True, rows: int | None = None
    ) -> None:
        self._function, self._device, self._rows = function, device, rows
        self._graphed, self._calls = graph and device.type == "cuda", 0
        self._inputs: Batch = {}
        self._outputs: Batch = {}

    def __call__(self, batch: Mapping[str, Any]) -> Batch:
        given = {name: torch.as_tensor(value) for name, value in batch.items()}
        if not self._graphed:
            return self._function({name: value.to(self._device) for name, value in given.items()})
        if self._rows is None:
            return self._on_gpu(given)
        count = len(next(iter(given.values())))
        return {name: value[:count] for name, value in self._on_gpu(given).items()}

    def _on_gpu(self, batch: Batch) -> Batch:
        self._calls += 1
        with torch.cuda.device(self._device):
            if self._calls == 1:
                self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
                for name, value in batch.items():
                    shape = value.shape if self._rows is None else (self._rows, *value.shape[1:])
                    self._inputs[name] = torch.zeros(shape, dtype=value.dtype, device=self._device)
            for name, value in batch.items():
                (self._inputs[name] if self._rows is None else self._inputs[name][: len(value)]).copy_(value)
            if self._calls <= _EAGER_CALLS:
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    self._outputs = self._function(dict(self._inputs))
                torch.cuda.current_stream().wait_stream(self._stream)
                return self._outputs
            if self._calls == _EAGER_CALLS + 1:
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._outputs = self._function(dict(self._inputs))
            self._graph.replay()
            return self._outputs
