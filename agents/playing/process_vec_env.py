"""An SB3 vector environment with several games to a process."""

from collections.abc import Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from envs.common.vector import Games, Maker


def _call(name: str, arguments: Any, keywords: Any, env: gym.Env[Any, Any]) -> Any:
    return env.get_wrapper_attr(name)(*arguments, **keywords)


class ProcessVecEnv(VecEnv):
    """``len(makers)`` copies of the first environment, over ``processes`` others, or in this process with 0.

    Unlike ``SubprocVecEnv``, it shares memory, suits more games than cores, and needs no ``__main__`` guard.
    """

    def __init__(self, makers: Sequence[Maker], processes: int) -> None:
        self._games = Games(makers[0], len(makers), processes)
        super().__init__(len(makers), self._games.single_observation_space, self._games.single_action_space)

    def reset(self) -> Any:
        batch, info = self._games.reset(seed=self._seeds)
        self.reset_infos = list(info["each"])
        self._reset_seeds()
        return batch

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        batch, rewards, terminated, truncated, info = self._games.step(self._actions)
        infos, dones = list(info["each"]), terminated | truncated
        for row in dones.nonzero()[0]:
            infos[row]["terminal_observation"] = {name: planes[row].copy() for name, planes in batch.items()}
            infos[row]["TimeLimit.truncated"] = not terminated[row]
        if dones.any():
            batch = self._games.reset(options={"reset_mask": dones})[0]
        return batch, rewards, dones, infos

    def close(self) -> None:
        self._games.close()

    def _apply(self, function: Any, indices: VecEnvIndices) -> list[Any]:
        return self._games.apply(function, list(self._get_indices(indices)))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._apply(methodcaller("get_wrapper_attr", attr_name), indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._apply(methodcaller("set_wrapper_attr", attr_name, value), indices)

    def env_method(
        self, method_name: str, *arguments: Any, indices: VecEnvIndices = None, **keywords: Any
    ) -> list[Any]:
        return self._apply(partial(_call, method_name, arguments, keywords), indices)

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> Any:
        # By name, since sending SB3's own class would make every process import PyTorch.
        return [f"<{wrapper_class.__name__}<" in layers for layers in self._apply(str, indices)]
