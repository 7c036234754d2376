"""Giving a clone more to see, without changing what it does."""

from collections.abc import Sequence

import numpy as np
import torch

from agents.finetuning.progress import Gauge
from agents.player import Player

_STEM = "policy.trunk.stem.weight"


def grown(player: Player, frames: int, gauges: Sequence[Gauge]) -> Player:
    """A copy that also reads ``gauges`` and, if its network is the default one, at least ``frames`` frames."""
    weights, config = player.state_dict(), player.config()
    if player.architecture["name"] == "equivariant" and player.frames < min(frames, player.pipeline.stack):
        config["frames"] = min(frames, player.pipeline.stack)
        views = weights[_STEM].unflatten(1, (-1, player.depth))
        older = (config["frames"] - player.frames) * player.pipeline.frame_depth
        weights[_STEM] = torch.nn.functional.pad(views, (0, 0, 0, 0, older, 0)).flatten(1, 2)
    if gauges and player.gauges is None:
        config["gauges"] = len(gauges)
        weights["gauges.pixels"] = torch.tensor(np.stack([gauge.pixels for gauge in gauges]))
        weights["gauges.zero"] = torch.tensor([gauge.zero for gauge in gauges])
        weights["gauges.paid"] = torch.tensor([gauge.counter for gauge in gauges])
    larger = Player.from_config(config)
    larger.load_state_dict({**larger.state_dict(), **weights})
    return larger.to(player.device)


def untrained(player: Player) -> Player:
    """The same network with random weights, behind the same gaze network or fixed masks."""
    fresh = Player.from_config({**player.config(), "provenance": {}, "gauges": 0})
    kept = {name: value for name, value in player.state_dict().items() if name.startswith(("gaze.", "method."))}
    fresh.load_state_dict({**fresh.state_dict(), **kept})
    return fresh.to(player.device)
