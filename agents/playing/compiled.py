"""A policy exported to ONNX Runtime, in 8 bits as far as that leaves its actions alone, for quick play on a CPU."""

import copy
import hashlib
import logging
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import nn

from agents.play import play
from agents.player import BUNDLED, Observations, Player
from envs.atari.protocol import Protocol
from envs.common.cli import progress
from envs.common.files import CACHE_FIX, atomic, cache_folder, check_writable, digest
from envs.worlds import AtariWorld
from gaze.export import without_traces
from gaze.storage.checkpoint import bundled_names, plain

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reports its use unless this is set before it loads.

TOLERANCE = 0.015
"""The most by which action probabilities may move on average, in total variation, on the frames that check them."""
VERSION = 2
PRECOMPILED = Path(__file__).parent / "precompiled"
_GAMES, _FRAMES, _SAMPLES, _SEED = 4, 2_000, 480, 2_000_000_000
_PARTS, _ROUNDED = ("mask.onnx", "outputs.onnx"), ("Conv", "Add", "Relu")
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
    assert player.gaze is not None
    shown: list[Observations] = []
    with player.gaze.register_forward_pre_hook(lambda _, given: shown.append(copy.deepcopy(given[0]))):
        play(player, _GAMES, seed=_SEED, protocol=Protocol(max_frames=_FRAMES), workers=1)
    kept = shown[:: max(1, sum(len(batch["image"]) for batch in shown) // _SAMPLES)]
    seen = {name: torch.cat([batch[name] for batch in kept]) for name in player.pipeline.channels}
    return {name: planes.numpy() for name, planes in {**seen, "mask": player.mask(seen)}.items()}


def _export(player: Player, function: Callable[[Observations], torch.Tensor], sample: Arrays, path: Path) -> None:
    planes = [torch.tensor(values[:2]) for values in sample.values()]
    shapes = ([{0: "games"}] * len(planes),)
    part = _Part(player, function, list(sample)).eval()
    options: Any = {"input_names": list(sample), "dynamic_shapes": shapes, "verbose": False}
    path.write_bytes(without_traces(torch.onnx.export(part, (planes,), **options)).model_proto.SerializeToString())


def _forms(path: Path, sample: Arrays) -> Iterator[_Session]:
    """One exported network in 8 bits throughout, then with ever more of its last layers in floats.

    Rounding there moves the actions most, since nothing after it averages the error away.
    """
    import onnx
    from onnxruntime import quantization

    class Frames(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self._batches = ({name: part[start::18] for name, part in sample.items()} for start in (0, 9))

        def get_next(self) -> Arrays | None:
            return next(self._batches, None)

    nodes = [node for node in onnx.load(path).graph.node if node.op_type in _ROUNDED]
    convolutions = [index for index, node in enumerate(nodes) if node.op_type == "Conv"]
    # Without VNNI, products of full 8-bit weights overflow.
    options = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True, "per_channel": True}
    for end in (len(nodes), *convolutions[:0:-1]):
        small, names = path.with_stem("small"), [node.name for node in nodes[:end]]
        quantization.quantize_static(
            path, small, Frames(), op_types_to_quantize=list(_ROUNDED), nodes_to_quantize=names, **options
        )
        yield _Session(small.read_bytes())
    yield _Session(path.read_bytes())


def _quickest(player: Player, folder: Path) -> tuple[_Session, _Session]:
    """The first forms of the two networks that together stay within ``TOLERANCE``, on frames that set no scale."""
    seen = _own_play(player)
    channels = {name: seen[name] for name in player.pipeline.channels}
    masked = {name: seen[name] for name in ("image", "mask")}
    _export(player, player.mask, channels, folder / "mask.onnx")
    _export(player, player.forward, masked, folder / "outputs.onnx")
    checks = {name: torch.tensor(np.delete(planes, np.s_[::9], axis=0)) for name, planes in seen.items()}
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


def _key(player: Player) -> str:
    weights = hashlib.sha256(safetensors.torch.save(plain(player.state_dict()))).hexdigest()
    return digest([VERSION, {**player.config(), "provenance": None}, weights])


def _compile(player: Player, folder: Path) -> None:
    check_writable(folder, CACHE_FIX)
    with tempfile.TemporaryDirectory() as scratch, progress("Compiling the policy", None), torch.no_grad():
        logging.disable(logging.WARNING)
        try:
            with warnings.catch_warnings(action="ignore"):
                sessions = _quickest(player, Path(scratch))
        finally:
            logging.disable(logging.NOTSET)
    for part, session in zip(_PARTS, sessions):
        with atomic(folder / part) as partial:
            partial.write_bytes(session.content)


def compiled(player: Any) -> Any:
    """The quickest form of a Masking+Image policy for an ALE game, made once and cached. Others stay as they are."""
    if not _gains(player):
        return player
    key = _key(player)
    folder = PRECOMPILED / key if (PRECOMPILED / key).is_dir() else cache_folder("compiled") / key
    if not all((folder / part).exists() for part in _PARTS):
        _compile(player, folder)
    return Compiled(player, *(_Session((folder / part).read_bytes()) for part in _PARTS))


def precompile() -> None:
    """Compile the bundled policies into the package, so that their first game starts at once."""
    shutil.rmtree(PRECOMPILED, ignore_errors=True)
    for player in (Player.load(BUNDLED / name) for name in bundled_names(BUNDLED)):
        _compile(player, PRECOMPILED / _key(player))


if __name__ == "__main__":
    precompile()
