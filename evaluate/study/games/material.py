"""One game's recordings, split once, so that all of its cells are tested on the same held-out frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from envs.common.code import code_key
from envs.common.files import digest
from envs.trials.splits import BLOCK, Split, split
from envs.trials.trial import Trial
from envs.worlds import World
from evaluate.study.settings import TEST_SHARE
from gaze.training.frames import FrameSet
from wrappers import Pipeline

_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class Material:
    world: World
    trials: tuple[Trial, ...]
    split: Split
    key: str
    """It follows the trials' content, their facts and the split, and not their names or where they lie."""

    @classmethod
    def read(cls, world: World, trials: Sequence[Trial], pipeline: Pipeline) -> Self:
        trials = sorted(trials, key=lambda trial: (trial.footage, trial.fingerprint))
        frames = FrameSet(trials, pipeline, world.name)
        sides = split(trials, frames.lengths, TEST_SHARE, np.ones(len(frames), bool), hold="test")
        edges = [np.flatnonzero(np.diff(side, prepend=False)).tolist() for side in (sides.train, sides.held_out)]
        # The parts and the chains settle which of the training frames validate.
        ids = [trial.id for trial in trials]
        links = [ids.index(trial.facts.continues) if trial.facts.continues in ids else None for trial in trials]
        contents = [(trial.fingerprint, trial.part) for trial in trials]
        rules = world.config(), code_key(world.spec and world.spec.entry_point)
        return cls(world, tuple(trials), sides, digest([rules, contents, links, edges]))

    def open(self, pipeline: Pipeline) -> FrameSet:
        return FrameSet(self.trials, pipeline, self.world.name)

    def training_frames(self, share: float) -> np.ndarray:
        """A share of the training frames, as blocks spread over all the play. A smaller share lies within a larger."""
        train = self.split.train
        block = min(BLOCK, max(1, train.sum() // 20))
        return train & ((np.cumsum(train) // block * _GOLDEN) % 1 < share)
