"""Telling from its pixels which game a trial shows, for data that does not say."""

from functools import cache

import cv2
import numpy as np

from envs.atari.env import emulator
from envs.atari.games import ATARI_HEAD_GAMES, game_id
from envs.common.files import remembered
from envs.errors import UserError
from envs.trials.trial import UNSTATED, Trial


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


def _lookalike(trial: Trial, game: str) -> str | None:
    """Another game that the trial clearly resembles more than ``game``."""
    recording = trial.read()
    layout = _layout([recording.frame(int(i)) for i in np.linspace(0, len(recording) - 1, 15)])
    if (claimed := layout @ _opening(game)) >= 0.4:
        return None
    likeness, other = max((layout @ _opening(other), other) for other in ATARI_HEAD_GAMES)
    return other if likeness > max(0.4, 2 * claimed) else None


def check_game(trial: Trial, game: str) -> None:
    """Refuse a trial that is stated to be another game or, if only a folder's name vouches for it, looks like one."""
    shown = trial.facts.game
    if shown is None or (shown == game and trial.facts.credit == UNSTATED):
        shown = remembered("games", [trial.fingerprint, game], lambda: {"other": _lookalike(trial, game)})["other"]
    if shown not in (None, game):
        raise UserError(f"{trial.source} shows {shown}, not {game}. Give data of {game}, or choose that game.")


def one_game(trials: list[Trial], game: str | None) -> str | None:
    """The single game that the trials show, if it is given or stated."""
    games = {game_id(game)} if game else {trial.facts.game for trial in trials if trial.facts.game}
    if len(games) > 1:
        raise UserError(f"The data holds several games ({', '.join(sorted(games))}). Choose one with --game.")
    for chosen in games:
        for trial in trials:
            check_game(trial, chosen)
    return next(iter(games), None)
