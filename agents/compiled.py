"""A policy exported to ONNX Runtime, in 8 bits as far as that leaves its actions alone, for quick play on a CPU."""

import hashlib
import logging
import os
import platform
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import nn

from agents.player import Observations, Player
from envs.common.cli import progress
from envs.common.files import CACHE_FIX, atomic, cache_folder, check_writable, digest
from envs.worlds import AtariWorld
from gaze.checkpoint import plain

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reports its use unless this is set before it loads.

TOLERANCE = 0.016
"""The most by which action probabilities may move on average, in total variation, on the frames that check them."""
VERSION = 1
_SAMPLES, _SPACING, _SEED = 256, 3, 2_000_000_000
_PARTS = ("mask", "outputs")
Arrays = dict[str, np.ndarray]


class _Session:
    """An ONNX model that is called like a module, and can be pickled."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    def __reduce__(self) -> tuple[Any, ...]:
        return _Session, (self.content,)

    @cached_property
    def _session(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        return onnxruntime.InferenceSession(self.content, options, providers=["CPUExecutionProvider"])

    def __call__(self, batch: Mapping[str, Any]) -> torch.Tensor:
        inputs = {each.name: np.asarray(batch[each.name]) for each in self._session.get_inputs()}
        return torch.from_numpy(self._session.run(None, inputs)[0])


class Compiled:
    """Stands in for a ``Player`` in ``play``."""

    device = torch.device("cpu")

    def __init__(self, player: Player, mask: _Session, outputs: _Session) -> None:
        self.world, self.game, self.pipeline = player.world, player.game, player.pipeline
        self.action_head, self.mask, self._outputs = player.action_head, mask, outputs

    def __call__(self, observations: Observations) -> torch.Tensor:
        return self._outputs(observations)

    def eval(self) -> Self:
        return self


class _Part(nn.Module):
    def __init__(self, player: Player, function: Callable[[Observations], torch.Tensor], names: list[str]) -> None:
        super().__init__()
        self.player, self.function, self.names = player, function, names

    def forward(self, planes: list[torch.Tensor]) -> torch.Tensor:
        return self.function(dict(zip(self.names, planes)))


def _own_play(player: Player) -> Arrays:
    """Observations from games on seeds that no score uses."""
    env, dice, seen = player.make_env(), np.random.default_rng(_SEED), []
    observation = env.reset(seed=_SEED)[0]
    for _ in range(_SAMPLES):
        seen.append(observation)
        for _ in range(_SPACING):
            observation, _, terminated, truncated, _ = env.step(player.act(observation, generator=dice))
            if terminated or truncated:
                observation = env.reset()[0]
    env.close()
    return {name: np.stack([each[name] for each in seen]) for name in (*player.pipeline.channels, "mask")}


def _export(player: Player, function: Callable[[Observations], torch.Tensor], sample: Arrays, path: Path) -> None:
    planes = [torch.tensor(values[:2]) for values in sample.values()]
    shapes = ([{0: "games"}] * len(planes),)
    part = _Part(player, function, list(sample)).eval()
    options: Any = {"input_names": list(sample), "dynamic_shapes": shapes, "verbose": False, "external_data": False}
    torch.onnx.export(part, (planes,), path, **options)


def _forms(path: Path, sample: Arrays) -> Iterator[_Session]:
    """One exported network in 8 bits throughout, then only in its convolutions, then as it is."""
    from onnxruntime import quantization

    class Frames(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self._batches = ({name: part[start::8] for name, part in sample.items()} for start in (0, 4))

        def get_next(self) -> Arrays | None:
            return next(self._batches, None)

    # Without VNNI, products of full 8-bit weights overflow.
    options = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": not torch.cpu._is_vnni_supported()}
    for kinds in (["Conv", "Add", "Relu"], ["Conv"]):
        small = path.with_stem("small")
        quantization.quantize_static(path, small, Frames(), op_types_to_quantize=kinds, per_channel=True, **options)
        yield _Session(small.read_bytes())
    yield _Session(path.read_bytes())


def _quickest(player: Player, folder: Path) -> tuple[_Session, _Session]:
    """The first forms of the two networks that together stay within ``TOLERANCE``, on frames that set no scale."""
    seen = _own_play(player)
    channels = {name: seen[name] for name in player.pipeline.channels}
    masked = {name: seen[name] for name in ("image", "mask")}
    _export(player, player.mask, channels, folder / "mask.onnx")
    _export(player, player.forward, masked, folder / "outputs.onnx")
    checks = {name: torch.tensor(planes[1::2]) for name, planes in seen.items()}
    expected = player(checks)

    def close(outputs: torch.Tensor) -> bool:
        return bool((outputs.softmax(dim=1) - expected.softmax(dim=1)).abs().sum(dim=1).mean() / 2 <= TOLERANCE)

    mask = next(f for f in _forms(folder / "mask.onnx", channels) if close(player({**checks, "mask": f(checks)})))
    checks["mask"] = mask(checks)
    return mask, next(form for form in _forms(folder / "outputs.onnx", masked) if close(form(checks)))


def _gains(player: Any) -> bool:
    """Outside ALE the environment takes most of the time, and a user's own code may change under the cache."""
    return (
        isinstance(player, Player)
        and player.device.type == "cpu"
        and isinstance(player.world, AtariWorld)
        and player.method_name in ("masking-image", "masking-dropout", "masking-penalty")
        and all(type(part).__module__.partition(".")[0] in ("torch", "agents", "gaze") for part in player.modules())
    )


def compiled(player: Any) -> Any:
    """The quickest form of a Masking+Image policy for an ALE game, made once and cached. Others stay as they are."""
    if not _gains(player):
        return player
    weights = hashlib.sha256(safetensors.torch.save(plain(player.state_dict()))).hexdigest()
    machine = platform.machine(), torch.cpu._is_vnni_supported(), version("onnxruntime")
    folder = cache_folder("compiled") / digest([VERSION, {**player.config(), "provenance": None}, weights, machine])
    paths = [folder / f"{part}.onnx" for part in _PARTS]
    if not all(path.exists() for path in paths):
        check_writable(folder, CACHE_FIX)
        with tempfile.TemporaryDirectory() as scratch, progress("Compiling the policy", None), torch.no_grad():
            logging.disable(logging.WARNING)
            try:
                with warnings.catch_warnings(action="ignore"):
                    sessions = _quickest(player, Path(scratch))
            finally:
                logging.disable(logging.NOTSET)
        for path, session in zip(paths, sessions):
            with atomic(path) as partial:
                partial.write_bytes(session.content)
    return Compiled(player, *(_Session(path.read_bytes()) for path in paths))
