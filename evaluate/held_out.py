"""Choosing the trials that can test a model: those that neither trained it nor chose its weights."""

from collections.abc import Mapping, Sequence
from typing import Any

from envs.trials.splits import for_scoring
from envs.trials.trial import Trial
from gaze.storage.provenance import TRAINED, VALIDATED, seen_as


def _names(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def held_out(trials: Sequence[Trial], *provenances: Mapping[str, Any]) -> tuple[list[Trial], dict[str, Any]]:
    """The trials to score, and what a result must say of them. Seen ones are scored only if there are no others."""
    given = for_scoring(trials)
    roles = [{seen_as(made, trial) for made in provenances} for trial in given]
    ranks = [2 if TRAINED in role else 1 if VALIDATED in role else 0 for role in roles]
    chosen = [trial for trial, rank in zip(given, ranks) if rank == min(ranks)]
    names = [trial.name for trial in chosen]
    return chosen, {
        "trials": names,
        "held_out": min(ranks) == 0,
        "trained_on": names if min(ranks) == 2 else [],
        "validated_on": names if min(ranks) == 1 else [],
        "left_out": [trial.name for trial, rank in zip(given, ranks) if rank > min(ranks)],
        "folder": chosen[0].part if len(given) < len(trials) else None,
        "known_by_name": any("data" in made and "seen" not in made for made in provenances),
    }


def remarks(result: Mapping[str, Any]) -> list[str]:
    """What ``held_out`` found, for a person to read."""
    lines = [f"Only the {result['folder']} folder is scored."] if result["folder"] else []
    if result["left_out"]:
        lines.append(f"Left out, since the model has seen them: {_names(result['left_out'])}.")
    if result["trained_on"]:
        lines.append(f"Not held out: the model was trained on {_names(result['trained_on'])}. This is no test.")
    if result["validated_on"]:
        lines.append(f"Not held out: {_names(result['validated_on'])} chose the model's weights. This is no test.")
    if result["known_by_name"] and result["held_out"]:
        lines.append("This older checkpoint knows its trials by name alone, and would not notice a renamed one.")
    return lines
