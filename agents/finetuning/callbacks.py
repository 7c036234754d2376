"""What happens between the updates of a fine-tuning run."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from agents.finetuning.recipe import LONG_RUN
from agents.play import play
from agents.player import Player
from agents.recipes import VALIDATION_SEED
from agents.sb3 import to_player
from envs.common.cli import note

FIRST_CHECK = 24_000
EARLY = 250_000


class BetweenUpdates(BaseCallback):
    """Calls ``between`` before the first rollout, after every update, and at the end."""

    def between(self, last: bool) -> None:
        raise NotImplementedError

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        self.between(last=False)

    def _on_training_end(self) -> None:
        self.between(last=True)


class Validation(BetweenUpdates):
    """Scores the policy on validation seeds, under the scoring protocol, and keeps the ``best`` and the ``curve``.

    It checks often at first, when a collapse would show, and seldom later, when games are long. ``games`` is as in
    ``FinetuneRecipe.validation_games``. It works with any model from ``agents.sb3``.
    """

    def __init__(self, games: int = 0) -> None:
        super().__init__()
        self.games = games
        self.curve: list[dict[str, Any]] = []
        self.best: Player | None = None

    def between(self, last: bool) -> None:
        step, steps = self.model.num_timesteps, self.model._total_timesteps
        if self.curve:
            checked = self.curve[-1]["step"]
            gap = 1 if last else max(FIRST_CHECK, min(checked, max(EARLY, steps // 5)))
            if step - checked < gap:
                return
        games = self.games or (48 if steps >= LONG_RUN and step < EARLY else 16)
        player = to_player(self.model)
        scores = play(player, games, seed=VALIDATION_SEED).scores
        mean = float(np.mean(scores))
        if all(mean >= point["mean"] for point in self.curve):
            self.best = player
        self.curve.append({"step": step, "mean": mean, "sd": float(np.std(scores)), "games": games})
        self.logger.record("validation/score", mean)
        self.logger.dump(step)
        note(f"Step {step:,}/{steps:,}: validation score {mean:,.{0 if abs(mean) >= 100 else 2}f}")


class Every(BetweenUpdates):
    """Calls ``action`` between updates, once ``seconds`` have passed since it last did."""

    def __init__(self, seconds: float, action: Callable[[], None]) -> None:
        super().__init__()
        self._seconds, self._action, self._done = seconds, action, -np.inf

    def between(self, last: bool) -> None:
        if last or time.monotonic() - self._done >= self._seconds:
            self._action()
            self._done = time.monotonic()
