"""Holding data out without leaking: neighbouring frames are near copies, and so are the ends of chained trials."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from envs.errors import check_range
from envs.trials.trial import Trial

BLOCK, GAP = 600, 30


@dataclass(frozen=True)
class Split:
    """Which of all the trials' frames, laid end to end, train and which are held out."""

    train: np.ndarray
    held_out: np.ndarray
    by: str


def split(trials: Sequence[Trial], lengths: Sequence[int], share: float, usable: np.ndarray) -> Split:
    """Hold out about ``share`` of the ``usable`` frames: chains if there are several, else trials, else long blocks."""
    check_range("The share held out", share, 0, 0.5)
    if share == 0 or not usable.any():
        return Split(usable, np.zeros_like(usable), "nothing held out")
    for by, groups in (("split by chain", _chains(trials)), ("split by trial", np.arange(len(trials)))):
        owner = np.repeat(groups, lengths)
        if len(names := np.unique(owner[usable])) > 1:
            picks = np.linspace(len(names) - 1, 0, max(1, round(share * len(names))), endpoint=False)
            held_out = np.isin(owner, names[picks.round().astype(int)])
            return Split(usable & ~held_out, usable & held_out, by)
    total = usable.sum()
    period = total / max(1, round(share * total / BLOCK))
    from_middle, half = np.abs((np.cumsum(usable) - 1) % period - period / 2), share * period / 2
    return Split(usable & (from_middle >= half + min(GAP, half)), usable & (from_middle < half), "split by block")


def _chains(trials: Sequence[Trial]) -> np.ndarray:
    """For each trial, a number that it shares with those it continues or is continued by."""
    parent = {trial.id: trial.facts.continues for trial in trials if trial.facts.continues}
    roots = []
    for trial in trials:
        seen = [trial.id]
        while seen[-1] in parent and parent[seen[-1]] not in seen:
            seen.append(parent[seen[-1]])
        roots.append(seen[-1] if len(seen) > 1 or trial.id in parent.values() else str(trial.source))
    return np.array([roots.index(root) for root in roots])
