"""Names of games, and what their joystick actions mean."""

import difflib
import re
from dataclasses import dataclass
from functools import cache

from envs.errors import UserError

_STICKS = ("UP", "RIGHT", "LEFT", "DOWN", "UPRIGHT", "UPLEFT", "DOWNRIGHT", "DOWNLEFT")
ACTIONS = ("NOOP", "FIRE", *_STICKS, *(stick + "FIRE" for stick in _STICKS))
#: Per action: the stick as a cell of a 3×3 grid (0 is up-left, 4 the centre), and the button.
STICK = tuple(4 + 3 * (("DOWN" in a) - ("UP" in a)) + ("RIGHT" in a) - ("LEFT" in a) for a in ACTIONS)
BUTTON = tuple(int("FIRE" in action) for action in ACTIONS)

ATARI_HEAD_GAMES = (
    *("alien", "asterix", "bank_heist", "berzerk", "breakout", "centipede", "demon_attack", "enduro", "freeway"),
    *("frostbite", "hero", "montezuma_revenge", "ms_pacman", "name_this_game", "phoenix", "riverraid"),
    *("road_runner", "seaquest", "space_invaders", "venture"),
)


@dataclass(frozen=True)
class GameFacts:
    """All that is known about one game, and so about how to learn it."""

    symmetric: bool = False
    """Whether mirrored play with mirrored actions is good play too: no one-way road, fixed route or one-sided goal."""
    colour: bool = True
    """Whether colours keep their meaning from level to level."""
    policy_frames: int = 4
    """How many frames a policy needs, to see what moves where."""


_SYMMETRIC = "alien asterix berzerk breakout centipede demon_attack enduro ms_pacman phoenix riverraid"
_FACTS = {
    **dict.fromkeys(_SYMMETRIC.split(), GameFacts(symmetric=True)),
    # It recolours its enemies at every level. Its sprites face the way they go, and with more frames its clone only
    # repeats its last move.
    "seaquest": GameFacts(symmetric=True, colour=False, policy_frames=1),
}


def game_facts(game: str | None) -> GameFacts:
    return _FACTS.get(game or "", GameFacts())


def action_for(stick: int, button: int) -> int:
    """The action with the stick in a cell of the 3×3 grid and the button up (0) or down (1).

    >>> ACTIONS[action_for(0, 1)]
    'UPLEFTFIRE'
    """
    return list(zip(STICK, BUTTON)).index((stick, button))


#: What each action becomes in a left-to-right mirror.
MIRRORED = tuple(action_for(stick + 2 * (1 - stick % 3), button) for stick, button in zip(STICK, BUTTON))


@cache
def _games() -> dict[str, str]:
    from ale_py import roms

    return {game.replace("_", ""): game for game in roms.get_all_rom_ids()}


def rom_ids() -> list[str]:
    return list(_games().values())


def match_game(spelling: str) -> str | None:
    """The ROM id that a spelling stands for, if any."""
    bare = re.sub(r"^ale/|(noframeskip|deterministic)?-v\d$", "", spelling.strip().lower())
    return _games().get(re.sub(r"[^a-z0-9]", "", bare))


def game_id(spelling: str) -> str:
    """The ROM id for any usual spelling.

    >>> {game_id(name) for name in ("MsPacman", "ms-pacman", "ALE/MsPacman-v5", "Ms. Pac-Man")}
    {'ms_pacman'}
    """
    if game := match_game(spelling):
        return game
    close = difflib.get_close_matches(spelling.lower(), rom_ids(), n=3)
    fix = f"Did you mean {' or '.join(close)}?" if close else "Use an ALE name such as seaquest or ms_pacman."
    raise UserError(f"There is no game called {spelling!r}. {fix}")
