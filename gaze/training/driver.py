"""Training the driver model on cached features."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from envs.common.cli import note, progress
from envs.common.files import digest
from envs.driving.dataset import BDDA_CREDIT, WatchedClip, each_usable, find_clips, split_folders
from envs.errors import UserError, check_range
from envs.trials.trial import UNSTATED
from gaze.devices import pick_device
from gaze.driver_recipes import DriverRecipe
from gaze.model import GazeModel
from gaze.networks.backbones import Backbone
from gaze.training.core.loop import fit
from gaze.training.core.losses import kl_loss
from gaze.training.core.run_folder import claim, command_line
from gaze.training.core.sampling import Sampler, human_weights, surprise
from gaze.training.core.step import Batch
from gaze.training.features import ClipFeatures, clip_features
from gaze.training.frames import Rows, settle
from wrappers import Pipeline

STILL_SMOOTHING = 1.0


class DriverTask:
    """Draws runs of consecutive frames, each within one clip, in proportion to the sum of their frames' weights."""

    def __init__(
        self,
        model: GazeModel,
        train: list[ClipFeatures],
        held_out: list[ClipFeatures],
        length: int,
        weights: np.ndarray,
    ) -> None:
        self.model, self.held_out = model, held_out
        self._features, self._maps = Rows([clip.features for clip in train]), Rows([clip.maps for clip in train])
        device = settle([self._features, self._maps], model.device)
        sizes = np.array([len(clip.maps) for clip in train])
        ends, frames = np.repeat(np.cumsum(sizes), sizes), np.arange(sizes.sum())
        length = min(length, sizes.max())
        starts = frames[(frames + length <= ends) | np.isin(frames, np.cumsum(sizes) - sizes)]
        running = np.concatenate([[0], np.cumsum(weights)])
        self.sampler = Sampler(starts, device, running[np.minimum(starts + length, ends[starts])] - running[starts])
        self._ends, self._steps = torch.tensor(ends, device=device), torch.arange(length, device=device)

    def draw(self, size: int) -> Batch:
        starts = self.sampler(size)[:, None]
        wanted, last = starts + self._steps, self._ends[starts] - 1
        rows = torch.minimum(wanted, last)  # A clip shorter than a run is padded with frames that have no target.
        return {"features": self._features[rows], "maps": self._maps[rows] * (wanted <= last)[..., None, None]}

    def loss(self, batch: Batch) -> dict[str, torch.Tensor]:
        losses = kl_loss(self.model.network.read(batch["features"])[0], batch["maps"])
        return {"loss": losses.sum() / (batch["maps"].amax(dim=(2, 3)) > 0).sum().clamp(min=1)}

    def validate(self) -> dict[str, float]:
        losses = []
        for clip in self.held_out:
            memory = None
            for start in range(0, len(clip.maps), 32):
                features, maps = (
                    torch.tensor(a[start : start + 32], device=self.model.device) for a in (clip.features, clip.maps)
                )
                log_maps, memory = self.model.network.follow({"features": features}, memory)
                losses += kl_loss(log_maps, maps)[maps.amax(dim=(1, 2)) > 0].tolist()
        return {"merit": -float(np.mean(losses)), "kl": float(np.mean(losses))} if losses else {}


def split_clips(data: Path, share: float) -> tuple[list[WatchedClip], list[WatchedClip]]:
    """The clips that train and those that validate. A test folder is never read."""
    check_range("The share held out", share, 0, 0.5)
    folders = split_folders(data)
    if (first := folders.get("training", folders.get("all"))) is None:
        raise UserError(
            f"{data} has no clips to train on. Give a folder with fixations.csv or camera_videos, "
            "or one with a training folder."
        )
    train = find_clips(first)
    if "validation" in folders:
        held_out = find_clips(folders["validation"])
        return (train, held_out) if share else (train + held_out, [])
    count = min(len(train) - 1, max(1, round(share * len(train)))) if share else 0
    chosen = set(np.linspace(len(train) - 1, 0, count, endpoint=False).round().astype(int).tolist())
    return [c for i, c in enumerate(train) if i not in chosen], [c for i, c in enumerate(train) if i in chosen]


def new_driver(recipe: DriverRecipe, stills_only: bool, device: torch.device, seed: int) -> GazeModel:
    source = str(Path(recipe.backbone).resolve()) if Path(recipe.backbone).exists() else recipe.backbone
    backbone = Backbone(source, recipe.layers)
    architecture: dict[str, Any] = {"name": "convlstm", "backbone": source, "layers": list(recipe.layers)}
    architecture.update(channels=backbone.channels, checksum=backbone.checksum, rate=recipe.rate, **recipe.network)
    if stills_only and architecture.get("shortcut"):
        architecture.update(memory=0, smoothing=STILL_SMOOTHING)
    pipeline = Pipeline(frame_skip=1, max_of_two=False, stack=1, spacing=1, size=recipe.size, colour=True)
    torch.manual_seed(seed)
    model = GazeModel(pipeline, architecture).to(device).eval()
    model.network.use_backbone(backbone)
    return model


def _cached(model: GazeModel, clips: list[WatchedClip], mirror_stills: bool) -> dict[str, list[ClipFeatures]]:
    with progress("Computing features", len(clips)) as advance:

        def versions(clip: WatchedClip) -> list[ClipFeatures]:
            advance(1)
            flips = (False, True) if mirror_stills and clip.is_still else (False,)
            return [clip_features(model, clip, mirrored=flip) for flip in flips]

        return {clip.key: found for clip, found in each_usable(clips, versions)}


def train_driver(
    data: Path,
    out: Path,
    *,
    recipe: DriverRecipe = DriverRecipe(),
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
    credit: str | None = None,
) -> GazeModel:
    """Train on a driving data set and write a checkpoint to ``out``. ``credit`` names the data and its licence."""
    target = pick_device(device)
    train_clips, validation_clips = split_clips(data, recipe.validation)
    fingerprint = digest([clip.fingerprint() for clip in train_clips + validation_clips])
    with claim(out, {**asdict(recipe), "data": fingerprint, "seed": seed}, overwrite) as run:
        stills_only = all(clip.is_still for clip in train_clips)
        model = new_driver(recipe, stills_only, target, seed)
        used = _cached(model, train_clips, recipe.mirror_stills)
        train = [version for versions in used.values() for version in versions]
        held_out = [versions[0] for versions in _cached(model, validation_clips, False).values()]
        has_gaze = np.concatenate([clip.maps.any(axis=(1, 2)) for clip in train])
        note(f"Driver: {len(used):,} clips ({has_gaze.sum():,} frames) train and {len(held_out):,} validate.")
        weights = has_gaze.astype(float)
        if recipe.weighted_sampling:
            weights = human_weights([surprise(clip.maps) for clip in train], has_gaze, out / "sampling.png")
        task = DriverTask(model, train, held_out, recipe.sequence, weights)
        runs = has_gaze.sum() // (1 if stills_only else recipe.sequence)
        outcome = fit(model, task, recipe.schedule.for_samples(runs), run, seed)
        learned_from = f"{len(used):,} {'still images' if stills_only else 'clips'}"
        stated = BDDA_CREDIT if train_clips[0].gaze_video else UNSTATED
        model.provenance = {
            "description": f"Learned from {learned_from}. It is a research model, not a safety device.",
            "data": list(used),
            "licence": [credit or stated],
            **outcome,
            "seed": seed,
            "command": command_line(),
            "recipe": asdict(recipe),
        }
        model.save(out)
    return model
