"""What happens between the updates of a fine-tuning run."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import TensorBoardOutputFormat

from agents.finetuning.recipe import FinetuneRecipe
from agents.play import play
from agents.player import Player
from agents.recipes import VALIDATION_SEED
from agents.sb3 import to_player
from envs.common.cli import note
from envs.common.processes import process_pool
from gaze.hardware.devices import usable_cores

FIRST_CHECK = 24_000
EARLY = 250_000
LONG_RUN = 1_000_000
COOLED_FROM = 100_000
"""Before this many steps the anchor keeps a policy as sharp as its clone."""


def _scores(player: Player, games: int, device: torch.device, workers: int) -> list[float]:
    return play(player.to(device), games, seed=VALIDATION_SEED, workers=workers).scores


def _shown(score: float) -> str:
    return f"{score:,.0f}" if abs(score) >= 100 else f"{score:.2f}"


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

    It checks often at first, when a collapse would show, and seldom later, when games are long. ``games``,
    ``averaging`` and ``temperature`` are as in ``FinetuneRecipe``. It works with any model from ``agents.sb3``.
    """

    def __init__(
        self, games: int = 0, averaging: int = FinetuneRecipe.averaging, temperature: float = FinetuneRecipe.temperature
    ) -> None:
        super().__init__()
        self.games, self.averaging, self.temperature = games, averaging, temperature
        self.average: Player | None = None
        self.averaged_at = 0
        self.curve: list[dict[str, Any]] = []
        self.leader: Player | None = None
        """The weights at the curve's highest point."""
        self.cooled_score: float | None = None
        """What they score when cooled, if that was tried and is more."""
        self._pending: deque[tuple[int, Player, Future[list[float]]]] = deque()

    @property
    def peak(self) -> dict[str, Any]:
        return max(reversed(self.curve), key=lambda point: point["mean"])

    @property
    def best(self) -> Player | None:
        if self.leader is None or self.cooled_score is None:
            return self.leader
        return self.leader.cooled(self.temperature)

    def between(self, last: bool) -> None:
        step, steps = self.model.num_timesteps, self.model._total_timesteps
        self._average_in(step)
        checks = [point["step"] for point in self.curve] + [check[0] for check in self._pending]
        gap = 1 if last or not checks else max(FIRST_CHECK, min(checks[-1], max(EARLY, steps // 10)))
        if not checks or step - checks[-1] >= gap:
            self._start(step, self.games or (48 if steps >= LONG_RUN and step < EARLY else 16))
        while self._pending and (last or self._pending[0][2].done()):
            step, player, scores = self._pending.popleft()
            self._record(step, player, scores.result())
        if last:
            self._try_cooling()

    def _try_cooling(self) -> None:
        assert self.leader is not None and self.average is not None
        if self.temperature < 1 and self.average.provenance.get("rl_steps", 0) >= COOLED_FROM:
            cooled = self.leader.cooled(self.temperature)
            mean = float(np.mean(_scores(cooled, self.peak["games"], self.model.device, usable_cores())))
            self.cooled_score = mean if mean > self.peak["mean"] else None
            note(f"Step {self.peak['step']:,} at temperature {self.temperature:g}: validation score {_shown(mean)}")

    def _average_in(self, step: int) -> None:
        """Each update adds noise as well as skill, and a running mean of the weights keeps only the skill."""
        newest, span = to_player(self.model).cpu(), min(self.averaging, step / 10)
        if self.average is not None and span > step - self.averaged_at >= 0:
            for new, old in zip(newest.parameters(), self.average.parameters()):
                new.data.lerp_(old.data, 1 - (step - self.averaged_at) / span)
        self.average, self.averaged_at = newest, step

    def _start(self, step: int, games: int) -> None:
        """A GPU would idle through the last long game, so there another process plays while training goes on."""
        assert self.average is not None
        player, device = self.average, self.model.device
        if device.type == "cuda":
            with process_pool(1) as pool:
                scores = pool.submit(_scores, player, games, device, usable_cores())
        else:
            scores = Future()
            scores.set_result(_scores(player, games, device, usable_cores()))
        self._pending.append((step, player, scores))

    def _record(self, step: int, player: Player, scores: list[float]) -> None:
        mean = float(np.mean(scores))
        if all(mean >= point["mean"] for point in self.curve):
            self.leader, self.cooled_score = player, None
        self.curve.append({"step": step, "mean": mean, "sd": float(np.std(scores)), "games": len(scores)})
        for output in self.logger.output_formats:
            if isinstance(output, TensorBoardOutputFormat):
                output.write({"validation/score": mean}, {"validation/score": ()}, step)
        note(f"Step {step:,}/{self.model._total_timesteps:,}: validation score {_shown(mean)}")


class Every(BetweenUpdates):
    """Calls ``action`` between updates, once ``seconds`` have passed since it last did."""

    def __init__(self, seconds: float, action: Callable[[], None]) -> None:
        super().__init__()
        self._seconds, self._action, self._done = seconds, action, -np.inf

    def between(self, last: bool) -> None:
        if last or time.monotonic() - self._done >= self._seconds:
            self._action()
            self._done = time.monotonic()
