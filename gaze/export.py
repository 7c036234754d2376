"""A gaze model as one ONNX file, for programs that have no PyTorch."""

import json
import logging
import os
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from envs.common.files import check_output, output
from envs.errors import UserError
from gaze.model import GazeModel
from gaze.stream import trained_rate

TOLERANCE = 1e-3
"""The share of a map by which ONNX Runtime may differ from PyTorch."""


class _Frame(nn.Module):
    """One step of a model, from its channels in order and then its memory, if it has one. All of it is in float32."""

    def __init__(self, model: GazeModel) -> None:
        super().__init__()
        self.network, self.channels = model.network, model.pipeline.channels
        self.backbone = model.network.backbone() if model.rate else None

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        observation = dict(zip(self.channels, inputs))
        if self.backbone is None:
            return (self.network(observation).exp(),)
        encoded = {"features": self.backbone(observation["image"]), **self.network.beside_features(observation)}
        log_map, memory = self.network.follow(encoded, inputs[-1])
        return log_map.exp(), memory


def without_traces(program: Any) -> Any:
    """An exported program without its stack traces, which hold the paths of the machine that made it."""
    for node in program.model.graph:
        node.metadata_props.clear()
    return program


def export_onnx(model: GazeModel, path: str | Path) -> dict[str, tuple[int, ...]]:
    """Write ``path``, once ONNX Runtime has been seen to agree with PyTorch. Return the shape of each input."""
    if (path := Path(path)).suffix.lower() != ".onnx":
        raise UserError(f"Cannot write {path}: the name must end in .onnx.")
    check_output(path)
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Its official builds report their use unless told not to.
    import onnxruntime

    step, random = _Frame(model).eval(), np.random.default_rng(0)
    sample: dict[str, np.ndarray] = {
        name: random.integers(256, size=(1, depth, *model.pipeline.size), dtype=np.uint8)
        for name, depth in model.pipeline.depths.items()
    }
    if model.rate:
        sample["memory"] = random.random((1, *model.network.memory_shape), np.float32)
    inputs = tuple(torch.tensor(values, device=model.device) for values in sample.values())
    names = ["map", "next_memory"] if model.rate else ["map"]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        options: Any = {"input_names": list(sample), "output_names": names, "verbose": False}
        program = without_traces(torch.onnx.export(step, inputs, **options))
        expected = step(*inputs)[0].cpu().numpy()
    facts = {
        "pipeline": asdict(model.pipeline),
        "rate": trained_rate(model),
        "licence": model.provenance.get("licence"),
    }
    program.model.metadata_props["gazegym"] = json.dumps(facts)
    content = program.model_proto.SerializeToString()
    found = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"]).run(None, sample)[0]
    if not (difference := np.abs(found - expected).sum() / 2) <= TOLERANCE:
        raise UserError(
            f"ONNX Runtime's map differs from PyTorch's by {difference:.2%}. Upgrade onnxruntime and torch."
        )
    with output(path) as scratch:
        scratch.write_bytes(content)
    return {name: values.shape for name, values in sample.items()}
