"""Behaviour cloning."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from agents import actions
from agents.demonstrations import Demonstrations
from agents.method import method_class
from agents.play import play
from agents.player import Player
from agents.recipes import VALIDATION_SEED, PolicyRecipe
from envs.atari.games import game_id
from envs.common.cli import note
from envs.common.files import digest
from envs.errors import UserError
from envs.trials.trial import Trial
from gaze.devices import pick_device
from gaze.model import GazeModel
from gaze.training.atari import VALIDATION_FRAMES, run_signature, train_gaze
from gaze.training.core.loop import fit
from gaze.training.core.run_folder import PROGRESS, RunFolder, claim, command_line
from gaze.training.core.step import Batch
from gaze.training.frames import FrameSet, select_trials, thin


class CloningTask:
    def __init__(self, player: Player, shown: Demonstrations, recipe: PolicyRecipe, held_out: np.ndarray) -> None:
        self.player, self.shown, self.recipe, self.held_out = player, shown, recipe, thin(held_out, VALIDATION_FRAMES)
        self.draw = shown.draw
        self._projection = actions.FACTORED.to(player.device)

    def loss(self, batch: Batch) -> dict[str, torch.Tensor]:
        batch, penalties = self.shown.vary(batch), {}

        def regularise(features: torch.Tensor) -> torch.Tensor:
            gaze = F.interpolate(batch["target"].float(), features.shape[2:], mode="area")[:, 0]
            peak = gaze.amax(dim=(1, 2), keepdim=True)
            features, penalty = self.player.method.regularise(features, gaze / peak.clamp(min=1e-6))
            penalties["gaze_penalty"] = (penalty * (peak.flatten() > 0)).mean()
            return features

        adjust = regularise if self.player.method.needs_human_gaze else None
        logits = self.player.policy.head(self.player.features(batch["image"], batch["mask"], adjust))
        cloning = F.cross_entropy(
            (logits @ self._projection if self.recipe.calibration else logits).float(), batch["actions"]
        )
        return {"loss": sum(penalties.values(), cloning), "cloning": cloning, **penalties}

    def calibrate(self, player: Player) -> Player:
        if self.recipe.calibration:
            actions.calibrate(player.policy.head, self.shown.targets[self.shown.rows], self.recipe.calibration)
        return player

    def validate(self) -> dict[str, float]:
        playing, results = self.calibrate(copy.deepcopy(self.player)), {}
        if len(self.held_out):
            batches = self.shown.frames.batches(self.held_out, ["image", "mask"], playing.device)
            logits, truth = torch.cat([playing(b).cpu() for b in batches]), self.shown.frames.actions[self.held_out]
            loss = F.cross_entropy(logits, torch.from_numpy(truth)).item()
            results = {"merit": -loss, "loss": loss, "accuracy": float(np.mean(logits.argmax(1).numpy() == truth))}
        if self.recipe.validation_games:
            score = float(np.mean(play(playing, self.recipe.validation_games, seed=VALIDATION_SEED).scores))
            results.update(merit=score, score=score)
        return results


def clone(
    game: str,
    data: Path | Sequence[Trial] | None,
    out: Path,
    *,
    recipe: PolicyRecipe,
    gaze: str | Path | None = None,
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
    only: np.ndarray | None = None,
) -> Player:
    """Clone the play in ``data`` and write a checkpoint to ``out``. ``only`` marks the frames that may be used.

    If the method needs a gaze network and ``gaze`` names none, one is trained first, into ``out/gaze``.
    """
    game, target, method = game_id(game), pick_device(device), method_class(recipe.method)
    model = _given_gaze(gaze, game, device, recipe)
    trials, _ = select_trials(data, game)
    signature = {**run_signature(trials, recipe, seed, only), "given gaze": model and digest(model.config())}
    with claim(out, signature, overwrite) as run:
        if all(np.isnan(trial.read_labels().action).all() for trial in trials):
            raise UserError(
                f"{trials[0].source} has no actions to clone. It can still train gaze: python -m gaze train"
            )
        if method.needs_gaze_network and model is None:
            model = _own_gaze(trials, run, game, recipe, device, seed, only)
        base = model.pipeline if model else replace(recipe.gaze.pipeline, channels=("image",))
        pipeline = replace(base, channels=(*base.channels, "image", *method.channels))
        torch.manual_seed(seed)
        player = Player(game, pipeline, recipe.architecture, recipe.method, recipe.frames, model).to(target).eval()

        frames = FrameSet(trials, pipeline, game)
        split = frames.split(recipe.validation, frames.actions >= 0, only)
        rows = frames.usable(split.train, "an action", "Give recordings of play.")
        if method.needs_human_gaze:
            frames.usable(split.train & frames.has_gaze, "gaze", "Record gaze, or use --method no-gaze.")
        note(f"Policy: {len(rows):,} frames train and {split.held_out.sum():,} validate ({split.by}).")
        player.method.learn(frames, rows)
        shown = Demonstrations(player, frames, rows, recipe.augmentation, recipe.human_masks)
        task = CloningTask(player, shown, recipe, np.flatnonzero(split.held_out))
        outcome = fit(player, task, recipe.schedule.for_samples(len(rows)), run, seed)
        described = {"seed": seed, "command": command_line(), "recipe": asdict(recipe)}
        player.provenance = {"training": "cloning", **frames.provenance(), **outcome, **described}
        task.calibrate(player).save(out)
    return player


def _given_gaze(name: str | Path | None, game: str, device: str, recipe: PolicyRecipe) -> GazeModel | None:
    if name is None:
        return None
    if not method_class(recipe.method).needs_gaze_network:
        raise UserError(f"The method {recipe.method} uses no gaze network. Leave --gaze out.")
    model = GazeModel.load(name, device)
    if model.is_driver or model.game not in (game, None):
        raise UserError(
            f"{name} predicts gaze for {model.game or 'driving'}, not {game}. Leave --gaze out to train one."
        )
    return model


def _own_gaze(
    trials: list[Trial],
    run: RunFolder,
    game: str,
    recipe: PolicyRecipe,
    device: str,
    seed: int,
    only: np.ndarray | None,
) -> GazeModel:
    """The gaze network of this run. A stage that has finished is not trained again when the run resumes."""
    folder, saved = run.path / "gaze", run.load_progress()
    if saved is None:
        run.save_progress({}, {"stage": "gaze"})
    elif saved[1].get("stage") != "gaze":
        return GazeModel.load(folder, device)
    try:
        model = train_gaze(
            trials, folder, game=game, recipe=recipe.gaze, device=device, seed=seed, overwrite=True, only=only
        )
    except UserError:
        if saved is None:  # Nothing was trained, so the corrected command must not be refused as another run.
            (run.path / PROGRESS).unlink()
        raise
    run.save_progress({}, {"stage": "policy"})
    return model
