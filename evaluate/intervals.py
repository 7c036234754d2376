"""Means and their 95% bootstrap intervals. Every resampling is seeded, so a result prints the same twice."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gaze.metrics import rank

RESAMPLES = 2_000
Runs = Sequence[Sequence[float]]
"""For each training seed, the scores of its games."""


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def text(self, style: str = ",.0f") -> str:
        value, low, high = (format(number, style) for number in self)
        return value if self.low == self.high else f"{value} ({low} to {high})"


def _resample(runs: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draw seeds, and then games within each seed."""
    return runs[random.integers(len(runs), size=(len(runs), 1)), random.integers(runs.shape[1], size=runs.shape)]


def bootstrap(statistic: Callable[..., float], *groups: Runs) -> Estimate:
    """A statistic of one or more independent groups, with a percentile interval over seeds and games."""
    arrays, random = [np.asarray(group, np.float64) for group in groups], np.random.default_rng(0)
    draws = [statistic(*(_resample(array, random) for array in arrays)) for _ in range(RESAMPLES)]
    return Estimate(float(statistic(*arrays)), *np.percentile(draws, [2.5, 97.5]).tolist())


def mean(runs: Runs) -> Estimate:
    return bootstrap(np.mean, runs)


def interquartile_mean(runs: Runs) -> Estimate:
    """The mean of the middle half of all games.

    >>> interquartile_mean([[0, 10, 20, 1000]]).value
    15.0
    """
    cut = np.size(runs) // 4
    return bootstrap(lambda scores: np.sort(scores, axis=None)[cut : scores.size - cut].mean(), runs)


def difference(runs: Runs, control: Runs) -> Estimate:
    return bootstrap(lambda ours, theirs: ours.mean() - theirs.mean(), runs, control)


def probability_of_improvement(runs: Runs, control: Runs) -> Estimate:
    """The chance that a game of ``runs`` beats a game of ``control``, ties counting half."""
    return bootstrap(lambda ours, theirs: rank(ours.ravel(), theirs).mean(), runs, control)


def clustered_mean(values: np.ndarray, clusters: np.ndarray) -> tuple[float, float]:
    """A mean and its standard error, where values in one cluster (a clip, a stretch of play) are not independent.

    With a single cluster, nothing is known about the spread between clusters, and the error is NaN.
    """
    names, owner = np.unique(clusters, return_inverse=True)
    if len(names) < 2:
        return float(values.mean()) if len(values) else np.nan, np.nan
    residuals = np.bincount(owner, values - values.mean())
    return float(values.mean()), float(np.sqrt((residuals**2).sum() * len(names) / (len(names) - 1)) / len(values))
