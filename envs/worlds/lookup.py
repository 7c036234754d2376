"""Finding the world that a name, an environment or a stored description stands for."""

import ast
import difflib
import json
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import gymnasium as gym

from envs.atari.games import match_game, rom_ids
from envs.errors import UserError
from envs.worlds.atari import ATARI_ID, AtariWorld
from envs.worlds.controls import controls
from envs.worlds.spaces import actions_from_config, is_rgb, pixels, plain_actions
from envs.worlds.world import World, open_env, registered

USUAL_FPS = 30
"""For an environment that states no ``render_fps``."""


def _rom(name: str) -> str | None:
    """The ALE game that a name spells, unless someone has registered an environment of their own under it."""
    spec = gym.registry.get(name)
    return match_game(name) if spec is None or str(spec.entry_point).startswith("ale_py") else None


def game_name(game: str | World) -> str:
    """What a world is called, for comparing names. Nothing is made, so the environment need not be installed.

    >>> game_name("ALE/MsPacman-v5"), game_name("CarRacing-v3(continuous=False)")
    ('ms_pacman', 'CarRacing-v3')
    """
    if isinstance(game, World):
        return game.name
    name = game.partition("(")[0].strip()
    return _rom(name) or name


def _keywords(spelling: str) -> dict[str, Any]:
    _, bracket, rest = spelling.partition("(")
    try:
        call = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
        if isinstance(call, ast.Call) and not call.args:
            return {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except SyntaxError, ValueError:
        pass
    raise UserError(f"Cannot read the keywords in {spelling}. Write them as in CarRacing-v3(continuous=False).")


def world_named(game: str | World) -> World:
    """Any usual spelling of an ALE game, or a registered Gymnasium id with any keywords in brackets.

    >>> world_named("ALE/MsPacman-v5").name
    'ms_pacman'
    """
    if isinstance(game, World):
        return game
    name, keywords = game_name(game), _keywords(game)
    if _rom(name):
        if keywords:
            raise UserError(f"{name} is an ALE game, which takes no keywords. Leave the brackets out.")
        return AtariWorld(name)
    spec = registered(name)
    if spec is None:
        close = difflib.get_close_matches(name.lower(), rom_ids(), n=3)
        close = close or difflib.get_close_matches(name, gym.registry, n=3)
        guess = (
            f"Did you mean {' or '.join(close)}?" if close else "Use an ALE name such as seaquest, or a Gymnasium id."
        )
        raise UserError(
            f"There is no game called {name!r}. {guess} For your own, add --import with the file that registers it."
        )
    with closing(open_env(spec, keywords)) as env:
        world = world_of(env)
        try:
            pixels(env, env.reset(seed=0)[0])
        except gym.error.DependencyNotInstalled as error:
            raise UserError(f"Cannot draw {name}: {error}") from error
    return world


def world_of(env: gym.Env[Any, Any]) -> World:
    """The world of a live environment. Its wrappers are no part of it, apart from the actions that they take."""
    made = env.unwrapped.spec
    name = made.id if made else type(env.unwrapped).__name__
    spec, keywords = registered(name), dict(made.kwargs) if made else {}
    actions = plain_actions(env.action_space, name)
    if name == ATARI_ID and keywords.get("frame_skip") == 1 and actions == AtariWorld(keywords["game"]).actions:
        return AtariWorld(keywords["game"])
    called = game_name(keywords["game"] if name == ATARI_ID else name)
    if spec:
        keywords = {key: value for key, value in keywords.items() if repr(value) != repr(spec.kwargs.get(key, ...))}
        if env.spec and env.spec.max_episode_steps != spec.max_episode_steps:
            keywords["max_episode_steps"] = env.spec.max_episode_steps or -1
    keywords.pop("render_mode", None)
    try:
        keywords = json.loads(json.dumps(keywords))
    except TypeError as error:
        raise UserError(f"The keywords of {name} cannot be stored ({error}). Register an id that has them.") from error
    fps = float(env.metadata.get("render_fps") or USUAL_FPS)
    size = (env.observation_space.shape or ())[:2] if is_rgb(env.observation_space) else None
    return World(called, name, keywords, actions, fps, spec=spec, size=size, **controls(env, name, actions))


def world_from_config(config: Mapping[str, Any] | str) -> World:
    """What ``World.config`` stored, or an ALE game's name. Nothing is made, and nothing that it names is imported."""
    if isinstance(config, str):
        return AtariWorld(config)
    if config["kind"] == "atari":
        return AtariWorld(config["name"])
    name, env_id, actions = str(config["name"]), str(config["id"]), actions_from_config(config["actions"])
    keywords, keys = dict(config["keywords"]), dict(config["keys"])
    size = tuple(map(int, config["size"])) if config.get("size") else None
    spec = gym.registry.get(env_id)
    return World(name, env_id, keywords, actions, float(config["fps"]), keys, config["mirror"], spec, size)
