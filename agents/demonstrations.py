"""A person's play as batches for a policy: image, mask and target actions."""

import tempfile

import numpy as np
import torch

from agents.player import Player
from envs.common.cli import progress
from envs.common.files import cache_folder
from gaze.hardware.devices import autocast, fast_dtype
from gaze.recipes import Augmentation
from gaze.training.augment import augment
from gaze.training.core.sampling import Sampler
from gaze.training.core.step import Batch
from gaze.training.frames import FrameSet, Rows


def _masks(player: Player, frames: FrameSet) -> np.ndarray:
    """Every frame's mask, computed once and kept in a mapped file that vanishes with the process."""
    shape, device = (len(frames), 1, *player.pipeline.size), player.device
    if not player.method.masked:
        return np.broadcast_to(np.uint8(255), shape)
    with (
        tempfile.TemporaryFile(dir=cache_folder("trials")) as file,
        progress("Predicting masks", len(frames)) as advance,
        autocast(device, fast_dtype(device)),
    ):
        for batch in frames.batches(np.arange(len(frames)), player.pipeline.channels, device):
            file.write(player.mask(batch).cpu().contiguous().numpy().data)
            advance(len(batch["image"]))
        file.flush()
        return np.asarray(np.memmap(file, np.uint8, "r", shape=shape))


class Demonstrations:
    def __init__(
        self, player: Player, frames: FrameSet, rows: np.ndarray, augmentation: Augmentation, human_masks: float
    ) -> None:
        self.player, self.frames, self.rows = player, frames, rows
        self._augmentation, self._human_masks = augmentation, human_masks * player.method.needs_gaze_network
        self.targets = player.action_head.targets(frames.actions, frames.episode_start, player.pipeline.frame_skip)
        frames.planes.update(mask=Rows([_masks(player, frames)]), actions=Rows([self.targets]))
        frames.settle(player.device)
        self._sampler = Sampler(rows)

    def draw(self, size: int) -> Batch:
        human = ["target"] if self._human_masks or self.player.method.needs_human_gaze else []
        batch = self.frames.gather(self._sampler(size), ["image", "mask", "actions", *human])
        return {**batch, "image": batch["image"][:, -self.player.depth :]}

    def vary(self, batch: Batch) -> Batch:
        """Augment a batch, on its device."""
        batch = dict(batch)
        if self._human_masks:
            human = batch["target"] if self.player.method.needs_human_gaze else batch.pop("target")
            chance = torch.rand(len(human), 1, 1, 1, device=human.device)
            swap = (chance < self._human_masks) & (human.amax(dim=(1, 2, 3), keepdim=True) > 0)
            batch["mask"] = human * swap + batch["mask"] * ~swap
        batch, flips = augment(batch, self._augmentation, self.player.world, self.player.pipeline.colour)
        targets = batch["actions"]
        return {**batch, "actions": torch.where(flips[:, None], self.player.action_head.mirrored(targets), targets)}
