"""Episodes shaped for learning. No reported score is ever played through this wrapper."""

import heapq
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from envs.worlds import World

WHOLE, HUMAN, OWN = range(3)
DRILL_STEPS = 256
"""An episode from a saved state is cut off after this many steps."""
_SNAPSHOT_STEPS, _SURVIVED, _KEPT = 32, 2, 16


@dataclass(frozen=True)
class Starts:
    """The person's states, and the chance of starting from each."""

    states: Sequence[Any] = ()
    chances: Sequence[float] = ()


class Practice(gym.Wrapper[Any, Any, Any, Any]):
    """A lost life ends the episode, and shares of the steps are drills that start from saved states.

    A game from the beginning goes on, in the next episode, after a lost life, and its last ``info`` has its
    ``game_score``. A drill starts from one of the person's states, or from one of the highest-scoring states of this
    environment's own games. A world that cannot restore a state has no drills.
    """

    def __init__(
        self, env: gym.Env[Any, Any], world: World, starts: Starts = Starts(), *, human: float = 0, own: float = 0
    ) -> None:
        super().__init__(env)
        self._world, self._starts = world, starts
        human, own = human * bool(starts.states), min(own, 1 - human) * world.can_restore
        self._shares, self._spent = np.array([1 - human - own, human, own]), np.zeros(3)
        self._kind, self._steps, self._score = WHOLE, 0, 0.0
        self._info: dict[str, Any] = {}
        self._paused: Any = None
        self._recent: deque[tuple[float, float, Any]] = deque()
        self._furthest: list[tuple[float, float, Any]] = []

    def _choose(self) -> int:
        """The kind of episode that is furthest behind its share."""
        ready = (self._shares > 0) & [True, True, bool(self._furthest)]
        return int(np.argmin(np.where(ready, self._spent / self._shares.clip(1e-9), np.inf)))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, self._paused = self._paused, None
        self._recent.clear()
        if observation is not None and seed is None:
            return observation, dict(self._info)
        if seed is not None:
            self.env.reset(seed=seed)
            # A head start of its own keeps this environment from drilling just when all the others do.
            self._spent = self._shares * self.np_random.uniform(0, 2_000, 3) * [0.5, 1, 1]
        self._kind, self._steps, self._score = self._choose(), 0, 0.0
        if self._kind == HUMAN:
            states, chances = self._starts.states, self._starts.chances
            options = {"state": states[self.np_random.choice(len(states), p=chances)]}
        elif self._kind == OWN:
            options = {"state": self._furthest[self.np_random.integers(len(self._furthest))][2]}
        observation, self._info = self.env.reset(options=options)
        return observation, dict(self._info)

    def _remember(self) -> None:
        """Keep the best-scoring states, but only those that the agent then survived: the others may be doomed."""
        self._recent.append((self._score, self.np_random.random(), self._world.state(self.env)))
        if len(self._recent) > _SURVIVED:
            keep = heapq.heappush if len(self._furthest) < _KEPT else heapq.heappushpop
            keep(self._furthest, self._recent.popleft())

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        died, self._info = self._world.lost_life(self._info, info), dict(info)
        self._steps += 1
        self._spent[self._kind] += 1
        self._score += float(reward)
        if self._kind != WHOLE:
            truncated = truncated or self._steps >= DRILL_STEPS
        elif terminated or truncated:
            info["game_score"] = self._score
        elif died:
            self._paused = observation
        elif self._shares[OWN] and self._steps % _SNAPSHOT_STEPS == 0:
            self._remember()
        return observation, reward, terminated or died, truncated, info
