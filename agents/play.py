"""Playing whole games under the scoring protocol, in batches, on all cores."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import torch

from agents.player import Player
from agents.playing.masker import Masker
from agents.playing.playground import open_game
from envs.atari.protocol import Protocol
from envs.common import vector
from envs.common.cli import progress
from envs.common.processes import process_pool
from envs.errors import UserError, check_range
from envs.worlds import AtariWorld, World, game_name, world_named
from gaze.hardware.devices import keep_freed_memory, one_thread, usable_cores
from gaze.hardware.graphs import Graphed
from wrappers.vector_mask import VectorGazeMask

BATCH = {"cpu": 16, "cuda": 64}
"""Games that one network plays side by side."""
MAX_EPISODES = 1_000_000
Watcher = Callable[[np.ndarray, np.ndarray, Any, float], None]
"""Takes each colour frame of a game, its mask, the action that answers it, and the score so far."""


@dataclass(frozen=True)
class Games:
    scores: list[float]
    frames: int
    """Emulator frames in all."""
    seconds: float
    """The longest that any of the processes, which run side by side, spent playing."""
    infos: list[dict[str, Any]]
    """Each game's last ``info``."""


@torch.no_grad()
def _play_share(
    player: Player,
    seeds: Sequence[int],
    make: vector.Maker,
    processes: int = 0,
    watch: Watcher | None = None,
    finished: Callable[[float], None] = lambda _: None,
) -> tuple[dict[int, tuple[float, dict[str, Any]]], float]:
    """Each seed's score and last info, and the seconds taken. ``watch`` sees the first seed's game."""
    keep_freed_memory()
    pipeline, rows = player.pipeline, BATCH.get(player.device.type, 16)
    count = min(rows, len(seeds))
    games = vector.Games(make, count, processes)
    env = VectorGazeMask(games, masker=Masker(player, rows), channels=pipeline.channels, size=pipeline.size)
    decide = Graphed(lambda batch: {"outputs": player(batch)}, player.device, rows=rows)
    waiting, results = list(reversed(seeds)), {}
    seated, dice, scores = [0] * count, np.full(count, None), np.zeros(count)
    actions, started = np.zeros_like(env.action_space.sample()), None
    with closing(env), one_thread():
        while waiting or games.playing.any():
            if vacant := np.flatnonzero(~games.playing)[: len(waiting)].tolist():
                for row in vacant:
                    seated[row], scores[row] = waiting.pop(), 0
                    # A game has its own generator for actions, apart from the one for sticky actions and no-ops.
                    dice[row] = np.random.default_rng([seated[row], 1])
                batch = env.reset(seed=seated, options={"reset_mask": np.isin(range(count), vacant)})[0]
                started = started or time.perf_counter()
            live = np.flatnonzero(games.playing)
            outputs = decide({name: batch[name][live] for name in ("image", "mask")})["outputs"]
            actions[live] = player.action_head.sample(outputs, list(dice[live]))
            if watch and seated[0] == seeds[0] and games.playing[0]:
                watch(batch["rgb"][0].copy(), batch["mask"][0, 0], actions[0].copy(), float(scores[0]))
            batch, rewards, terminated, truncated, info = env.step(actions)
            scores += rewards
            for row in np.flatnonzero(terminated | truncated).tolist():
                results[seated[row]] = float(scores[row]), info["each"][row]
                finished(1)
    return results, time.perf_counter() - (started or 0)


def _play_function(act: Callable[[Any], Any], env: Any, seeds: Sequence[int]) -> Games:
    """One game after another, since the function may remember what it has seen."""
    scores, infos, started = [], [], time.perf_counter()
    with closing(env):
        for seed in seeds:
            (observation, info), score, over = env.reset(seed=seed), 0.0, False
            while not over:
                observation, reward, terminated, truncated, info = env.step(act(observation))
                score, over = score + float(reward), terminated or truncated
            scores.append(score)
            infos.append(info)
    return Games(scores, sum(info["frames"] for info in infos), time.perf_counter() - started, infos)


def play(
    player: Player | Callable[[Any], Any],
    episodes: int,
    *,
    game: str | World | None = None,
    frame_skip: int | None = None,
    seed: int = 0,
    protocol: Protocol | None = None,
    workers: int | None = None,
    watch: Watcher | None = None,
    wrapper: Callable[..., Any] | None = None,
) -> Games:
    """Play games seeded ``seed``, ``seed + 1`` and so on. ``watch`` sees the first, and ``wrapper`` goes round each.

    Which process plays which game is settled beforehand, so the scores depend neither on timing nor on which games
    are short. ``workers`` defaults to one for each core. On a GPU they only run the games,
    and this process runs the networks for all.

    ``player`` may be any function from an RGB frame to an action. It needs ``game``, and acts at ``frame_skip``
    (default: 4 in an ALE game, else 1).
    """
    check_range("The number of episodes", episodes, 1, MAX_EPISODES)
    check_range("The seed", seed, 0)
    workers = usable_cores() if workers is None else workers
    check_range("The number of workers", workers, 1, 1024)
    seeds = range(seed, seed + episodes)
    owner = getattr(player, "__self__", player)  # A player's own ``act`` plays as the player does.
    if hasattr(owner, "action_head"):
        player = cast(Player, owner)
    elif game is None:
        raise UserError('A function does not say what it plays. Add game="seaquest", or any Gymnasium id.')
    else:
        world = world_named(game)
        skip = frame_skip or (4 if isinstance(world, AtariWorld) else 1)
        env = world.make(protocol, frame_skip=skip, max_of_two=isinstance(world, AtariWorld))
        return _play_function(player, wrapper(env) if wrapper else env, seeds)
    if (game and game_name(game) != player.game) or frame_skip not in (None, player.pipeline.frame_skip):
        raise UserError(f"This policy plays {player.game} at its own frame skip. Leave game and frame_skip out.")
    if player.device.type == "cpu":
        shares, processes = min(workers, math.ceil(episodes / 4)), 0
    else:
        shares, processes = 1, workers if min(workers, episodes) > 1 else 0
    own, *others = (seeds[index::shares] for index in range(shares))
    make = partial(open_game, player.eval().pipeline, player.world, protocol, wrapper, rgb=watch is not None)
    with progress(f"Playing {player.game}", len(own)) as advance, process_pool(len(others)) as pool:
        futures = [pool.submit(_play_share, player, share, make) for share in others]
        outcomes = [_play_share(player, own, make, processes, watch, advance), *(f.result() for f in futures)]
    results = {seed: result for share, _ in outcomes for seed, result in share.items()}
    scores, infos = map(list, zip(*(results[seed] for seed in seeds)))
    return Games(scores, sum(info["frames"] for info in infos), max(seconds for _, seconds in outcomes), infos)
