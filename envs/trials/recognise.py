"""Whether trials belong together, and telling from its pixels which game a trial shows."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from envs.atari.env import emulator
from envs.atari.games import ATARI_HEAD_GAMES, rom_ids
from envs.common.cli import note
from envs.common.files import remembered
from envs.errors import UserError
from envs.trials.frames import Frames
from envs.trials.trial import MOUSE_PROXY, UNSTATED, Trial
from envs.worlds import World, game_name

_ALIKE, _SAME = 0.4, 0.7
"""Correlations with a game's opening: of its later levels, and of its first."""
_FEWEST_EDGES = 150


def _layout(frames: list[np.ndarray]) -> np.ndarray:
    """Where the edges of the scenery are. They outlast the colours, which change with the level."""
    scenery = cv2.resize(np.median(frames, axis=0).astype(np.float32), (80, 105), interpolation=cv2.INTER_AREA)
    edges = np.abs(cv2.Laplacian(scenery, cv2.CV_32F)).max(axis=2) > 8
    centred = edges.ravel() - edges.mean()
    return centred / (np.linalg.norm(centred) or 1)


@cache
def _opening(game: str) -> np.ndarray:
    ale = emulator(game)
    return _layout([(ale.act(1), ale.getScreenRGB())[1] for _ in range(120)][::10])


def lookalike(frames: Frames, game: str) -> str | None:
    """Another ALE game that the frames clearly resemble more than the ALE game ``game``."""
    layout = _layout(frames.spread(15))
    if (layout > 0).sum() < _FEWEST_EDGES or (claimed := layout @ _opening(game)) >= _SAME:
        return None
    # Each game takes a moment to switch on, so the usual ones come first, and the rest only if nothing fits.
    likeness, other = max((_likeness(layout, other), other) for other in (*ATARI_HEAD_GAMES, "pong"))
    if max(likeness, claimed) < _ALIKE:
        likeness, other = max((_likeness(layout, other), other) for other in rom_ids())
        return other if likeness >= _SAME else None
    return other if likeness > min(2 * claimed, claimed + 0.3) and likeness >= _ALIKE else None


def _likeness(layout: np.ndarray, game: str) -> float:
    try:
        return float(layout @ _opening(game))
    except UserError:  # It is for two players.
        return 0


def check_game(trial: Trial, game: str | World) -> None:
    """Refuse a trial that is stated to be another game or, if only a folder's name vouches for it, looks like one."""
    game, shown = game_name(game), trial.facts.game
    if shown is None and game not in rom_ids():
        raise UserError(f"Nothing says that {trial.source} shows {game}. Put its {trial.name}.json beside it again.")
    if shown is None or (shown == game and trial.facts.credit == UNSTATED):
        key = [trial.fingerprint, game]
        shown = remembered("games", key, lambda: {"other": lookalike(trial.read().frames, game)})["other"]
    if shown not in (None, game):
        raise UserError(f"{trial.source} shows {shown}, not {game}. Give data of {game}, or choose that game.")


def one_world(trials: Sequence[Trial], game: str | World | None) -> str | None:
    """The name of the single world that the trials show, if it is given or stated."""
    games = {game_name(game)} if game else {trial.facts.game for trial in trials if trial.facts.game}
    if len(games) > 1:
        raise UserError(f"The data holds several games ({', '.join(sorted(games))}). Choose one with --game.")
    for chosen in games:
        for trial in trials:
            check_game(trial, chosen)
    for trial in trials[1:]:
        first, other = trials[0].facts.environment, trial.facts.environment
        if first == other:
            continue
        difference = f"{trials[0].source} was played in {_described(first)}, and {trial.source} in {_described(other)}."
        if not (first and other and first.id == other.id and first.actions == other.actions):
            raise UserError(f"{difference} Keep them in separate folders.")
        note(difference)
    return next(iter(games), None)


def _described(world: World | None) -> str:
    return f"{world.id} with {world.keywords or 'no keywords'} and {world.actions}" if world else "the plain emulator"


def one_game(trials: Sequence[Trial], game: str | World | None) -> str | None:
    """As ``one_world``, for trials that are to be learned from together: a hand and an eye do not point alike."""
    name = one_world(trials, game)
    if len({trial.facts.pointer == MOUSE_PROXY for trial in trials}) > 1:
        pointing = {trial.facts.pointer == MOUSE_PROXY: trial for trial in trials if trial.has_gaze}
        if len(pointing) > 1:
            raise UserError(
                f"{pointing[True].source} holds a mouse proxy and {pointing[False].source} an eye tracker's gaze, "
                "which cannot be pooled. Keep them in separate folders."
            )
    return name
