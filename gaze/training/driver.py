"""Training a driver model on cached features."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from envs.common.cli import note, progress
from envs.common.files import digest
from envs.driving.dataset import BDDA_CREDIT
from envs.errors import UserError
from envs.trials.trial import UNSTATED
from gaze import metrics
from gaze.driver_recipes import MANY_VIEWS, DriverRecipe
from gaze.hardware.devices import pick_device
from gaze.model import GazeModel
from gaze.networks.backbones import Backbone
from gaze.storage.checkpoint import under
from gaze.training.clip_splits import ClipSplit, split_clips
from gaze.training.core.loop import fit
from gaze.training.core.losses import kl_loss
from gaze.training.core.run_folder import claim, command_line
from gaze.training.core.sampling import Sampler, human_weights, surprise
from gaze.training.core.step import Batch
from gaze.training.features import cached_maps, still_views, unpacked
from gaze.training.frames import Rows, settle
from gaze.training.watched import Stored, seen_clips
from wrappers import Pipeline

_SCENE = 10
"""Seconds of video that teach about as much as one still, since neighbouring frames show much the same."""


class Runs:
    """Draws runs of consecutive frames, each within one clip, in proportion to the sum of their frames' weights."""

    def __init__(self, clips: Sequence[dict[str, Stored]], length: int, weights: np.ndarray, device: torch.device):
        self._rows = {name: Rows([clip[name] for clip in clips]) for name in clips[0]}  # type: ignore[misc]
        self._device = settle(list(self._rows.values()), device)
        sizes = np.array([len(clip["maps"]) for clip in clips])
        ends, frames = np.repeat(np.cumsum(sizes), sizes), np.arange(sizes.sum())
        self.length = min(length, int(sizes.max()))
        starts = frames[(frames + self.length <= ends) | np.isin(frames, np.cumsum(sizes) - sizes)]
        running = np.concatenate([[0], np.cumsum(weights)])
        totals = running[np.minimum(starts + self.length, ends[starts])] - running[starts]
        self.sampler, self._ends = Sampler(starts, weights=totals), torch.tensor(ends)

    def draw(self, size: int) -> Batch:
        starts = self.sampler(size)[:, None]
        wanted, last = (starts + torch.arange(self.length)).to(self._device), (self._ends[starts] - 1).to(self._device)
        batch = {name: rows[torch.minimum(wanted, last)] for name, rows in self._rows.items()}
        # A clip shorter than a run is padded with frames that have no target.
        return {**batch, "maps": batch["maps"] * (wanted <= last)[..., None, None]}


class DriverTask:
    """Each batch has runs from the moving clips and, apart from them, views of the stills."""

    def __init__(self, model: GazeModel, split: ClipSplit, recipe: DriverRecipe, figure: Path) -> None:
        self.model, self._split, self._sequence = model, split, recipe.sequence
        stills, moving = ([w for w in split.train if w.clip.is_still == still] for still in (True, False))
        views, self._kinds = int(np.clip(MANY_VIEWS // max(1, len(stills)), 1, recipe.views)), {}
        with progress("Computing features", len(split.train)) as advance:
            for kind, clips, length in (("stills", stills, 1), ("moving", moving, recipe.sequence)):
                stored = []
                for watched in clips:
                    stored.append(still_views(model, watched, views if kind == "stills" else 1))
                    advance(1)
                if not stored:
                    continue
                weights = np.concatenate([clip["maps"][:].any(axis=(1, 2)) for clip in stored])
                if recipe.weighted_sampling and kind == "moving":
                    weights = human_weights([surprise(clip["maps"][:]) for clip in stored], weights, figure)
                self._kinds[kind] = Runs(stored, length, weights, model.device)
        scenes = {"stills": len(stills), "moving": sum(math.ceil(len(w.maps) / w.rate / _SCENE) for w in moving)}
        self._shares = {kind: scenes[kind] / sum(scenes.values()) for kind in self._kinds}
        self.samples = max(len(stills) * views, sum(int(w.has_gaze.sum()) for w in moving)) // recipe.sequence
        self._reader = model.network.project.weight
        self._anchor = self._reader.detach().clone() * bool(recipe.start)
        self._restraint = recipe.restraint / sum(scenes.values())

    def draw(self, size: int) -> Batch:
        drawn = {kind: runs.draw(size * self._sequence // runs.length) for kind, runs in self._kinds.items()}
        return {f"{kind}.{name}": values for kind, batch in drawn.items() for name, values in batch.items()}

    def loss(self, batch: Batch) -> dict[str, torch.Tensor]:
        parts = {}
        for kind in self._kinds:
            runs = under(f"{kind}.", batch)
            losses = kl_loss(self.model.network.read(unpacked(runs))[0], runs["maps"])
            parts[f"kl_{kind}"] = losses.sum() / (runs["maps"].amax(dim=(2, 3)) > 0).sum().clamp(min=1)
        penalty = self._restraint * (self._reader - self._anchor).square().sum()
        return {"loss": sum((share * parts[f"kl_{kind}"] for kind, share in self._shares.items()), penalty), **parts}

    def validate(self) -> dict[str, float]:
        losses = [
            metrics.kl(heat, truth, metrics.DRIVING_EPSILON)
            for watched in self._split.held_out
            for heat, truth in zip(cached_maps(self.model, watched), watched.maps[:])
            if truth.any()
        ]
        if not losses:
            return {}
        return {"kl": (kl := float(np.mean(losses))), **({"merit": -kl} if self._split.chooses else {})}


def new_driver(recipe: DriverRecipe, device: torch.device, seed: int) -> GazeModel:
    """The model that ``recipe`` starts from."""
    source = str(Path(recipe.backbone).resolve()) if Path(recipe.backbone).exists() else recipe.backbone
    if recipe.start:
        model = GazeModel.load(recipe.start, str(device))
        if not model.rate:
            raise UserError(f"{recipe.start} is a game's model. Start from a driver model, such as: --start driver")
        if recipe.backbone != DriverRecipe.backbone:
            model.network.use_backbone(source)
        return model
    if (name := recipe.network.get("name")) not in ("movement", "convlstm"):
        raise UserError(f"A driver's network is movement or convlstm, not {name}. Correct network.name.")
    backbone = Backbone(source, recipe.layers)
    architecture: dict[str, Any] = {**recipe.network, "backbone": source, "layers": list(recipe.layers)}
    architecture.update(channels=backbone.channels, checksum=backbone.checksum, rate=recipe.rate)
    moves = name == "movement"
    channels = ("image", "motion") if moves else ("image",)
    pipeline = Pipeline(channels, 1, max_of_two=False, stack=1, spacing=1, size=recipe.size, colour=True, steady=moves)
    torch.manual_seed(seed)
    model = GazeModel(pipeline, architecture).to(device).eval()
    model.network.use_backbone(backbone)
    return model


def _provenance(model: GazeModel, split: ClipSplit, recipe: DriverRecipe, credits: Sequence[str]) -> dict[str, Any]:
    """What the new checkpoint says of its data. It has also seen whatever the model that it started from had."""
    before, chose = model.provenance, split.held_out if split.chooses else []
    stills = sum(watched.clip.is_still for watched in split.train)
    counts = {"still images": stills, "clips": len(split.train) - stills}
    learned = " and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    after = f", after starting from {Path(recipe.start).name}" if recipe.start else ""
    stated = BDDA_CREDIT if split.train[0].clip.gaze_video else UNSTATED
    return {
        "description": f"Learned from {learned}{after}. It is a research model, not a safety device.",
        "data": [watched.clip.key for watched in split.train],
        "validated_on": [watched.clip.key for watched in chose],
        "seen_clips": seen_clips(split.train, chose),
        "started_from": before,
        "licence": list(dict.fromkeys([*before.get("licence", ()), *(credits or [stated])])),
    }


def train_driver(
    data: str | Path | Sequence[str | Path] | ClipSplit,
    out: str | Path,
    *,
    recipe: DriverRecipe = DriverRecipe(),
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
    credit: str | Sequence[str] | None = None,
) -> GazeModel:
    """Train on one or more data sets and write a checkpoint to ``out``. ``credit`` names the data and its licence."""
    model = new_driver(recipe, pick_device(device), seed)
    split = data if isinstance(data, ClipSplit) else split_clips(data, recipe.validation, model.network.rate)
    content = digest([[watched.clip.fingerprint() for watched in part] for part in (split.train, split.held_out)])
    with claim(Path(out), {**asdict(recipe), "data": content, "seed": seed}, overwrite) as run:
        frames = sum(int(watched.has_gaze.sum()) for watched in split.train)
        role = "choose the weights" if split.chooses else "are held out"
        note(f"Driver: {len(split.train):,} clips ({frames:,} frames) train and {len(split.held_out):,} {role}.")
        task = DriverTask(model, split, recipe, run.path / "sampling.png")
        steps = recipe.schedule.steps or max(recipe.fewest_steps, recipe.schedule.for_samples(task.samples).steps)
        outcome = fit(model, task, replace(recipe.schedule, steps=steps), run, seed)
        facts = _provenance(model, split, recipe, [credit] if isinstance(credit, str) else credit or [])
        model.provenance = {**facts, **outcome, "seed": seed, "command": command_line(), "recipe": asdict(recipe)}
        model.save(run.path)
    return model
