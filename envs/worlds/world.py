"""One value that describes where play happens."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box

from envs.atari.protocol import Protocol
from envs.common.plugins import load_installed
from envs.errors import UserError
from envs.worlds.env import PixelEnv
from envs.worlds.spaces import Actions, actions_config, is_rgb, plain_actions

_SAME_KEY = {"w": "up", "a": "left", "s": "down", "d": "right"}


def registered(name: str) -> EnvSpec | None:
    """What Gymnasium's registry holds under ``name``. Unlike ``gym.make``, this never imports what a name spells."""
    import ale_py  # noqa: F401  It registers its own ids.

    if name not in gym.registry:
        load_installed()
    return gym.registry.get(name)


def open_env(spec: EnvSpec, keywords: Mapping[str, Any]) -> gym.Env[Any, Any]:
    """The environment as its author wrote it, rendering only if its observations are not RGB already."""
    try:
        env = gym.make(spec, disable_env_checker=True, **keywords)
        if is_rgb(env.observation_space) or "rgb_array" not in env.metadata.get("render_modes", ()):
            return env
        env.close()
        return gym.make(spec, disable_env_checker=True, **{**keywords, "render_mode": "rgb_array"})
    except (gym.error.Error, ImportError, TypeError) as error:
        raise UserError(f"Cannot make {spec.id}: {error}") from error


@dataclass(frozen=True)
class World:
    """A Gymnasium environment with pixels. It holds enough to read trials and run a policy without that environment.

    Get one from ``world_named``, ``world_of`` or ``world_from_config``.
    """

    name: str
    """What ``--game`` calls it."""
    id: str
    keywords: dict[str, Any]
    actions: Actions
    fps: float = field(compare=False)
    keys: dict[str, Any] = field(default_factory=dict, compare=False)
    """The action for each key or chord, such as ``left`` or ``left+space``. The chord ``""`` is no key."""
    mirror: list[int] | None = field(default=None, compare=False)
    """If its rules hold in a left-to-right mirror: what each discrete action becomes, or each number's sign."""
    spec: EnvSpec | None = field(default=None, compare=False, repr=False)
    """Its entry in the registry, kept so that a worker process can make an environment that a script registered."""
    size: tuple[int, ...] | None = field(default=None, compare=False)
    """The rows and columns of its observations, if those are its frames."""

    protocol: ClassVar[Protocol] = Protocol(sticky=0, noop_max=0)
    """The rules that it is scored under, unless others are given."""
    pixel_aspect: ClassVar[int] = 1
    """A pixel's width over its height, as a person should see it."""
    can_restore: ClassVar[bool] = False
    """Whether ``state`` works."""

    def __str__(self) -> str:
        return self.name

    @property
    def continuous(self) -> bool:
        return isinstance(self.actions, Box)

    def config(self) -> dict[str, Any]:
        """JSON for ``world_from_config``."""
        plain = {name: getattr(self, name) for name in ("name", "id", "keywords", "fps", "keys", "mirror")}
        return {
            "kind": "gymnasium",
            **plain,
            "size": self.size and list(self.size),
            "actions": actions_config(self.actions),
        }

    def make(
        self,
        protocol: Protocol | None = None,
        *,
        frame_skip: int = 1,
        max_of_two: bool = False,
        render_mode: str | None = None,
    ) -> gym.Env[np.ndarray, Any]:
        """A live environment with RGB observations and ``self.actions``. ``info["frames"]`` counts its frames."""
        spec = self.spec or registered(self.id)
        if spec is None:
            raise UserError(f"{self.id} is not registered with Gymnasium. Add --import with the file that does that.")
        inner = open_env(spec, self.keywords)
        if (found := plain_actions(inner.action_space, self.id)) != self.actions:
            raise UserError(
                f"{self.id} has the actions {found}, but {self.actions} were recorded. "
                "Register the environment together with the wrappers that it was recorded through."
            )
        options: dict[str, Any] = {"frame_skip": frame_skip, "max_of_two": max_of_two, "render_mode": render_mode}
        return PixelEnv(inner, protocol or self.protocol, self.fps, **options)

    def describe(self, protocol: Protocol | None, frame_skip: int, choice: str | None = None) -> str:
        """The protocol in words, to stand beside a score. ``choice`` is for agents that do not sample a policy."""
        rules = protocol or self.protocol
        keywords = ", ".join(f"{name}={value!r}" for name, value in self.keywords.items())
        return (
            f"whole episodes of {self.id}{f'({keywords})' if keywords else ''}, unclipped return, "
            f"{f'sticky actions {rules.sticky:g}' if rules.sticky else 'no added sticky actions'}, "
            f"{choice or 'actions sampled from the policy'}, frame skip {frame_skip}, "
            f"at most {rules.max_frames:,} frames"
        )

    @property
    def idle(self) -> Any:
        """The action while no key is down."""
        if isinstance(self.actions, Box):
            return np.clip(np.float32(self.keys.get("", 0)), self.actions.low, self.actions.high)
        return self.keys.get("", 0)

    def action_for(self, pressed: Collection[str]) -> Any:
        """What the keys ask for, by pygame's names for them; None if none is one of ours. WASD are arrows too."""
        own = {key for chord in self.keys for key in chord.split("+")}
        down = {key if key in own else _SAME_KEY.get(key) for key in pressed}
        chords = [chord for chord in self.keys if chord and set(chord.split("+")) <= down]
        if not chords:
            return None
        if isinstance(self.actions, Box):
            total = np.sum([self.keys[chord] for chord in chords], axis=0, dtype=np.float32)
            return np.clip(total, self.actions.low, self.actions.high)
        return self.keys[max(chords, key=lambda chord: chord.count("+"))]

    @property
    def key_help(self) -> str:
        return ", ".join(f"{chord} is {action}" for chord, action in self.keys.items() if chord)

    def action_name(self, action: Any) -> str:
        """An action as a caption."""
        return " ".join(f"{value:+.2f}" for value in action) if self.continuous else str(int(action))

    def lost_life(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
        """Whether the step between two ``info`` dictionaries cost a life."""
        return False

    def state(self, env: gym.Env[Any, Any]) -> Any:
        """Where ``env`` is now, if ``can_restore``. ``env.reset(options={"state": state})`` goes back there."""
        raise NotImplementedError(f"{self.name} cannot save its state.")
