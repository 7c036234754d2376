"""Following one clip. A model is stateless; what it has seen of a clip is held here, so clips never share it."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import torch

from envs.atari.protocol import FRAMES_PER_SECOND
from envs.common.processes import one_opencv_thread
from envs.errors import UserError, check_range

if TYPE_CHECKING:
    from gaze.model import GazeModel

_BATCH, _MOST_WORKERS = 16, 4


class Memory:
    """Turns the observations of one clip or episode into maps, in order. ``GazeMask`` takes it as a predictor.

    If observations come ``spacing`` times as often as in training, as many memories take turns, so that each still
    sees the pace that it learned.
    """

    def __init__(self, model: GazeModel, spacing: int = 1) -> None:
        self.model, self._spacing = model, spacing
        self.reset()

    def reset(self) -> None:
        self._states: deque[Any] = deque([None] * self._spacing, maxlen=self._spacing)

    def __call__(self, observation: Mapping[str, np.ndarray]) -> np.ndarray:
        if missing := [name for name in self.model.pipeline.channels if name not in observation]:
            raise ValueError(f"Expected {missing} in the observation. Use model.wrap(env), which adds them.")
        if not self.model.rate:
            return self.model.predict(self.model.pipeline.batch([observation]))[0]
        return self.read(self.encode([observation]))[0]

    @torch.inference_mode()
    def encode(self, observations: Sequence[Mapping[str, np.ndarray]]) -> dict[str, torch.Tensor]:
        """The slow part of a driver model, which needs no memory and so can run in any order."""
        batch = self.model.pipeline.batch(observations)
        return self.model.network.encode({n: torch.as_tensor(v, device=self.model.device) for n, v in batch.items()})

    @torch.inference_mode()
    def read(self, encoded: Mapping[str, torch.Tensor]) -> np.ndarray:
        """The maps of the next few frames."""
        maps = []
        for frame in zip(*(values.split(1) for values in encoded.values())):
            log_map, state = self.model.network.follow(dict(zip(encoded, frame)), self._states[0])
            self._states.append(state)
            maps.append(log_map)
        return torch.cat(maps).exp().cpu().numpy()

    def encoded(self, observations: Iterable[Mapping[str, np.ndarray]]) -> Iterator[dict[str, torch.Tensor]]:
        """``encode`` in order, some frames ahead of the caller.

        On a processor each core takes a frame of its own, which wastes less than sharing one, while the caller decodes.
        """
        self.model.network.backbone()
        cores, on_cpu = torch.get_num_threads(), self.model.device.type == "cpu"
        workers = min(cores, _MOST_WORKERS) if on_cpu else 1
        pending: deque[Future[dict[str, torch.Tensor]]] = deque()
        with ExitStack() as stack:
            stack.enter_context(one_opencv_thread())
            stack.callback(torch.set_num_threads, cores)
            torch.set_num_threads(cores // workers)
            pool = ThreadPoolExecutor(workers)
            stack.callback(pool.shutdown, cancel_futures=True)
            for chunk in itertools.batched(observations, 1 if on_cpu else _BATCH):
                pending.append(pool.submit(self.encode, chunk))
                if len(pending) > workers + on_cpu:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()


class _Feed(gym.Env[np.ndarray, np.ndarray]):
    """Shows whatever frame it is given, so that loose frames pass through the same wrappers as a clip's."""

    def __init__(self, first: np.ndarray) -> None:
        self.observation_space = self.action_space = gym.spaces.Box(0, 255, first.shape, np.uint8)
        self._first = first

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        return self._first, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        return action, 0.0, False, False, {}


class Stream:
    """Call it with each frame of one clip in turn, uint8 ``[rows, columns, 3]``, for a map that sums to 1.

    ``rate`` is how many frames a second it will be given. Default: as many as the model saw in training.
    """

    def __init__(self, model: GazeModel, rate: float | None = None) -> None:
        self.model, self.rate = model, trained_rate(model) if rate is None else rate
        check_range("rate", self.rate, 0.001, 1000)
        self.memory = Memory(model, max(1, round(self.rate / trained_rate(model))))
        self._env: gym.Env[Any, Any] | None = None

    def reset(self) -> None:
        """Start a new clip."""
        self._env = None
        self.memory.reset()

    def observe(self, rgb: np.ndarray) -> dict[str, np.ndarray]:
        """The model's channels for the next frame."""
        rgb = np.asarray(rgb)
        if rgb.dtype != np.uint8 or rgb.shape[2:] != (3,):
            raise UserError(f"Expected a uint8 [rows, columns, 3] frame, from 0 to 255; got {rgb.dtype} {rgb.shape}.")
        if self._env is None:
            pipeline = self.model.pipeline
            steps = max(1, round(pipeline.spacing / pipeline.frame_skip * self.rate / trained_rate(self.model)))
            self._env = replace(pipeline, frame_skip=1, spacing=min(steps, 64), confounders=()).wrap(_Feed(rgb), 1)
            observation = self._env.reset()[0]
        elif rgb.shape != (shape := self._env.unwrapped.observation_space.shape):
            raise UserError(f"Expected a frame of shape {shape}; got {rgb.shape}. Use one stream for each clip.")
        else:
            observation = self._env.step(rgb)[0]
        return {name: observation[name] for name in self.model.pipeline.channels}

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        return self.memory(self.observe(rgb))

    def maps(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """The same maps as one call for each frame gives, but faster, since it reads a few frames ahead."""
        observations = map(self.observe, frames)
        if self.model.rate:
            for encoded in self.memory.encoded(observations):
                yield from self.memory.read(encoded)
        else:
            for chunk in itertools.batched(observations, _BATCH):
                yield from self.model.predict(self.model.pipeline.batch(chunk))


def game_fps(model: GazeModel) -> float:
    """Frames a second in the game that a model learned from."""
    return model.world.fps if model.world else FRAMES_PER_SECOND


def trained_rate(model: GazeModel) -> float:
    """How many frames a second the model was trained to see."""
    return model.rate or game_fps(model) / model.pipeline.frame_skip
