"""Many environments stepped side by side, several to a process."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space
from loky.backend import get_context

from envs.common.processes import one_opencv_thread, worker_options
from envs.errors import UserError

Maker = Callable[[], gym.Env[Any, Any]]


def _mapped(files: Mapping[str, Path]) -> dict[str, np.ndarray]:
    return {name: np.asarray(np.load(path, mmap_mode="r+")) for name, path in files.items()}


class _Share:
    """The environments of one process, by their row. They write their observations straight into the batch."""

    def __init__(self, make: Maker, rows: range, batch: Mapping[str, np.ndarray]) -> None:
        self._envs, self._batch = {row: make() for row in rows}, batch

    def run(self, job: str, orders: Mapping[int, Any]) -> dict[int, Any]:
        with one_opencv_thread():
            return {row: getattr(self, job)(row, order) for row, order in orders.items()}

    def _show(self, row: int, observation: Mapping[str, np.ndarray]) -> None:
        for name, planes in self._batch.items():
            planes[row] = observation[name]

    def reset(self, row: int, seed: int | None) -> dict[str, Any]:
        observation, info = self._envs[row].reset(seed=seed)
        self._show(row, observation)
        return info

    def step(self, row: int, action: Any) -> list[Any]:
        observation, *outcome = self._envs[row].step(action)
        self._show(row, observation)
        return outcome

    def apply(self, row: int, function: Callable[[gym.Env[Any, Any]], Any]) -> Any:
        return function(self._envs[row])


def _serve(pipe: Any, make: bytes, rows: range, files: Mapping[str, Path], options: dict[str, Any]) -> None:
    options["initializer"](*options["initargs"])
    share = None
    with suppress(EOFError, ConnectionError):
        while True:
            request = pipe.recv()
            try:
                share = share or _Share(cloudpickle.loads(make), rows, _mapped(files))
                pipe.send(share.run(*request))
            except Exception as error:
                pipe.send(error)


class Games(gym.vector.VectorEnv[Any, Any, Any]):
    """``count`` environments with dictionaries for observations, here or spread over ``processes`` others.

    Unlike in Gymnasium's own, a finished game stands still until ``options={"reset_mask": ...}`` resets it, and costs
    nothing meanwhile. ``info["shown"]`` marks the rows that changed, and ``info["each"]`` holds their own infos.
    The next call overwrites the observations. A script needs no ``__main__`` guard for the processes.
    """

    def __init__(self, make: Maker, count: int, processes: int = 0) -> None:
        probe = make()
        spaces: Any = probe.observation_space
        self.single_observation_space = spaces
        self.single_action_space, self.num_envs, self.render_mode = probe.action_space, count, probe.render_mode
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(self.single_action_space, count)
        self.metadata = {**probe.metadata, "autoreset_mode": gym.vector.AutoresetMode.DISABLED}
        probe.close()
        self.playing = np.zeros(count, bool)
        self._pipes: list[Any] = []
        self._own: _Share | None = None
        if processes:
            self._start(make, min(processes, count))
        else:
            self._batch = {name: np.zeros((count, *each.shape), each.dtype) for name, each in spaces.items()}
            self._own = _Share(make, range(count), self._batch)

    def _start(self, make: Maker, processes: int) -> None:
        """The batch lies in mapped files, which are deleted once every process has opened them."""
        context, options = get_context("loky"), worker_options(1)
        spaces: Any = self.observation_space
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            files = {name: Path(folder, f"{index}.npy") for index, name in enumerate(spaces)}
            for name, path in files.items():
                np.save(path, np.zeros(spaces[name].shape, spaces[name].dtype))
            self._batch = _mapped(files)
            for index in range(processes):
                ours, theirs = context.Pipe()
                arguments = theirs, cloudpickle.dumps(make), range(index, self.num_envs, processes), files, options
                context.Process(target=_serve, args=arguments, daemon=True, env=options["env"]).start()
                theirs.close()
                self._pipes.append(ours)
            self.apply(bool, range(processes))

    def _run(self, job: str, orders: Mapping[int, Any]) -> dict[int, Any]:
        if self._own:
            return self._own.run(job, orders)
        shares: dict[Any, dict[int, Any]] = {}
        for row, order in orders.items():
            shares.setdefault(self._pipes[row % len(self._pipes)], {})[row] = order
        try:
            for pipe, share in shares.items():
                pipe.send((job, share))
            answers = [pipe.recv() for pipe in shares]
        except (EOFError, ConnectionError) as error:
            raise UserError("A process that plays games has died. Check the memory, or use fewer games.") from error
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return {row: result for answer in answers for row, result in answer.items()}

    def _info(self, infos: Mapping[int, dict[str, Any]]) -> dict[str, Any]:
        each, shown = np.full(self.num_envs, None), np.zeros(self.num_envs, bool)
        for row, info in infos.items():
            each[row], shown[row] = info, True
        return {"each": each, "shown": shown}

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        seeds = range(seed, seed + self.num_envs) if isinstance(seed, int) else seed or [None] * self.num_envs
        rows = np.flatnonzero((options or {}).get("reset_mask", [True] * self.num_envs)).tolist()
        self.playing[rows] = True
        return dict(self._batch), self._info(self._run("reset", {row: seeds[row] for row in rows}))

    def step(self, actions: Any) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        actions = np.asarray(actions)
        orders = actions.tolist() if actions.ndim == 1 else actions  # Plain numbers are far quicker to send.
        outcomes = self._run("step", {row: orders[row] for row in np.flatnonzero(self.playing).tolist()})
        rewards, (terminated, truncated) = np.zeros(self.num_envs), np.zeros((2, self.num_envs), bool)
        for row, outcome in outcomes.items():
            rewards[row], terminated[row], truncated[row] = outcome[:3]
        self.playing &= ~(terminated | truncated)
        infos = {row: outcome[3] for row, outcome in outcomes.items()}
        return dict(self._batch), rewards, terminated, truncated, self._info(infos)

    def apply(self, function: Callable[[gym.Env[Any, Any]], Any], rows: Sequence[int]) -> list[Any]:
        """What ``function`` gives for each of the environments ``rows``. For other processes, both are pickled."""
        results = self._run("apply", dict.fromkeys(rows, function))
        return [results[row] for row in rows]

    def close_extras(self, **keywords: Any) -> None:
        if self._own:
            self.apply(lambda env: env.close(), range(self.num_envs))
        for pipe in self._pipes:
            pipe.close()
