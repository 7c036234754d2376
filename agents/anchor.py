"""What keeps a policy near the demonstrations while it is fine-tuned."""

from collections.abc import Sequence

import ale_py
import numpy as np
import torch
from stable_baselines3 import PPO
from torch.nn import functional as F

from agents.demonstrations import Demonstrations
from agents.player import Player
from envs.cli import note
from envs.trials import replay
from envs.trials.trial import Trial
from gaze.recipes import Augmentation
from gaze.training.frames import FrameSet

STATE_SPACING = 40
OWN_STEPS = 8_192


def start_states(trials: Sequence[Trial], game: str) -> list[ale_py.ALEState]:
    """The person's states in every trial that replays exactly, ordered by how far into the trial they are."""
    states = []
    for trial in trials:
        verdict = replay.verdict(trial, game)
        if verdict.starts:
            states += enumerate(replay.Replay(trial.read_labels(), game, verdict.starts).states(STATE_SPACING))
        else:
            note(f"No episode starts from {trial.name}: it cannot be replayed ({verdict.reason}).")
    return [state for _, state in sorted(states, key=lambda pair: pair[0])]


class Anchor:
    """A cloning loss: on the person's play if there are trials, else on the starting policy's own."""

    def __init__(self, model: PPO, start: Player, trials: Sequence[Trial]) -> None:
        self._model, self._shown = model, None
        if trials:
            frames = FrameSet(trials, start.pipeline, start.game)
            rows = frames.usable(frames.actions >= 0, "an action", "Give recordings of play, or leave --data out.")
            self._shown = Demonstrations(start, frames, rows, Augmentation(shift=4, flips=True), human_masks=0)
        else:
            self._observations, self._targets = self._own_play(start)

    @torch.no_grad()
    def _own_play(self, start: Player) -> tuple[torch.Tensor, torch.Tensor]:
        env = self._model.get_env()
        assert env is not None
        seen, odds, batch = [], [], env.reset()
        for _ in range(OWN_STEPS // env.num_envs):
            seen.append(torch.as_tensor(np.asarray(batch), device=start.device))
            odds.append(start({"image": seen[-1][:, :-1], "mask": seen[-1][:, -1:]}).softmax(dim=1))
            batch = env.step(torch.multinomial(odds[-1], 1)[:, 0].cpu().numpy())[0]
        return torch.cat(seen), torch.cat(odds)

    def loss(self, size: int) -> torch.Tensor:
        if self._shown:
            batch = self._shown.vary({name: v.to(self._model.device) for name, v in self._shown.draw(size).items()})
            observations, targets = torch.cat([batch["image"], batch["mask"]], dim=1), batch["actions"]
        else:
            chosen = torch.randint(len(self._targets), (size,))
            observations, targets = self._observations[chosen], self._targets[chosen]
        policy = self._model.policy
        return F.cross_entropy(policy.action_net(policy.extract_features(observations)), targets)
