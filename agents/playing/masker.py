"""A policy's masks for a batch of live games. Play and SB3 both get theirs here."""

from collections.abc import Mapping

import numpy as np
import torch

from agents.player import Player
from gaze.hardware.devices import autocast, fast_dtype
from gaze.hardware.graphs import Batch, Graphed


class Masker:
    """Turns the channels of up to ``rows`` games into their masks. ``fast`` allows bfloat16."""

    def __init__(self, player: Player, rows: int, *, fast: bool = False) -> None:
        self._player, self._dtype = player, fast_dtype(player.device) if fast else torch.float32
        self._run = Graphed(self._mask, player.device, rows=rows)

    def _mask(self, batch: Batch) -> Batch:
        with autocast(self._player.device, self._dtype):
            return {"mask": self._player.mask(batch)}

    def __call__(self, batch: Mapping[str, np.ndarray]) -> np.ndarray:
        return self._run({name: batch[name] for name in self._player.pipeline.channels})["mask"].cpu().numpy()
