"""What each mechanism of fine-tuning adds, over the opening steps of a long run."""

import json
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from agents.finetuning.recipe import FinetuneRecipe
from agents.finetuning.setup import make_finetuner
from agents.play import play
from agents.recipes import VALIDATION_SEED
from agents.sb3 import to_player
from benchmarks.seaquest import Diagnosis
from envs.common.cli import note, run
from envs.common.settings import with_settings
from evaluate import intervals

_LOGGED = ("entropy", "value_loss", "approx_kl")


class _Opening(BaseCallback):
    """Stops after ``steps``, and reports the games played in training on the way."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self._steps, self._scores, self._started = steps, list[float](), time.perf_counter()

    def _on_step(self) -> bool:
        self._scores += [info["game_score"] for info in self.locals["infos"] if "game_score" in info]
        if self.num_timesteps % 65_536 == 0:
            logged = {name: round(self.logger.name_to_value[f"train/{name}"], 3) for name in _LOGGED}
            rate = self.num_timesteps / (time.perf_counter() - self._started)
            score = np.mean(self._scores or [np.nan])
            note(f"{self.num_timesteps:,} steps, {rate:,.0f} a second: score {score:,.0f} {logged}")
            self._scores = []
        return self.num_timesteps <= self._steps


def mechanisms(
    policy: str,
    data: Path | None = None,
    set: tuple[str, ...] = (),
    steps: int = 524_288,
    of: int = 10_000_000,
    episodes: int = 32,
    device: str = "auto",
    seed: int = 0,
) -> None:
    """Fine-tune with some settings changed, and print the result on validation seeds as JSON.

    Args:
        policy: The clone.
        data: The person's trials.
        set: Changes to the recipe, such as progress=0.
        steps: Where to stop.
        of: The length of the run whose opening this is.
        episodes: Validation games.
        device: auto, cpu or cuda.
        seed: The training seed.
    """
    model = make_finetuner(policy, data or (), with_settings(FinetuneRecipe(), set), device=device, seed=seed)
    player = to_player(model.learn(of, _Opening(steps), log_interval=None))  # type: ignore[arg-type]
    games = play(player, episodes, seed=VALIDATION_SEED, wrapper=Diagnosis if player.game == "seaquest" else None)
    events: Counter[Any] = sum((info.get("events", Counter()) for info in games.infos), Counter())
    result = {"policy": policy, "set": set, "score": intervals.mean([games.scores]).text(), "frames": games.frames}
    print(json.dumps({**result, **{name: round(count / episodes, 2) for name, count in events.items()}}))


if __name__ == "__main__":
    run("benchmarks.mechanisms", {}, default=mechanisms)
