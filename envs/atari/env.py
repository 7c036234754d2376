"""A live ALE game."""

from typing import Any

import ale_py
import numpy as np
from ale_py import roms

from envs.atari.games import ACTIONS, game_id
from envs.atari.protocol import Protocol
from envs.atari.screen import ScreenEnv
from envs.errors import UserError


def emulator(game: str, *, colour_averaging: bool = False) -> ale_py.ALEInterface:
    """A deterministic emulator, just switched on."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    rom = roms.get_rom_path(game_id(game))
    if rom is None or ale_py.ALEInterface.isSupportedROM(rom) is None:
        raise UserError(f"ALE has no single-player support for {game}. Choose another game.")
    ale = ale_py.ALEInterface()
    ale.setFloat("repeat_action_probability", 0.0)
    ale.setBool("color_averaging", colour_averaging)
    ale.loadROM(str(rom))
    return ale


class AtariEnv(ScreenEnv):
    """Any ALE game under the scoring protocol, with RGB observations and all 18 actions.

    Sticky actions follow ALE's rule but draw from this environment's generator. A seeded reset therefore needs no
    reload of the ROM, and a game depends on its seed and actions alone. ``reset(options={"state": s})`` starts from
    an ``ale_py.ALEState``.

    >>> import gymnasium as gym
    >>> env = gym.make("gazegym/Atari-v0", game="Seaquest")
    >>> env.reset(seed=0)[0].shape, int(env.action_space.n)
    ((210, 160, 3), 18)
    """

    def __init__(
        self,
        game: str,
        *,
        frame_skip: int = 4,
        max_of_two: bool = True,
        sticky: float = Protocol.sticky,
        noop_max: int = Protocol.noop_max,
        max_frames: int = Protocol.max_frames,
        render_mode: str | None = None,
    ) -> None:
        self.game, self.protocol = game_id(game), Protocol(sticky, noop_max, max_frames)
        self.ale = emulator(self.game)
        self._switched_on = self.ale.cloneState()
        self._held = self._frames = 0
        super().__init__((*self.ale.getScreenDims(), 3), frame_skip, max_of_two, render_mode)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._held = 0
        if options and "state" in options:
            self.ale.restoreState(options["state"])
            self._frames = 1  # A state holds no picture: one frame draws it.
        else:
            self.ale.restoreState(self._switched_on)
            self.ale.reset_game()
            self._frames = int(self.np_random.integers(self.protocol.noop_max + 1))
        for _ in range(self._frames):
            self.ale.act(0)
        return self._first()

    def get_action_meanings(self) -> list[str]:
        """Gymnasium's and SB3's Atari wrappers ask for this."""
        return list(ACTIONS)

    def _advance(self, action: int) -> tuple[float, bool, bool]:
        if action != self._held and self.np_random.random() >= self.protocol.sticky:
            self._held = action
        reward = self.ale.act(self._held)
        self._frames += 1
        return reward, self.ale.game_over(with_truncation=False), self._frames >= self.protocol.max_frames

    def _screen(self) -> np.ndarray:
        return self.ale.getScreenRGB()

    def _info(self) -> dict[str, Any]:
        return {"lives": self.ale.lives(), "frames": self._frames}
