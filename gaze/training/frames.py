"""Trials laid end to end, from which batches of observations are gathered."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from envs.errors import UserError
from envs.trials.recognise import one_game
from envs.trials.search import find_trials
from envs.trials.splits import Split, split
from envs.trials.trial import Trial
from wrappers import Pipeline
from wrappers.cache import Prepared, prepare

_UNIFORM_SHARE = 1e-3  # Without a floor, one look at a new place would decide a mean map's KL.


def thin(rows: np.ndarray, most: int) -> np.ndarray:
    """At most ``most`` of ``rows``, evenly spread."""
    return rows[:: max(1, -(-len(rows) // most))]


class Rows:
    """Arrays joined along their first axis without a copy, until ``move`` puts them on a GPU."""

    def __init__(self, parts: Sequence[np.ndarray]) -> None:
        self._parts, self._starts = parts, np.cumsum([0, *map(len, parts)])
        self._resident: torch.Tensor | None = None
        self.nbytes = sum(part.nbytes for part in parts)

    def move(self, device: torch.device) -> None:
        self._resident = self._empty(int(self._starts[-1]), device)
        for start, part in zip(self._starts, self._parts):
            for offset in range(0, len(part), 4096):
                piece = torch.tensor(part[offset : offset + 4096])
                self._resident[start + offset : start + offset + len(piece)] = piece

    def _empty(self, count: int, device: torch.device | str) -> torch.Tensor:
        first = self._parts[0]
        return torch.empty((count, *first.shape[1:]), dtype=getattr(torch, first.dtype.name), device=device)

    def __getitem__(self, index: torch.Tensor) -> torch.Tensor:
        if self._resident is not None:
            return self._resident[index]
        flat = index.cpu().numpy().ravel()
        out = self._empty(len(flat), "cpu")
        view, owners = out.numpy(), np.searchsorted(self._starts, flat, side="right") - 1
        for place, (owner, row) in enumerate(zip(owners.tolist(), (flat - self._starts[owners]).tolist())):
            view[place] = self._parts[owner][row]
        return out.view(*index.shape, *out.shape[1:])


def settle(arrays: Sequence[Rows], device: torch.device) -> torch.device:
    """Move data to a GPU if it fits in half of the free memory. Return where it is; from the CPU it is streamed."""
    if device.type != "cuda" or sum(rows.nbytes for rows in arrays) > torch.cuda.mem_get_info(device)[0] / 2:
        return torch.device("cpu")
    for rows in arrays:
        rows.move(device)
    return device


def select_trials(data: Path | Sequence[Trial] | None, game: str | None) -> tuple[list[Trial], str | None]:
    """The trials of one game, and that game if it is known."""
    trials = find_trials(data, game) if data is None or isinstance(data, Path) else list(data)
    return trials, one_game(trials, game)


class FrameSet:
    """Every frame of some trials, numbered from 0, as the wrappers would show it in play."""

    def __init__(self, trials: Sequence[Trial], pipeline: Pipeline, game: str | None = None) -> None:
        self.pipeline = pipeline
        self.prepared = [prepare(trial, pipeline, game) for trial in trials]
        self.lengths = [len(each.labels) for each in self.prepared]
        self.offsets = np.cumsum([0, *self.lengths])
        self.planes = {name: Rows([each.planes[name] for each in self.prepared]) for name in self.prepared[0].planes}
        starts = np.concatenate([each.labels.episode_starts() + at for each, at in zip(self.prepared, self.offsets)])
        self.episode_start = np.repeat(starts, np.diff([*starts, len(self)]))
        self.has_gaze = np.concatenate([each.has_gaze() for each in self.prepared])
        self.actions = np.nan_to_num(np.concatenate([each.labels.action for each in self.prepared]), nan=-1).astype(int)
        self._first = torch.from_numpy(self.episode_start)
        self._lags = torch.arange(pipeline.stack - 1, -1, -1) * pipeline.spacing

    def __len__(self) -> int:
        return int(self.offsets[-1])

    @property
    def device(self) -> torch.device:
        return self._first.device

    def settle(self, device: torch.device) -> None:
        home = settle(list(self.planes.values()), device)
        self._first, self._lags = self._first.to(home), self._lags.to(home)

    def gather(self, rows: torch.Tensor, names: Sequence[str]) -> dict[str, torch.Tensor]:
        """uint8 ``[rows, depth, height, width]`` for each name. No stack reaches back past its episode's start."""
        rows = rows.to(self.device)
        stacks = torch.maximum(rows[:, None] - self._lags, self._first[rows, None])
        return {n: self.planes[n][stacks].flatten(1, 2) if n == "image" else self.planes[n][rows] for n in names}

    def batches(
        self, rows: np.ndarray, names: Sequence[str], device: torch.device
    ) -> Iterator[dict[str, torch.Tensor]]:
        """The frames ``rows`` in order, a few at a time."""
        for chunk in torch.from_numpy(rows).split(64 if device.type == "cpu" else 1024):
            yield {name: planes.to(device) for name, planes in self.gather(chunk, names).items()}

    def locate(self, row: int) -> tuple[Prepared, int]:
        """The trial that a frame belongs to, and its index there."""
        owner = int(np.searchsorted(self.offsets, row, side="right")) - 1
        return self.prepared[owner], row - int(self.offsets[owner])

    def mean_map(self, rows: np.ndarray) -> np.ndarray:
        """Where people look on average in the frames ``rows``, which must have gaze."""
        cells = [trial.cells(frame) for trial, frame in map(self.locate, thin(rows, 20_000))]
        weights = np.concatenate([np.full(len(each), 1 / len(each)) for each in cells])
        mean = self.prepared[0].blur(np.concatenate(cells), weights)
        return (1 - _UNIFORM_SHARE) * mean + _UNIFORM_SHARE / mean.size

    def split(self, share: float, usable: np.ndarray, only: np.ndarray | None = None) -> Split:
        trials = [each.trial for each in self.prepared]
        return split(trials, self.lengths, share, usable if only is None else usable & only)

    def usable(self, chosen: np.ndarray, what: str, fix: str) -> np.ndarray:
        """The numbers of the ``chosen`` frames, or an error if there are none."""
        if not chosen.any():
            sources = ", ".join(str(each.trial.source) for each in self.prepared[:3])
            raise UserError(f"No frame to use has {what} in {sources}. {fix}")
        return np.flatnonzero(chosen)

    def provenance(self) -> dict[str, Any]:
        facts = [each.trial.facts for each in self.prepared]
        return {
            "data": [each.trial.name for each in self.prepared],
            "licence": sorted({each.credit for each in facts}),
            "pointer": sorted({each.pointer for each in facts}),
        }
