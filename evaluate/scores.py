"""Scoring a policy, and saying what the score means."""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from agents.play import play
from agents.player import Player, best_bundled
from envs.atari.protocol import FRAMES_PER_SECOND, Protocol
from envs.trials.trial import MOUSE_PROXY
from envs.video.overlay import GAME_ZOOM, overlay
from envs.video.writer import video_writer
from evaluate import intervals, published


def score(
    game: str,
    episodes: int,
    policy: str | Path | None = None,
    *,
    seed: int = 0,
    protocol: Protocol = Protocol(),
    video: Path | None = None,
    device: str = "auto",
    workers: int | None = None,
) -> dict[str, Any]:
    """Play ``episodes`` games and return what ``--json`` prints. ``video`` gets the first game."""
    name = policy or best_bundled(game)
    player = Player.load(name, device, game)
    skip = player.pipeline.frame_skip
    with ExitStack() as stack:
        write = stack.enter_context(video_writer(video, FRAMES_PER_SECOND / skip)) if video else None

        def watch(frame: np.ndarray, mask: np.ndarray) -> None:
            assert write is not None
            write(overlay(frame, mask * player.method.masked, GAME_ZOOM))

        games = play(player, episodes, seed=seed, protocol=protocol, workers=workers, watch=watch if video else None)
    estimate = intervals.mean([games.scores])
    return {
        "game": player.game,
        "policy": str(name),
        "method": player.method_name,
        **asdict(games),
        "mean": estimate.value,
        "interval": [estimate.low, estimate.high] if episodes > 1 else None,
        "sd": float(np.std(games.scores, ddof=1)) if episodes > 1 else None,
        "median": float(np.median(games.scores)),
        "seed": seed,
        **asdict(protocol),
        "frame_skip": skip,
        "protocol": protocol.describe(skip),
        "provenance": player.provenance,
        "published": published.scores(player.game),
    }


def _origin(result: dict[str, Any]) -> list[str]:
    made = result["provenance"]
    lines = []
    if "data" in made:
        names = ", ".join(made["data"][:3]) + (f" and {len(made['data']) - 3} more" if len(made["data"]) > 3 else "")
        proxy = " Its attention is a mouse proxy." if MOUSE_PROXY in made["pointer"] else ""
        lines.append(f"Cloned ({result['method']}) from {names}. Data: {'; '.join(made['licence'])}.{proxy}")
    if made.get("training") == "fine-tuning":
        verb = "Then fine-tuned" if lines else "Trained from scratch"
        lines.append(f"{verb} on the game's reward for {made['rl_steps']:,} steps.")
    if clone := made.get("clone"):
        lines.append(
            f"The clone alone scored {clone['score']:,.0f} over {clone['games']} {clone['on']} games. "
            f"To play it: python -m evaluate --game {result['game']} --policy {clone['name']}"
        )
    return lines


def describe(result: dict[str, Any]) -> str:
    """A result from ``score``, for a person to read."""
    scores, first = result["scores"], result["seed"]
    games = (
        f"{len(scores)} games (seeds {first} to {first + len(scores) - 1})"
        if len(scores) > 1
        else f"1 game (seed {first})"
    )
    lines = [f"{result['policy']} on {result['game']}: mean score {result['mean']:,.1f} over {games}"]
    if result["interval"]:
        low, high = result["interval"]
        lines.append(
            f"95% bootstrap interval {low:,.1f} to {high:,.1f}; standard deviation {result['sd']:,.1f}; "
            f"median {result['median']:,.0f}; range {min(scores):,.0f} to {max(scores):,.0f}"
        )
    lines += [f"Protocol: {result['protocol']}.", *_origin(result)]
    if result["published"]:
        lines.append("Published cloning scores, measured under another protocol (no sticky actions, hours of data):")
    for source, pair in result["published"].items():
        lines.append(f"  {source}: {pair['without_gaze']:,g} without gaze, {pair['with_gaze']:,g} with")
    lines.append(f"Played {result['frames']:,} frames in {result['seconds']:.1f} s.")
    return "\n".join(lines)
