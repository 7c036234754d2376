"""The README of a checkpoint, in the form that the Hugging Face Hub shows."""

import json
import re
from collections.abc import Mapping
from typing import Any

_MOST_NAMES = 20


def _code(text: object) -> str:
    """Someone's own words, kept from being read as Markdown or HTML."""
    return "`" + re.sub(r"[`\s]+", " ", str(text)).strip() + "`"


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(map(_code, names[:_MOST_NAMES])) + more


def model_card(config: Mapping[str, Any]) -> str:
    made, game, is_policy = config["provenance"], config["game"], config["kind"] == "policy"
    tags = ["gaze", *(["imitation-learning", "reinforcement-learning"] if is_policy else ["saliency"])]
    about = f"{'A policy' if is_policy else 'A gaze model'} for {_code(game) if game else 'video'}"
    use = "gaze predict INPUT --model hf://USER/NAME --video out.mp4"
    if is_policy:
        use = "evaluate --game GAME --policy hf://USER/NAME".replace("GAME", re.sub(r"[^\w./-]", "", game))
    names = config["architecture"]["name"], config.get("method", ""), *config["pipeline"].get("confounders", ())
    validation = ", ".join(f"{name} {value:.4g}" for name, value in made.get("validation", {}).items())
    facts = {
        "Network": _code(names[0]),
        "Use of gaze": names[1] and _code(names[1]),
        "Code to pass to `--import`": _listed([name.partition(":")[0] for name in names if ":" in name]),
        "Trained on": _listed(made.get("data", [])),
        "Weights chosen on": _listed(made.get("validated_on", [])),
        "Source and licence of the data": _listed(made.get("licence", [])),
        "Attention recorded with": _listed(made.get("pointer", [])),
        "Validation, before any fine-tuning (it chose the weights, so it is no test)": validation,
        "Steps of fine-tuning": made.get("rl_steps") and f"{made['rl_steps']:,}",
        "Made by": made.get("command") and _code(made["command"]),
    }
    lines = [
        *("---", "library_name: gazegym", f"tags: {json.dumps(tags)}", "---", ""),
        *(f"# {about}", "", "With gazegym installed:", "", "```sh", f"gazegym {use}", "```", ""),
        *(f"- {name}: {value}" for name, value in facts.items() if value),
        *("", "It is a research model. `config.json` has every setting."),
    ]
    return "\n".join(lines) + "\n"
