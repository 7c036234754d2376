"""Trials laid end to end, from which batches of observations are gathered."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from envs.errors import UserError
from envs.trials.recognise import one_game
from envs.trials.search import find_trials
from envs.trials.splits import Split, split
from envs.trials.trial import Trial
from envs.worlds import World, game_name, world_named
from gaze.storage.provenance import data_provenance
from wrappers import Pipeline
from wrappers.cache import Prepared, prepare

Data = str | Path | Sequence[Trial] | None
"""A path to recordings, the trials themselves, or None for the downloads."""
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


def select_trials(data: Data, game: str | World | None) -> tuple[list[Trial], str | None]:
    """The trials of one game, and that game's name if it is known."""
    name = game_name(game) if game else None
    trials = find_trials(data, name) if data is None or isinstance(data, str | Path) else list(data)
    return trials, one_game(trials, name)


def trials_world(trials: Sequence[Trial], game: str | World | None) -> World | None:
    """The world that the trials state. ``game`` stands in if they state none, or if it brings keywords of its own."""
    stated = [trial.facts.world for trial in trials if trial.facts.world]
    if isinstance(game, World) or (game and ("(" in game or not stated)):
        chosen = world_named(game)
        others = [world for world in stated if world.actions != chosen.actions]
    elif stated:
        chosen, others = stated[0], [world for world in stated if world != stated[0]]
    else:
        return None
    if others:
        first, second = (f"{world.id} {world.keywords} with {world.actions}" for world in (others[0], chosen))
        raise UserError(f"Some trials were played in {first}, not in {second}. Give trials of one kind.")
    return chosen


def _held_share(sides: Split) -> float:
    return sides.held_out.sum() / max(1, sides.held_out.sum() + sides.train.sum())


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
        actions = np.concatenate([each.labels.action for each in self.prepared])
        self.has_action = np.concatenate([each.labels.has_action for each in self.prepared])
        #: ``[frames]`` with -1 for unknown or, if they are continuous, ``[frames, numbers]`` with NaN.
        self.actions = np.nan_to_num(actions, nan=-1).astype(int) if actions.ndim == 1 else actions.astype(np.float32)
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

    def split(
        self,
        share: float,
        usable: np.ndarray,
        only: np.ndarray | None = None,
        hold: Literal["validation", "test"] = "validation",
    ) -> Split:
        """Hold out ``share`` of the ``usable`` frames among ``only``.

        A gaze network and a policy hold out the same frames, unless that would be far from the share for one of them.
        """
        trials, allowed = [each.trial for each in self.prepared], True if only is None else only
        usable = usable & allowed
        common = split(trials, self.lengths, share, (usable | self.has_gaze | self.has_action) & allowed, hold)
        ours = Split(common.train & usable, common.held_out & usable, common.by)
        if abs(_held_share(ours) - _held_share(common)) <= share / 2 and ours.train.any():
            return ours
        return split(trials, self.lengths, share, usable, hold)

    def trials_of(self, chosen: np.ndarray) -> list[Trial]:
        """The trials that have any of the ``chosen`` frames."""
        parts = np.split(chosen, self.offsets[1:-1])
        return [each.trial for each, part in zip(self.prepared, parts) if part.any()]

    def usable(self, chosen: np.ndarray, what: str, fix: str) -> np.ndarray:
        """The numbers of the ``chosen`` frames, or an error if there are none."""
        if not chosen.any():
            sources = ", ".join(str(each.trial.source) for each in self.prepared[:3])
            raise UserError(f"No frame to use has {what} in {sources}. {fix}")
        return np.flatnonzero(chosen)

    def provenance(self, sides: Split) -> dict[str, Any]:
        counts = {"trained": int(sides.train.sum()), "validated": int(sides.held_out.sum())}
        return {**data_provenance(self.trials_of(sides.train), self.trials_of(sides.held_out)), "frames": counts}
