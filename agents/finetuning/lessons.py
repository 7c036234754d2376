"""What fine-tuning takes from the person's play: gauges, the sizes of rewards, and states to practise from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from agents.finetuning.practice import Starts
from agents.finetuning.progress import Gauge, find_gauges, promise
from envs.common.cli import note
from envs.trials import replay
from envs.trials.labels import Labels
from envs.trials.trial import Trial
from envs.worlds import World
from wrappers import Pipeline
from wrappers.cache import prepare

STATE_SPACING = 20
_GAUGE_STEPS, _MOST_STATES = 8_000, 4_000
_PROMISING = 0.8
"""Half of the starts are from the states above this quantile of ``promise``."""


@dataclass(frozen=True)
class Lessons:
    gauges: Sequence[Gauge] = ()
    rewards: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """The size of each reward that the person won."""
    starts: Starts = field(default_factory=Starts)

    @property
    def typical_reward(self) -> float:
        return float(np.median(self.rewards)) if len(self.rewards) else 1


def _steps(labels: Labels, skip: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The frames on which a policy would act, and each such step's reward and promise."""
    bounds = [*labels.episode_starts(), len(labels)]
    games = [np.arange(first, end, skip) for first, end in zip(bounds, bounds[1:])]
    rewards = np.add.reduceat(np.nan_to_num(labels.reward), frames := np.concatenate(games))
    parts = np.split(rewards, np.cumsum([len(game) for game in games])[:-1])
    return frames, rewards, np.concatenate([promise(part) for part in parts])


def _gauges(trials: Sequence[Trial], world: World, pipeline: Pipeline) -> list[Gauge]:
    images: list[np.ndarray] = []
    promises = []
    for trial in trials:
        frames, paid, promised = _steps(trial.read_labels(), pipeline.frame_skip)
        room = _GAUGE_STEPS - sum(map(len, images))
        if paid.any():
            images.append(prepare(trial, pipeline, world.name).planes["image"][frames[:room]])
            promises.append(promised[:room])
            if len(frames) >= room:
                break
    return find_gauges(np.concatenate(images), np.concatenate(promises), pipeline.stack) if images else []


def _rewards(trials: Sequence[Trial], skip: int) -> np.ndarray:
    paid = np.concatenate([[], *(_steps(trial.read_labels(), skip)[1] for trial in trials)])
    return np.abs(paid[paid != 0])


def _starts(trials: Sequence[Trial], world: World, skip: int) -> Starts:
    states: list[Any] = []
    earliness, promises = [], []
    for trial in trials:
        verdict = replay.verdict(trial, world.name)
        if not verdict.starts:
            note(f"No episode starts from {trial.name}: it cannot be replayed ({verdict.reason}).")
            continue
        labels = verdict.with_episodes(trial.read_labels())
        frames, _, promised = _steps(labels, skip)
        for index, state in enumerate(replay.Replay(labels, world.name, verdict.starts).states(STATE_SPACING)):
            frame = index * STATE_SPACING
            states.append(state)
            earliness.append((frame + 1_000) ** -0.5)  # Early states are closer to what the agent will meet.
            promises.append(np.interp(frame, frames, promised))
        if len(states) >= _MOST_STATES:
            break
    if not states:
        return Starts()
    anywhere = np.array(earliness)
    promising = anywhere * (promises >= np.quantile(promises, _PROMISING))
    return Starts(states, ((anywhere / anywhere.sum() + promising / promising.sum()) / 2).tolist())


def take_lessons(trials: Sequence[Trial], world: World, pipeline: Pipeline, *, gauges: bool, starts: bool) -> Lessons:
    found = _gauges(trials, world, pipeline) if gauges else []
    if trials and gauges:
        note(f"Gauges in the person's play: {len(found)}, of which {sum(g.counter for g in found)} count progress.")
    practice = _starts(trials, world, pipeline.frame_skip) if starts and world.can_restore else Starts()
    return Lessons(found, _rewards(trials, pipeline.frame_skip), practice)
