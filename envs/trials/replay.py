"""Exact replay: finding the emulator start from which a trial's actions give its frames and rewards again.

Emulator versions differ in how long they run before the first frame, so a game's free-running counters and random
number generator start elsewhere. The search finds the RAM bytes that keep changing while nobody plays, and tries every
value of each, keeping whatever makes the replay agree with the recording for longer.

Atari-HEAD's earlier trials do not say where a game restarts. Its recorder reset the console at game over, and so
does the search.
"""

import itertools
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import ale_py
import numpy as np

from envs.atari.env import emulator
from envs.common.cli import note, progress
from envs.common.files import remembered
from envs.trials.labels import Labels
from envs.trials.trial import Recording, Trial
from envs.worlds import AtariWorld

SEARCH_FRAMES = 300_000
"""Emulator frames that the search may spend on one trial: about a minute."""
_UNCHECKED = 2  # The first frames of a game still show, or are blended with, what came before it.
_BLOCK, _HORIZON = 16, 1_500


@dataclass(frozen=True)
class Start:
    """A game's opening: switch on, reset this many times, then set these RAM bytes."""

    resets: int = 1
    ram: tuple[tuple[int, int], ...] = ()
    frame: int = 0
    """The trial's frame at which the game opens."""


@dataclass(frozen=True)
class Verdict:
    """One start for each game in a trial, or the reason why there is none."""

    starts: tuple[Start, ...] = ()
    colour_averaging: bool = False
    reason: str = ""

    def with_episodes(self, labels: Labels) -> Labels:
        """The labels, with episode ids that show every restart that was found."""
        if len(self.starts) <= len(labels.episode_starts()):
            return labels
        games = np.searchsorted([start.frame for start in self.starts], np.arange(len(labels)), "right") - 1
        return replace(labels, episode_id=games.astype(np.float64))


class _Agreement(NamedTuple):
    """How well a start does. A greater one is better."""

    whole: bool
    """Whether it follows the recording to the end of the game."""
    frames: int
    """How many frames replay exactly; in whole blocks, unless ``whole``."""
    closeness: int = 0
    """Minus the wrong rows in the next block. Rows tell when one byte is right and another not; pixels don't."""


class _Console:
    def __init__(self, game: str, colour_averaging: bool = False) -> None:
        self.ale = emulator(game, colour_averaging=colour_averaging)
        self._openings = [self.ale.cloneState()]
        self.ale.reset_game()
        self._openings.append(self.ale.cloneState())

    def open(self, start: Start, *, draw: bool = False) -> None:
        self.ale.restoreState(self._openings[0 if draw else start.resets])
        if draw:  # A state holds no picture.
            self.ale.reset_game()
            self.ale.restoreState(self._openings[start.resets])
        for address, value in start.ram:
            self.ale.setRAM(address, value)

    def restart(self) -> Start:
        """The start that a reset gives now. Some games keep a few bytes across one, such as their random numbers."""
        self.ale.reset_game()
        kept = self.ale.getRAM().copy()
        self.open(Start())
        return Start(1, tuple((int(at), int(kept[at])) for at in np.flatnonzero(kept != self.ale.getRAM())))

    def free_running(self, start: Start) -> list[int]:
        """The addresses that take many values while the joystick rests, the busiest first."""
        self.open(start)
        history = [(self.ale.act(0), self.ale.getRAM())[1] for _ in range(64)]
        variety = np.array([len(set(values)) for values in np.transpose(history)])
        return [int(address) for address in np.argsort(-variety, kind="stable")[:12] if variety[address] > 4]


class _Search:
    def __init__(self, recording: Recording, game: str, colour_averaging: bool) -> None:
        self.console, self.recording, self.spent = _Console(game, colour_averaging), recording, 0
        self.actions = recording.labels.held_actions().tolist()
        self.finds_restarts = bool(np.isnan(recording.labels.episode_id).all())
        self.frame = lru_cache(_HORIZON)(recording.frame)

    def agreement(self, start: Start, frames: range) -> _Agreement:
        self.console.open(start)
        ale, rewards = self.console.ale, self.recording.labels.reward
        for count in range(0, len(frames), _BLOCK):
            wrong = 0
            self.spent += _BLOCK
            for index in frames[count : count + _BLOCK]:
                if index >= frames.start + _UNCHECKED:
                    differs = ale.getScreenRGB() != self.frame(index)
                    wrong += int(differs.reshape(len(differs), -1).any(axis=1).sum())
                wrong += ale.act(self.actions[index]) != rewards[index] and not np.isnan(rewards[index])
                if self.finds_restarts and not wrong and ale.game_over():
                    return _Agreement(True, index + 1 - frames.start)
            if wrong:
                return _Agreement(False, count, -int(wrong))
        return _Agreement(True, len(frames))

    def find(self, frames: range, likely: list[Start]) -> tuple[Start, _Agreement]:
        """The best start that can be found for the game that opens ``frames``. The ``likely`` ones come first."""
        tried = {}
        for start in dict.fromkeys([*likely, Start(1), Start(0)]):
            tried[start] = self.agreement(start, frames)
            if tried[start].whole:
                return start, tried[start]
        plain = max((Start(1), Start(0)), key=tried.__getitem__)
        addresses = self.console.free_running(plain)
        for lead in range(len(addresses)):  # A byte that is tuned first can settle on a lucky wrong value.
            start, reached = self._climb(plain, tried[plain], addresses[lead:] + addresses[:lead], frames)
            tried[start] = reached
            if reached.whole or self.spent > SEARCH_FRAMES:
                break
        return max(tried.items(), key=lambda each: each[1])

    def _climb(self, best: Start, reached: _Agreement, addresses: list[int], frames: range) -> tuple[Start, _Agreement]:
        improved = True
        while improved:
            improved = False
            for address, value in itertools.product(addresses, range(256)):
                if reached.whole or self.spent > SEARCH_FRAMES:
                    return best, reached
                candidate = replace(best, ram=tuple({**dict(best.ram), address: value}.items()))
                if (agreement := self.agreement(candidate, frames)) > reached:
                    best, reached, improved = candidate, agreement, True
        return best, reached


def search(recording: Recording, game: str) -> Verdict:
    """Search for the start of every game in a recording, and verify each on all its frames and rewards."""
    labels, facts = recording.labels, recording.trial.facts
    if not labels.has_action.any():
        return Verdict(reason="it has no actions")
    ends, furthest = [*labels.episode_starts().tolist()[1:], len(labels)], 0
    for averaging in (False, True) if facts.colour_averaging is None else (facts.colour_averaging,):
        attempt, starts, at = _Search(recording, game, averaging), list[Start](), 0
        if (*attempt.console.ale.getScreenDims(), 3) != recording.shape:
            return Verdict(reason="its frames are not the emulator's size")
        while at < len(labels):
            likely = [replace(starts[-1], frame=0), attempt.console.restart()] if starts else []
            start, reached = attempt.find(range(at, min(end for end in ends if end > at)), likely)
            furthest = max(furthest, at + reached.frames)
            if not reached.whole:
                break
            starts.append(replace(start, frame=at))
            at += reached.frames
        else:
            return Verdict(tuple(starts), averaging)
    return Verdict(reason=f"no start was found that follows it for more than {furthest + _BLOCK} frames")


def verdict(trial: Trial, game: str | None) -> Verdict:
    """The result of ``search``, remembered in the cache."""
    if trial.facts.continues:
        return Verdict(reason=f"it continues trial {trial.facts.continues}")
    if game is None:
        return Verdict(reason="its game is not known")
    if trial.facts.environment:
        return Verdict(reason=f"it was played in {trial.facts.environment.id}, not on the plain emulator")

    def work() -> dict[str, Any]:
        with progress(f"Searching for the start of {trial.name}", None):
            return asdict(search(trial.read_as_stored(), game))

    stored = remembered("replays", [trial.fingerprint, game, "by frame", ale_py.__version__], work)
    starts = tuple(
        Start(start["resets"], tuple(map(tuple, start["ram"])), start["frame"]) for start in stored["starts"]
    )
    if starts and trial.facts.listed_episodes not in (None, len(starts)):
        note(
            f"{trial.name} replays as {len(starts)} game(s), but its total_episode is {trial.facts.listed_episodes}. "
            "Check that it is whole, and that meta_data.csv belongs to it."
        )
    return Verdict(starts, stored["colour_averaging"], stored["reason"])


class Replay:
    """A trial's frames as live play draws them, without colour averaging. Reading them in order is fast."""

    def __init__(self, labels: Labels, game: str, starts: tuple[Start, ...]) -> None:
        self.labels, self.world, self._console = Verdict(starts).with_episodes(labels), AtariWorld(game), _Console(game)
        self._starts = {start.frame: start for start in starts}
        self._actions = labels.held_actions().tolist()
        self.shape = (*self._console.ale.getScreenDims(), 3)
        self._index = -1
        self._recent: dict[int, np.ndarray] = {}

    def _seek(self, index: int) -> ale_py.ALEInterface:
        opening = max(frame for frame in self._starts if frame <= index)
        if not opening <= self._index <= index:
            self._console.open(self._starts[opening], draw=True)
            self._index = opening
        for action in self._actions[self._index : index]:
            self._console.ale.act(action)
        self._index = index
        return self._console.ale

    def frame(self, index: int) -> np.ndarray:
        if index not in self._recent:  # Remembered, so that a short step back does not restart the game.
            self._recent[index] = self._seek(index).getScreenRGB()
            if len(self._recent) > 128:
                del self._recent[next(iter(self._recent))]
        return self._recent[index]

    def states(self, every: int) -> Iterator[ale_py.ALEState]:
        """The person's own emulator states, ``every`` frames apart, while the game is on."""
        for index in range(0, len(self.labels) - every, every):
            if not (ale := self._seek(index)).game_over():
                yield ale.cloneState()
