"""Where play happens: an ALE game, or any Gymnasium environment with pixels."""

from envs.worlds.atari import AtariWorld
from envs.worlds.lookup import game_name, world_from_config, world_named, world_of
from envs.worlds.world import World

__all__ = ["AtariWorld", "World", "game_name", "world_from_config", "world_named", "world_of"]
