"""Fine-tuning a cloned policy with PPO. Names are imported on first use, so that ``--help`` stays quick."""

import importlib
from typing import Any

_HOMES = {
    "finetune": "job",
    "make_finetuner": "setup",
    "FinetunePPO": "ppo",
    "FinetuneRecipe": "recipe",
    "Practice": "practice",
    "Validation": "callbacks",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
