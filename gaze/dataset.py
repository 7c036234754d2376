"""Recorded play for a training loop of your own."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import cloudpickle
import numpy as np
import torch
from torch.utils.data import Dataset

from envs.common import plugins
from envs.errors import UserError
from envs.trials.trial import Trial
from envs.worlds import World
from gaze.recipes import gaze_recipe
from gaze.training.frames import FrameSet, select_trials, trials_world
from wrappers import Pipeline


class GazeDataset(Dataset[dict[str, torch.Tensor]]):
    """Each item has ``image``, ``gaze`` and ``action``, and any other channels of ``pipeline``.

    ``image`` is uint8 ``[planes, rows, columns]``, as play shows it. ``gaze`` is a float32 map that sums to 1.
    ``action`` is an int64, or a float32 vector. Frames that lack gaze or an action are left out, unless
    ``every_frame`` is set or no frame has one; there the map is zeros, and the action is -1 or NaN.

    ``split`` takes one side of a split that keeps neighbouring frames together, which a random one does not.
    Trials in a folder called ``test`` are on neither side; to read them, give that folder.
    """

    def __init__(
        self,
        data: str | Path | Sequence[Trial] | None = None,
        game: str | World | None = None,
        *,
        pipeline: Pipeline | None = None,
        split: Literal["all", "train", "validation"] = "all",
        validation: float = 0.1,
        every_frame: bool = False,
    ) -> None:
        if split not in ("all", "train", "validation"):
            raise UserError(f"split must be all, train or validation, not {split!r}.")
        self.trials, self.game = select_trials(data, game)
        self.world = trials_world(self.trials, game)
        self.pipeline = pipeline or gaze_recipe("default", self.world).pipeline
        chosen = np.ones(len(self.frames), bool)
        for labelled in (self.frames.has_gaze, self.frames.has_action):
            if labelled.any() and not every_frame:
                chosen &= labelled
        sides = self.frames.split(0 if split == "all" else validation, chosen)
        chosen = {"all": sides.train | sides.held_out, "train": sides.train, "validation": sides.held_out}[split]
        self.rows = self.frames.usable(chosen, "both gaze and an action", "Pass every_frame=True.")

    @cached_property
    def frames(self) -> FrameSet:
        return FrameSet(self.trials, self.pipeline, self.game)

    def __getstate__(self) -> tuple[Any, bytes]:
        """A worker process maps the cached frames for itself. It imports the user's code before it unpacks the rest."""
        return plugins.imported(), cloudpickle.dumps({name: v for name, v in vars(self).items() if name != "frames"})

    def __setstate__(self, state: tuple[Any, bytes]) -> None:
        plugins.import_again(state[0])
        vars(self).update(cloudpickle.loads(state[1]))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, torch.Tensor]]:
        rows = self.rows[np.asarray(indices)]
        batch = self.frames.gather(torch.from_numpy(rows), [*self.pipeline.channels, "target"])
        heat = batch.pop("target")[:, 0].float()
        batch["gaze"] = heat / heat.sum(dim=(1, 2), keepdim=True).clamp(min=1)
        batch["action"] = torch.from_numpy(self.frames.actions[rows])
        return [{name: values[place] for name, values in batch.items()} for place in range(len(rows))]
