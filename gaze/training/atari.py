"""Training a gaze network on recorded play."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from envs.common.cli import note
from envs.common.files import digest
from envs.common.plugins import import_named
from envs.errors import UserError
from envs.trials.trial import Trial
from envs.worlds import World
from gaze import metrics
from gaze.hardware.devices import pick_device
from gaze.model import GazeModel
from gaze.recipes import GazeRecipe, gaze_recipe
from gaze.training.augment import augment
from gaze.training.core.loop import fit
from gaze.training.core.losses import kl_loss
from gaze.training.core.run_folder import RunFolder, claim, command_line
from gaze.training.core.sampling import Sampler, human_weights, surprise
from gaze.training.core.step import Batch
from gaze.training.frames import Data, FrameSet, select_trials, thin, trials_world

VALIDATION_FRAMES = 2_000


class GazeTask:
    def __init__(self, model: GazeModel, frames: FrameSet, recipe: GazeRecipe, sampler: Sampler, held_out: np.ndarray):
        self.model, self.frames, self.recipe, self.sampler = model, frames, recipe, sampler
        self.held_out = thin(held_out, VALIDATION_FRAMES)

    def draw(self, size: int) -> Batch:
        return self.frames.gather(self.sampler(size), [*self.model.pipeline.channels, "target"])

    def loss(self, batch: Batch) -> dict[str, torch.Tensor]:
        batch, _ = augment(batch, self.recipe.augmentation, self.model.world, self.model.pipeline.colour)
        return {"loss": kl_loss(self.model(batch), batch["target"][:, 0]).mean()}

    def validate(self) -> dict[str, float]:
        if not len(self.held_out):
            return {}
        batches = self.frames.batches(self.held_out, self.model.pipeline.channels, self.model.device)
        scores = []
        for row, heat in zip(self.held_out, (h for batch in batches for h in self.model(batch).exp().cpu().numpy())):
            trial, frame = self.frames.locate(row)
            cells = trial.cells(frame)
            scores.append((metrics.kl(heat, trial.blur(cells)), metrics.nss(heat, cells).mean()))
        kl, nss = np.mean(scores, axis=0).tolist()
        return {"merit": -kl, "kl": kl, "nss": nss}


def train_gaze(
    data: Data,
    out: str | Path,
    *,
    game: str | World | None = None,
    recipe: GazeRecipe | None = None,
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
    only: np.ndarray | None = None,
    for_policy: bool = False,
) -> GazeModel:
    """Train on ``data`` and write a checkpoint to ``out``. ``only`` marks the frames that may be used at all.

    ``for_policy`` marks the model as a stage of cloning, which the next cloning in the same folder may replace.
    """
    target = pick_device(device)
    trials, name = select_trials(data, game)
    world = trials_world(trials, game)
    recipe = with_own_network(recipe or gaze_recipe("default", world))
    torch.manual_seed(seed)
    model = GazeModel(recipe.pipeline, recipe.architecture, world).to(target)
    _check_size(model)
    with claim(Path(out), run_signature(trials, recipe, seed, only), overwrite) as run:
        frames = FrameSet(trials, recipe.pipeline, name)
        model.provenance = {**_fit(model, frames, recipe, run, seed, only), "for_policy": for_policy}
        model.save(run.path)
    return model


def _check_size(model: GazeModel) -> None:
    size = model.pipeline.size
    blank = {name: np.zeros((1, depth, *size), np.uint8) for name, depth in model.pipeline.depths.items()}
    problem = f"The network {model.architecture['name']} cannot make a {size[0]}×{size[1]} map"
    try:
        made = model.eval().predict(blank).shape[1:]
    except RuntimeError as error:
        raise UserError(f"{problem}: {error}") from error
    if made != size:
        raise UserError(f"{problem}. Set a size that it can, such as {made[0]},{made[1]}.")


def with_own_network(recipe: Any) -> Any:
    """Import the network that a recipe names, if it is the user's. A recipe comes from the user, never from a file."""
    return replace(recipe, architecture={**recipe.architecture, "name": import_named(recipe.architecture["name"])})


def run_signature(trials: Sequence[Trial], recipe: Any, seed: int, only: np.ndarray | None) -> dict[str, Any]:
    chosen = None if only is None else digest(np.flatnonzero(only).tolist())
    return {**asdict(recipe), "data": [trial.fingerprint for trial in trials], "chosen frames": chosen, "seed": seed}


def _fit(
    model: GazeModel, frames: FrameSet, recipe: GazeRecipe, run: RunFolder, seed: int, only: np.ndarray | None
) -> dict[str, Any]:
    split = frames.split(recipe.validation, frames.has_gaze, only)
    fix = "Record or import gaze, or clone without it: python -m agents train --method no-gaze"
    rows = frames.usable(split.train, "gaze on the screen", fix)
    note(f"Gaze: {len(rows):,} frames train and {split.held_out.sum():,} validate ({split.by}).")
    weights = None
    if recipe.weighted_sampling:
        surprises = [surprise(each.planes["target"][:, 0]) for each in frames.prepared]
        weights = human_weights(surprises, split.train, run.path / "sampling.png")[rows]
    frames.settle(model.device)
    task = GazeTask(model, frames, recipe, Sampler(rows, weights=weights), np.flatnonzero(split.held_out))
    outcome = fit(model, task, recipe.schedule.for_samples(len(rows)), run, seed)
    return {**frames.provenance(split), **outcome, "seed": seed, "command": command_line(), "recipe": asdict(recipe)}
