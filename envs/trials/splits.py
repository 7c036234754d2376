"""Holding data out without leaking: neighbouring frames are near copies, and so are the ends of chained trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from envs.errors import UserError, check_range
from envs.trials.trial import Trial

BLOCK, GAP = 600, 30
_FIX = "Add a training folder, or give one of those folders itself as --data."


@dataclass(frozen=True)
class Split:
    """Which of all the trials' frames, laid end to end, train and which are held out."""

    train: np.ndarray
    held_out: np.ndarray
    by: str


def for_scoring(trials: Sequence[Trial]) -> list[Trial]:
    """The trials of a ``test`` folder, else those of a ``validation`` folder, else all."""
    parts = ([trial for trial in trials if trial.part == part] for part in ("test", "validation"))
    return next(filter(None, parts), list(trials))


def split(
    trials: Sequence[Trial],
    lengths: Sequence[int],
    share: float,
    usable: np.ndarray,
    hold: Literal["validation", "test"] = "validation",
) -> Split:
    """Hold out about ``share`` of the ``usable`` frames: whole chains or trials if some come close, else long blocks.

    A folder named for ``hold`` is held out instead, and a ``test`` folder never trains. Trials with the same footage
    stay on one side, frame by frame. Neither the trials' names nor their order matter.
    """
    check_range("The share held out", share, 0, 0.5)
    footage = [trial.footage for trial in trials] if len(trials) > 1 else [""]
    same = np.unique(footage, return_inverse=True)[1]

    def frames_of(part: str) -> np.ndarray:
        return np.repeat(np.isin(same, same[[trial.part == part for trial in trials]]), lengths)

    tests, validations = frames_of("test"), frames_of("validation")
    if hold == "validation":
        if usable.any() and not (usable & ~tests & ~validations).any():
            raise UserError(f"All usable trials, such as {trials[0].source}, lie in test or validation folders. {_FIX}")
        usable = usable & ~tests
    if (chosen := usable & (tests if hold == "test" else validations)).any():
        return Split(usable & ~chosen, chosen, "split by folder")
    free = usable & ~validations
    if share == 0 or not free.any():
        return Split(usable, np.zeros_like(usable), "nothing held out")
    for by, groups in (("split by chain", _chains(trials, same)), ("split by trial", same)):
        owners = np.repeat(groups, lengths)
        if picks := _near(np.bincount(owners[free]) / free.sum(), share):
            held_out = np.isin(owners, picks) & free
            return Split(usable & ~held_out, held_out, by)
    # Each footage once, end to end: a frame has the same place there as its copies.
    sizes = np.zeros(same.max() + 1, int)
    sizes[same] = lengths
    places = np.concatenate([sizes[:group].sum() + np.arange(length) for group, length in zip(same, lengths)])
    train, held_out = _blocks(np.bincount(places[free], minlength=sizes.sum()) > 0, share)
    return Split(usable & (train[places] | validations), free & held_out[places], "split by block")


def _near(sizes: np.ndarray, share: float) -> list[int]:
    """Some groups whose sizes add up to within a third of ``share``, if such are found."""
    picks, total = [], 0.0
    for group in np.argsort(-sizes, kind="stable").tolist():
        if sizes[group] and total < 0.9 * share and total + sizes[group] <= share * 4 / 3:
            picks.append(group)
            total += sizes[group]
    return picks if total >= share * 2 / 3 else []


def _blocks(usable: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    total = usable.sum()
    period = total / max(1, round(share * total / BLOCK))
    from_middle, half = np.abs((np.cumsum(usable) - 1) % period - period / 2), share * period / 2
    return from_middle >= half + min(GAP, half), from_middle < half


def _chains(trials: Sequence[Trial], same: np.ndarray) -> np.ndarray:
    """For each trial, a number that it shares with its copies and with those it continues or is continued by."""
    groups = same.copy()
    for index, trial in enumerate(trials):
        if parent := trial.facts.continues:
            linked = groups[[parent in (other.id, other.facts.continues) for other in trials]]
            groups[np.isin(groups, linked)] = min(groups[index], linked.min())
    return groups
