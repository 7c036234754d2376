"""``evaluate compare``: trained policies side by side, with a study's statistics."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from agents.player import BUNDLED, Player
from agents.playing.outsiders import RANDOM, load_agent
from envs.common.cli import table
from envs.common.files import check_output, file_digest
from envs.errors import UserError, check_range
from envs.worlds import World
from evaluate import intervals
from evaluate.reporting.curves import curve_figure, read_curves
from evaluate.reporting.plots import grouped_bars
from evaluate.scores import score
from evaluate.study.report import write_page
from evaluate.study.sections import Section, span
from gaze.storage import checkpoint

_WORDS = {intervals.HELPS: "better", intervals.HURTS: "worse", intervals.UNCLEAR: "no clear difference"}


def _identity(policy: str) -> str:
    files = (path for path in (Path(policy) / checkpoint.WEIGHTS, Path(policy)) if path.is_file())
    return next(map(file_digest, files), policy)


def _members(name: str) -> list[str]:
    """The policies that one argument stands for: several joined by commas, those in a folder, or itself."""
    path = Path(name)
    if not path.exists():
        members = list(filter(None, name.split(",")))
    elif name in checkpoint.bundled_names(BUNDLED) or (path / checkpoint.CONFIG).exists():
        members = [name]
    else:
        folders = (config.parent for config in sorted(path.glob(f"*/{checkpoint.CONFIG}")))
        members = [str(folder) for folder in folders if folder.name != checkpoint.UNFINISHED]
    if len(set(map(_identity, members))) < len(members):
        raise UserError(f"{name} has one policy twice, which would pass for two training seeds. Give each once.")
    return members or [name]


def common_world(policies: Sequence[str | Path], game: str | None) -> World:
    """The world that all of them play, proved before any does. Only our own checkpoints say which that is."""
    ours = (name for name in policies if name != RANDOM and not str(name).lower().endswith(".zip"))
    if (asked := game or next((Player.load(name).world for name in ours), None)) is None:
        raise UserError(f"{policies[0]} does not say which game it plays. Add --game.")
    worlds = [load_agent(name, asked).world for name in policies]
    return worlds[0]


def _against(runs: intervals.Runs, first: intervals.Runs) -> dict[str, Any]:
    """Two single policies are compared over their games. That says which of them is better, not which method."""
    alone = len(runs) == len(first) == 1
    ours, theirs = (np.transpose(each).tolist() if alone else each for each in (runs, first))
    word = intervals.verdict(ours, theirs)
    return {
        "difference": intervals.difference(ours, theirs),
        "probability_of_improvement": intervals.probability_of_improvement(runs, first),
        "verdict": _WORDS.get(word, "too few games to tell" if alone else word),
        "over": "games" if alone else "training seeds",
    }


def _row(name: str, played: Sequence[dict[str, Any]]) -> dict[str, Any]:
    runs, made = [each["scores"] for each in played], [each["provenance"] for each in played]
    return {
        "name": name,
        "scores": runs,
        "mean": intervals.mean(runs),
        "interquartile_mean": intervals.interquartile_mean(runs),
        "train_frames": [each["frames"]["trained"] for each in made if "frames" in each],
        "rl_steps": [each["rl_steps"] for each in made if "rl_steps" in each],
        "protocol": "; or ".join(dict.fromkeys(each["protocol"] for each in played)),
    }


def compare(
    names: Sequence[str],
    game: str | None = None,
    episodes: int = 30,
    *,
    confounders: Sequence[str] | None = None,
    out: Path | None = None,
    device: str = "auto",
    workers: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """What ``evaluate compare --json`` prints. Each estimate is its value and the ends of its 95% interval."""
    if len(set(names)) < 2:
        raise UserError("Give at least two different policies to compare.")
    check_range("--episodes", episodes, 1)
    if out:
        check_output(out)
    members = {name: _members(name) for name in names}
    everyone = list(dict.fromkeys(member for each in members.values() for member in each))
    world = common_world(everyone, game)
    options: dict[str, Any] = {"seed": seed, "confounders": confounders, "device": device, "workers": workers}
    played = {member: score(world, episodes, member, **options) for member in everyone}
    rows = [_row(name, [played[member] for member in each]) for name, each in members.items()]
    for row in rows[1:]:
        row |= _against(row["scores"], rows[0]["scores"])
    result = {"game": world.name, "episodes": episodes, "seed": seed, "policies": rows}
    if out:
        _write(out, result, {name: [read_curves(Path(member)) for member in each] for name, each in members.items()})
    return result


def _section(result: dict[str, Any]) -> Section:
    rows, lines = result["policies"], []
    for row in rows:
        counts = span(row["train_frames"]), span(row["rl_steps"])
        line = [row["name"], str(len(row["scores"])), *counts, row["mean"].text(), row["interquartile_mean"].text()]
        if "verdict" in row:
            line += [row["difference"].text("+"), row["probability_of_improvement"].text(decimals=2)]
        lines.append([*line, f"{row['verdict']}, over {row['over']}"] if "verdict" in row else [*line, "", "", ""])
    header = ["policy", "seeds", "frames trained on", "steps of play", "mean score", "interquartile mean"]
    header += ["minus the first", "chance of beating it in a game", "verdict"]
    protocols: dict[str, list[str]] = {}
    for row in rows:
        protocols.setdefault(row["protocol"], []).append(row["name"])
    text = (
        f"Each policy played {result['episodes']} games of {result['game']} from seed {result['seed']}. Brackets are "
        "95% intervals over training seeds, or over games where there is one seed. A verdict over games is about "
        "those two policies, not about the methods that made them."
        + "".join(f"\n{', '.join(names)}: {protocol}." for protocol, names in protocols.items())
    )
    return Section("Scores", text, header, lines).without_empty_columns()


def _write(out: Path, result: dict[str, Any], curves: dict[str, Any]) -> None:
    bars = {row["name"]: row["mean"] for row in result["policies"]}
    figures = {"Mean scores with 95% intervals": grouped_bars(list(bars), {"": list(bars.values())}, "score")}
    if learning := curve_figure(curves):
        figures["Learning curves, of the runs that have their logs"] = learning
    section = replace(_section(result), figures=dict(figures))
    write_page(out, "gazegym comparison", "Each policy is compared with the first.", {result["game"]: [section]})


def describe(result: dict[str, Any]) -> str:
    section = _section(result)
    return f"{table(section.header, section.rows)}\n{section.text}"
