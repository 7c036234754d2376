"""The rewards that the policy learns from. Reported scores are always the game's own."""

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd

from agents.finetuning.progress import JUMP


class Rewards:
    """Shrinks large rewards, pays for progress, and scales the sum by the spread of its discounted returns."""

    def __init__(self, power: float, gamma: float, progress: float, settling: int) -> None:
        """A full counter pays ``progress``, but not in an episode's first ``settling`` steps, when it may be dark."""
        self.power, self.gamma, self.progress, self.settling = power, gamma, progress, settling
        self.spread = RunningMeanStd()
        self._returns, self._ages = np.zeros(1), np.zeros(1)

    def __call__(self, rewards: np.ndarray, dones: np.ndarray, counters: np.ndarray) -> np.ndarray:
        """``rewards`` and ``dones`` are ``[steps, games]``. ``counters`` is ``[steps + 1, games, counters]``."""
        rises = np.diff(counters, axis=0)
        gains = (rises * (rises > JUMP)).sum(axis=2)
        shaped, returns = np.sign(rewards) * np.abs(rewards) ** self.power, np.empty(rewards.shape)
        for step, done in enumerate(dones):
            shaped[step] += self.progress * gains[step] * ((self._ages >= self.settling) & ~done)
            returns[step] = self._returns * self.gamma + shaped[step]
            self._returns, self._ages = returns[step] * ~done, (self._ages + 1) * ~done
        self.spread.update(returns.ravel())
        return shaped / np.sqrt(self.spread.var + 1e-8)
