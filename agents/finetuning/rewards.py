"""The rewards that the policy learns from. Reported scores are always the game's own."""

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd

from agents.finetuning.progress import JUMP


def fitting_power(sizes: np.ndarray, least: float, share: float) -> float:
    """The lowest power, from ``least``, at which the sizes above the median keep ``share`` of their part of the sum.

    >>> fitting_power(np.array([10] * 99 + [5_000]), 0.25, 0.5), fitting_power(np.array([20, 20, 90]), 0.25, 0.5)
    (0.7, 0.25)
    """
    if not len(sizes):
        return least
    powers = np.append(np.arange(least, 1, 0.05), 1).round(6)
    raised = sizes ** powers[:, None]
    parts = raised[:, sizes > np.median(sizes)].sum(axis=1) / raised.sum(axis=1)
    return float(powers[np.argmax(parts >= share * parts[-1])])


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
