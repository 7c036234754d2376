"""Means, their 95% intervals, and verdicts. Every resampling is seeded, so a result prints the same twice."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gaze.metrics import rank

RESAMPLES = 2_000
FEWEST_SEEDS = 3
HELPS, HURTS, UNCLEAR, TOO_FEW = "helps", "hurts", "no clear effect", "too few seeds to tell"
Runs = Sequence[Sequence[float]]
"""For each training seed, the scores of its games."""


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def text(self, sign: str = "", *, decimals: int | None = None) -> str:
        """By default it has the decimals that give the largest of its numbers three digits.

        >>> Estimate(1337.2, 1119, 1559).text(), Estimate(0.5, -0.25, 1.25).text("+")
        ('1,337 (1,119 to 1,559)', '+0.50 (-0.25 to +1.25)')
        """
        if decimals is None:
            decimals = int(np.clip(2 - np.floor(np.log10(np.abs(self).max() or 100)), 0, 6))
        value, low, high = (f"{number:{sign},.{decimals}f}" for number in self)
        return value if self.low == self.high else f"{value} ({low} to {high})"


def _over_games(statistic: Callable[..., float], groups: list[np.ndarray]) -> tuple[float, float]:
    random = np.random.default_rng(0)
    draws = [statistic(*(random.choice(group.ravel(), group.shape) for group in groups)) for _ in range(RESAMPLES)]
    low, high = np.percentile(draws, [2.5, 97.5]).tolist()
    return low, high


def _over_seeds(statistic: Callable[..., float], groups: list[np.ndarray]) -> tuple[float, float]:
    """The jackknife's error, which for means is the usual one, with the smallest group's degrees of freedom.

    A bootstrap of a few seeds is far too narrow. Welch's degrees of freedom are too many when the spreads differ.
    """
    from scipy.special import stdtrit

    variance = 0.0
    for place, runs in enumerate(groups):
        before, after = groups[:place], groups[place + 1 :]
        left_out = [statistic(*before, np.delete(runs, seed, axis=0), *after) for seed in range(len(runs))]
        variance += (len(runs) - 1) * np.var(left_out)
    value, half = statistic(*groups), stdtrit(min(map(len, groups)) - 1, 0.975) * np.sqrt(variance)
    return float(value - half), float(value + half)


def estimate(statistic: Callable[..., float], *groups: Runs) -> Estimate:
    """A statistic of independent groups. Its interval is over training seeds, or over games if a group has one seed."""
    arrays = [np.asarray(group, np.float64) for group in groups]
    interval = _over_seeds if min(map(len, arrays)) > 1 else _over_games
    return Estimate(float(statistic(*arrays)), *interval(statistic, arrays))


def mean(runs: Runs) -> Estimate:
    return estimate(np.mean, runs)


def interquartile_mean(runs: Runs) -> Estimate:
    """The mean of the middle half of all games.

    >>> interquartile_mean([[0, 10, 20, 1000]]).value
    15.0
    """

    def middle(scores: np.ndarray) -> float:
        cut = scores.size // 4
        return np.sort(scores, axis=None)[cut : scores.size - cut].mean()

    return estimate(middle, runs)


def difference(runs: Runs, control: Runs) -> Estimate:
    return estimate(lambda ours, theirs: ours.mean() - theirs.mean(), runs, control)


def probability_of_improvement(runs: Runs, control: Runs) -> Estimate:
    """The chance that a game of ``runs`` beats a game of ``control``, ties counting half."""
    chance = estimate(lambda ours, theirs: rank(ours.ravel(), theirs).mean(), runs, control)
    return Estimate(*np.clip(chance, 0, 1).tolist())


def verdict(runs: Runs, control: Runs) -> str:
    """Whether a method beats a control. Where neither is better, it says "helps" or "hurts" at most once in twenty."""
    if min(len(runs), len(control)) < FEWEST_SEEDS:
        return TOO_FEW
    gain = difference(runs, control)
    return HELPS if gain.low > 0 else HURTS if gain.high < 0 else UNCLEAR


def joint_verdict(verdicts: Sequence[str]) -> str:
    """A claim against several controls holds only if it holds against each, so it errs no more often than one.

    >>> joint_verdict([HELPS, HELPS]), joint_verdict([HELPS, UNCLEAR]), joint_verdict([HELPS, TOO_FEW])
    ('helps', 'no clear effect', 'too few seeds to tell')
    """
    tested = set(verdicts) - {TOO_FEW}
    if UNCLEAR in tested or len(tested) > 1:
        return UNCLEAR
    return TOO_FEW if TOO_FEW in verdicts else tested.pop()


def clustered_mean(values: np.ndarray, clusters: np.ndarray) -> tuple[float, float]:
    """A mean and its standard error, where values in one cluster (a clip, a stretch of play) are not independent.

    With a single cluster, nothing is known about the spread between clusters, and the error is NaN.
    """
    names, owner = np.unique(clusters, return_inverse=True)
    if len(names) < 2:
        return float(values.mean()) if len(values) else np.nan, np.nan
    residuals = np.bincount(owner, values - values.mean())
    return float(values.mean()), float(np.sqrt((residuals**2).sum() * len(names) / (len(names) - 1)) / len(values))
