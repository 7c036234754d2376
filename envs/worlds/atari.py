"""ALE games as worlds."""

from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

import gymnasium as gym
import numpy as np

from envs.atari.games import ACTIONS, MIRRORED, action_for, game_facts, game_id
from envs.atari.protocol import FRAMES_PER_SECOND, Protocol
from envs.worlds.world import World

ATARI_ID = "gazegym/Atari-v0"


class AtariWorld(World):
    """A game with the joystick's 18 actions, one emulator frame at a time."""

    protocol = Protocol()
    pixel_aspect = 2
    can_restore = True

    def __init__(self, game: str) -> None:
        game = game_id(game)
        mirror = list(MIRRORED) if game_facts(game).symmetric else None
        actions = gym.spaces.Discrete(len(ACTIONS))
        super().__init__(game, ATARI_ID, {"game": game}, actions, FRAMES_PER_SECOND, mirror=mirror)

    def config(self) -> dict[str, Any]:
        return {"kind": "atari", "name": self.name}

    def make(
        self,
        protocol: Protocol | None = None,
        *,
        frame_skip: int = 1,
        max_of_two: bool = False,
        render_mode: str | None = None,
    ) -> gym.Env[np.ndarray, Any]:
        options = {"frame_skip": frame_skip, "max_of_two": max_of_two, **asdict(protocol or self.protocol)}
        return gym.make(self.id, game=self.name, disable_env_checker=True, render_mode=render_mode, **options)

    def describe(self, protocol: Protocol | None, frame_skip: int, choice: str | None = None) -> str:
        return (protocol or self.protocol).describe(frame_skip, choice)

    def action_for(self, pressed: Collection[str]) -> int | None:
        pairs = ("up", "w"), ("down", "s"), ("left", "a"), ("right", "d")
        up, down, left, right = (arrow in pressed or letter in pressed for arrow, letter in pairs)
        fire = "space" in pressed
        if not any((up, down, left, right, fire)):
            return None
        return action_for(4 + 3 * (down - up) + right - left, int(fire))

    @property
    def key_help(self) -> str:
        return "Arrows or WASD move, Space fires"

    def action_name(self, action: Any) -> str:
        return ACTIONS[int(action)]

    def lost_life(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
        return after["lives"] < before["lives"]

    def state(self, env: gym.Env[Any, Any]) -> Any:
        return env.get_wrapper_attr("ale").cloneState()
