"""Scoring a policy, and saying what the score means."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from agents.play import play
from agents.player import best_bundled
from agents.playing.compiled import compiled
from agents.playing.outsiders import Outsider, load_agent
from envs.atari.protocol import Protocol
from envs.trials.trial import MOUSE_PROXY
from envs.video.window import live_window
from envs.worlds import AtariWorld, World
from evaluate import intervals, published
from wrappers.confounders import confounder_names
from wrappers.display import annotated


def score(
    game: str | World,
    episodes: int,
    policy: str | Path | None = None,
    *,
    seed: int = 0,
    protocol: Protocol | None = None,
    sticky: float | None = None,
    confounders: Sequence[str] | None = None,
    video: str | Path | None = None,
    watch: bool = False,
    exact: bool = False,
    device: str = "auto",
    workers: int | None = None,
) -> dict[str, Any]:
    """Play ``episodes`` games and return what ``--json`` prints. ``video`` and ``watch`` show the first game.

    ``protocol`` defaults to the world's own, and ``confounders`` to those that the policy was trained with.
    Unless ``exact``, a policy is compiled first, where that is faster.
    """
    agent = load_agent(policy or best_bundled(game), game, device)
    name = policy or best_bundled(game).name
    if confounders is not None:
        agent.pipeline = replace(agent.pipeline, confounders=confounder_names(confounders))
    world, skip, protocol = agent.world, agent.pipeline.frame_skip, protocol or agent.world.protocol
    protocol = protocol if sticky is None else replace(protocol, sticky=sticky)
    with ExitStack() as stack:
        screens = [stack.enter_context(live_window(f"{name} on {world}", world.fps / skip))] if watch else []
        if video:
            from envs.video.writer import video_writer

            screens.append(stack.enter_context(video_writer(Path(video), world.fps / skip)))  # type: ignore[arg-type]

        def show(frame: np.ndarray, mask: np.ndarray, action: Any, total: float) -> None:
            picture = annotated(frame, mask, action, total, world)
            for screen in screens:
                screen(picture)

        playing = agent if exact else compiled(agent)
        games = play(playing, episodes, seed=seed, protocol=protocol, workers=workers, watch=show if screens else None)
    estimate = intervals.mean([games.scores])
    rules = world.describe(protocol, skip, agent.choice if isinstance(agent, Outsider) else None)
    if drawn := agent.pipeline.confounders:
        rules += f", with {' and '.join(drawn)} drawn on the frames"
    return {
        "game": world.name,
        "policy": str(name),
        "method": None if isinstance(agent, Outsider) else agent.method_name,
        "scores": games.scores,
        "frames": games.frames,
        "seconds": games.seconds,
        "mean": estimate.value,
        "interval": [estimate.low, estimate.high] if episodes > 1 else None,
        "sd": float(np.std(games.scores, ddof=1)) if episodes > 1 else None,
        "median": float(np.median(games.scores)),
        "seed": seed,
        "exact": playing is agent,
        **asdict(protocol),
        "frame_skip": skip,
        "confounders": list(drawn),
        "protocol": rules,
        "provenance": agent.provenance,
        "published": published.scores(world.name) if isinstance(world, AtariWorld) else {},
        "published_rl": published.reinforcement(world.name) if isinstance(world, AtariWorld) else {},
    }


def _number(value: float) -> str:
    """Scores of any scale: a game's thousands, or a robot's hundredths."""
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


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
            f"The clone alone scored {_number(clone['score'])} over {clone['games']} {clone['on']} games. "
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
    lines = [f"{result['policy']} on {result['game']}: mean score {_number(result['mean'])} over {games}"]
    if result["interval"]:
        low, high, sd, median = map(_number, (*result["interval"], result["sd"], result["median"]))
        lines.append(
            f"95% bootstrap interval {low} to {high}; standard deviation {sd}; "
            f"median {median}; range {_number(min(scores))} to {_number(max(scores))}"
        )
    lines += [f"Protocol: {result['protocol']}.", *_origin(result)]
    if result["published"]:
        lines.append("Published cloning scores, measured under another protocol (no sticky actions, hours of data):")
    for source, pair in result["published"].items():
        lines.append(f"  {source}: {pair['without_gaze']:,g} without gaze, {pair['with_gaze']:,g} with")
    if result["published_rl"] and result["provenance"].get("rl_steps"):
        listed = "; ".join(f"{method} {value:,}" for method, value in result["published_rl"].items())
        lines.append(f"Published reinforcement learning, with sticky actions and no demonstrations: {listed}.")
    lines.append(f"Played {result['frames']:,} frames in {result['seconds']:.1f} s.")
    return "\n".join(lines)
