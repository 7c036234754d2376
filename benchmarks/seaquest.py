"""What a Seaquest agent does, read from RAM. This is for diagnosis: no policy and no training ever reads it."""

from collections import Counter
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from envs.common.cli import run

DIVERS, DEPTH, OXYGEN, DYING = 62, 97, 102, 105
SURFACE, FULL = 14, 6


class Diagnosis(gym.Wrapper[Any, Any, Any, Any]):
    """Adds ``events`` to ``info``: divers picked up, full rescues, and how lives ended, so far in the episode."""

    def _ram(self) -> np.ndarray:
        return self.get_wrapper_attr("ale").getRAM().astype(int)

    def reset(self, **keywords: Any) -> Any:
        self._events, self._unloading = Counter[str](), False
        return self.env.reset(**keywords)

    def step(self, action: Any) -> Any:
        before = self._ram()
        *outcome, info = self.env.step(action)
        after, events = self._ram(), self._events
        events["divers"] += max(0, after[DIVERS] - before[DIVERS])
        if after[DEPTH] > SURFACE + 6 or after[DYING]:
            self._unloading = False
        elif after[DIVERS] < before[DIVERS] and not self._unloading and not before[DYING]:
            events["rescues" if before[DIVERS] == FULL else "partial rescues"] += 1
            self._unloading = True
        if after[DYING] and not before[DYING]:
            cause = "at the surface" if after[DEPTH] <= SURFACE + 6 else "hit under water"
            events["without oxygen" if before[OXYGEN] <= 1 else cause] += 1
        return *outcome, {**info, "events": events.copy()}


def diagnose(policy: str | Path = "seaquest-ppo", episodes: int = 100, device: str = "auto") -> None:
    """Print the mean score, divers, rescues and ways of dying in a game, on the seeds that scores are reported on.

    Args:
        policy: A bundled Seaquest policy or a checkpoint folder.
        episodes: How many games to play.
        device: auto, cpu or cuda.
    """
    from agents.play import play
    from agents.player import Player
    from evaluate import intervals

    games = play(Player.load(policy, device, "seaquest"), episodes, wrapper=Diagnosis)
    print(f"score: {intervals.mean([games.scores]).text()}")
    for name in sorted({name for info in games.infos for name in info["events"]}):
        print(f"{name}: {intervals.mean([[info['events'][name] for info in games.infos]]).text(decimals=2)}")


if __name__ == "__main__":
    run("benchmarks.seaquest", {}, default=diagnose)
