"""What a driver network reads of each frame of a clip, computed once and cached."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from envs.common.files import array_writer
from envs.video.reader import Clip
from gaze.model import GazeModel
from gaze.training.watched import Human, Stored
from wrappers.cache import entry, load

Tensors = dict[str, torch.Tensor]
_SMALLEST_VIEW = 0.8


def packed(encoded: Mapping[str, torch.Tensor]) -> Tensors:
    """The features in one byte each, between their channel's lowest and highest value in the frame."""
    features = encoded["features"].float()
    low, high = features.amin(dim=(-2, -1), keepdim=True), features.amax(dim=(-2, -1), keepdim=True)
    step = ((high - low) / 255).clamp(min=1e-6)
    levels = ((features - low) / step).round().to(torch.uint8)
    return {**encoded, "features": levels, "scale": torch.cat([low, step], dim=-1).half()}


def unpacked(stored: Mapping[str, torch.Tensor]) -> Tensors:
    low, step = stored["scale"].float().chunk(2, dim=-1)
    return {**stored, "features": torch.addcmul(low, stored["features"].float(), step)}


def _cached(model: GazeModel, key: Any, names: list[str], pieces: Iterator[Tensors]) -> dict[str, Stored]:
    network = {name: model.architecture[name] for name in ("name", "layers")}
    whole = [key, asdict(model.pipeline), network, f"{model.architecture['checksum']:.6e}", "bytes"]
    with entry("features", whole) as folder:
        paths = {name: folder / f"{name}.npy" for name in [*model.network.encodes, "scale", *names]}
        if any(load(path) is None for path in paths.values()):
            with ExitStack() as stack:
                writers = {name: stack.enter_context(array_writer(path)) for name, path in paths.items()}
                for piece in pieces:
                    for name, values in packed(piece).items():
                        writers[name](values.cpu().numpy())
    return {name: Stored(path) for name, path in paths.items()}


def clip_features(model: GazeModel, watched: Human) -> dict[str, Stored]:
    """One array for each of the network's inputs, as ``packed`` leaves them, and people's ``maps``."""

    def pieces() -> Iterator[Tensors]:
        stream = model.stream()
        frames = Clip(watched.clip.path).at_rate(stream.rate)
        yield from stream.memory.encoded(stream.observe(frame.rgb) for _, frame in frames)

    return {**_cached(model, [watched.clip.content, model.rate], [], pieces()), "maps": watched.maps}


def still_views(model: GazeModel, watched: Human, count: int) -> dict[str, Stored]:
    """The same for ``count`` views of a still: itself, then cropped ones. Every other one is mirrored."""
    if count == 1 or (fixations := watched.fixations) is None:
        return clip_features(model, watched)

    def pieces() -> Iterator[Tensors]:
        whole, random = next(iter(Clip(watched.clip.path))).rgb, np.random.default_rng(int(watched.clip.content, 16))
        full, observations, maps = np.array(whole.shape[1::-1]), [], []
        for view in range(count):
            size = full if view < 2 else np.ceil(full * random.uniform(_SMALLEST_VIEW, 1, 2)).astype(int)
            left, top = corner = random.integers(full - size + 1)
            rgb = whole[top : top + size[1], left : left + size[0]]
            heat = replace(fixations, points=fixations.points - corner).heat(0, rgb.shape)
            rgb, heat = (np.ascontiguousarray(each[:, ::-1] if view % 2 else each) for each in (rgb, heat))
            observations.append(model.stream().observe(rgb))
            maps.append(heat)
        done = 0
        for encoded in model.stream().memory.encoded(observations):
            part = maps[done : (done := done + len(encoded["features"]))]
            yield {**encoded, "maps": torch.tensor(np.stack(part))}

    return _cached(model, [watched.clip.fingerprint(), count], ["maps"], pieces())


@torch.inference_mode()
def cached_maps(model: GazeModel, watched: Human) -> np.ndarray:
    """The model's map for each of a clip's times."""
    stored, memory, maps = clip_features(model, watched), None, []
    for start in range(0, len(watched.maps), 32):
        piece = {name: torch.tensor(array[start : start + 32], device=model.device) for name, array in stored.items()}
        log_maps, memory = model.network.follow(unpacked(piece), memory)
        maps.append(log_maps.exp().cpu())
    return torch.cat(maps).numpy()
