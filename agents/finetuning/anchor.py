"""What keeps a policy near the demonstrations while it is fine-tuned."""

from collections.abc import Sequence

import ale_py
import numpy as np
import torch
from stable_baselines3 import PPO
from torch.nn import functional as F

from agents.demonstrations import Demonstrations
from agents.player import Player
from envs.common.cli import note
from envs.trials import replay
from envs.trials.trial import Trial
from gaze.devices import autocast, fast_dtype
from gaze.recipes import Augmentation
from gaze.training.frames import FrameSet

STATE_SPACING = 40
OWN_STEPS = 8_192


def start_states(trials: Sequence[Trial], game: str) -> list[ale_py.ALEState]:
    """The person's states in every trial that replays exactly, ordered by how far into the trial they are."""
    states: list[tuple[int, ale_py.ALEState]] = []
    for trial in trials:
        verdict = replay.verdict(trial, game)
        if verdict.starts:
            states += enumerate(replay.Replay(trial.read_labels(), game, verdict.starts).states(STATE_SPACING))
        else:
            note(f"No episode starts from {trial.name}: it cannot be replayed ({verdict.reason}).")
    return [state for _, state in sorted(states, key=lambda pair: pair[0])]


class Anchor:
    """A loss for acting unlike the starting policy: in the person's states if there are trials, else in its own.

    The targets are the clone's probabilities, not the raw button presses, which would undo its calibration.
    """

    def __init__(self, model: PPO, start: Player, trials: Sequence[Trial]) -> None:
        self._model, self._start, self._shown = model, start, None
        if trials:
            frames = FrameSet(trials, start.pipeline, start.game)
            augmentation = Augmentation(shift=4, flips=True)
            self._shown = Demonstrations(start, frames, np.arange(len(frames)), augmentation, human_masks=0)
        else:
            self._own = self._own_play()

    @torch.no_grad()
    def _odds(self, observations: torch.Tensor) -> torch.Tensor:
        with autocast(self._start.device, fast_dtype(self._start.device)):
            return self._start({"image": observations[:, :-1], "mask": observations[:, -1:]}).softmax(dim=1)

    def _own_play(self) -> torch.Tensor:
        env = self._model.get_env()
        assert env is not None
        seen, batch = [], env.reset()
        for _ in range(OWN_STEPS // env.num_envs):
            seen.append(torch.as_tensor(np.asarray(batch), device=self._start.device))
            batch = env.step(torch.multinomial(self._odds(seen[-1]), 1)[:, 0].cpu().numpy())[0]
        return torch.cat(seen)

    def loss(self, size: int) -> torch.Tensor:
        if self._shown:
            batch = self._shown.vary({name: v.to(self._model.device) for name, v in self._shown.draw(size).items()})
            observations = torch.cat([batch["image"], batch["mask"]], dim=1)
        else:
            observations = self._own[torch.randint(len(self._own), (size,))]
        policy = self._model.policy
        return F.cross_entropy(policy.action_net(policy.extract_features(observations)), self._odds(observations))
