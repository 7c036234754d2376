"""Playing whole games under the scoring protocol, in batches, on all cores."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import loky
import numpy as np
import torch

from agents.player import Player
from envs.atari.protocol import Protocol
from envs.common.cli import progress
from envs.common.processes import one_opencv_thread, process_pool
from envs.errors import check_range
from gaze.devices import keep_freed_memory
from gaze.model import tensors

BATCH = 16
"""Games that one process plays side by side."""
MAX_EPISODES = 1_000_000
Watcher = Callable[[np.ndarray, np.ndarray], None]
"""Takes each colour frame of a game, and its mask."""


@dataclass(frozen=True)
class Games:
    scores: list[float]
    frames: int
    """Emulator frames in all."""
    seconds: float
    """The longest that any of the processes, which run side by side, spent playing."""


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep this process to one core. Networks and frames this small gain nothing from threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with one_opencv_thread():
            yield
    finally:
        torch.set_num_threads(before)


@torch.inference_mode()
def _play_share(
    player: Player,
    seeds: Sequence[int],
    protocol: Protocol,
    watch: Watcher | None = None,
    finished: Callable[[], None] = lambda: None,
) -> tuple[dict[int, tuple[float, int]], float]:
    """Each seed's score and frames, and the seconds taken. ``watch`` sees the first seed's game."""
    keep_freed_memory()
    idle = [player.pipeline.make_env(player.game, protocol) for _ in seeds[:BATCH]]
    waiting, results = list(reversed(seeds)), {}
    envs: dict[int, gym.Env[Any, Any]] = {}
    dice, observations, scores = {}, {}, dict.fromkeys(seeds, 0.0)
    started = time.perf_counter()
    with one_thread():
        while waiting or envs:
            while waiting and idle:
                seed = waiting.pop()
                # A game has its own generator for actions, apart from the one for sticky actions and no-ops.
                envs[seed], dice[seed] = idle.pop(), np.random.default_rng([seed, 1])
                observations[seed] = envs[seed].reset(seed=seed)[0]
            batch = tensors(player.pipeline.batch([observations[seed] for seed in envs]), player.device)
            batch["mask"] = player.mask(batch)
            if watch and seeds[0] in envs:
                watch(observations[seeds[0]]["rgb"], batch["mask"][0, 0].cpu().numpy())
            edges = player(batch).softmax(dim=1).cumsum(dim=1)[:, :-1].cpu().numpy()
            actions = (edges <= np.array([[dice[seed].random()] for seed in envs])).sum(axis=1).tolist()
            for seed, action in zip(list(envs), actions):
                observations[seed], reward, terminated, truncated, info = envs[seed].step(action)
                scores[seed] += float(reward)
                if terminated or truncated:
                    results[seed] = scores[seed], info["frames"]
                    idle.append(envs.pop(seed))
                    del observations[seed], dice[seed]
                    finished()
    return results, time.perf_counter() - started


def play(
    player: Player,
    episodes: int,
    *,
    seed: int = 0,
    protocol: Protocol = Protocol(),
    workers: int | None = None,
    watch: Watcher | None = None,
) -> Games:
    """Play games seeded ``seed``, ``seed + 1`` and so on. ``watch`` sees the first one.

    Which process plays which game is settled beforehand, so the scores depend neither on timing nor on which games
    are short. ``workers`` defaults to the number of threads that PyTorch may use.
    """
    check_range("The number of episodes", episodes, 1, MAX_EPISODES)
    check_range("The seed", seed, 0)
    if workers is None:
        workers = min(torch.get_num_threads(), loky.cpu_count())
        if player.device.type == "cuda":  # Each process holds its own CUDA context.
            workers = min(workers, max(1, torch.cuda.get_device_properties(player.device).total_memory >> 31))
    check_range("The number of workers", workers, 1, 1024)
    workers = min(workers, math.ceil(episodes / 4))
    seeds = range(seed, seed + episodes)
    own, *others = (seeds[index::workers] for index in range(workers))
    player.eval()
    with progress(f"Playing {player.game}", len(own)) as advance, process_pool(len(others)) as pool:
        futures = [pool.submit(_play_share, player, share, protocol) for share in others]
        outcomes = [_play_share(player, own, protocol, watch, lambda: advance(1)), *(f.result() for f in futures)]
    results = {seed: result for share, _ in outcomes for seed, result in share.items()}
    frames = sum(frames for _, frames in results.values())
    return Games([results[seed][0] for seed in seeds], frames, max(seconds for _, seconds in outcomes))
