"""Behaviour cloning."""

import copy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from agents.demonstrations import Demonstrations
from agents.method import method_class, method_name
from agents.play import play
from agents.player import Player
from agents.recipes import VALIDATION_SEED, PolicyRecipe, policy_recipe
from envs.atari.protocol import Protocol
from envs.common.cli import note
from envs.common.files import digest
from envs.errors import UserError
from envs.trials.trial import Trial
from envs.worlds import AtariWorld, World
from gaze.hardware.devices import pick_device
from gaze.model import GazeModel
from gaze.storage import checkpoint
from gaze.storage.provenance import TRAINED, seen_as
from gaze.training.atari import VALIDATION_FRAMES, run_signature, train_gaze, with_own_network
from gaze.training.core.loop import fit
from gaze.training.core.run_folder import RunFolder, claim, command_line
from gaze.training.core.step import Batch
from gaze.training.frames import Data, FrameSet, select_trials, thin, trials_world

GAZE_FOLDER = "gaze"
_NOISE_FRAMES = 256


class CloningTask:
    def __init__(self, player: Player, shown: Demonstrations, recipe: PolicyRecipe, held_out: np.ndarray) -> None:
        self.player, self.shown, self.recipe, self.held_out = player, shown, recipe, thin(held_out, VALIDATION_FRAMES)
        self.draw = shown.draw
        player.action_head.prepare(shown.targets[shown.rows], recipe.calibration)

    def loss(self, batch: Batch) -> dict[str, torch.Tensor]:
        batch, penalties = self.shown.vary(batch), {}

        def regularise(features: torch.Tensor) -> torch.Tensor:
            gaze = F.interpolate(batch["target"].float(), features.shape[2:], mode="area")[:, 0]
            peak = gaze.amax(dim=(1, 2), keepdim=True)
            features, penalty = self.player.method.regularise(features, gaze / peak.clamp(min=1e-6))
            penalties["gaze_penalty"] = (penalty * (peak.flatten() > 0)).mean()
            return features

        adjust = regularise if self.player.method.needs_human_gaze else None
        outputs = self.player.policy.head(self.player.features(batch["image"], batch["mask"], adjust))
        cloning = self.player.action_head.loss(outputs, batch["actions"])
        return {"loss": sum(penalties.values(), cloning), "cloning": cloning, **penalties}

    def _compare(self, player: Player, rows: np.ndarray) -> tuple[torch.Tensor, np.ndarray]:
        """A policy's outputs on some frames, and the actions that were taken there."""
        batches = self.shown.frames.batches(rows, ["image", "mask"], player.device)
        return torch.cat([player(batch) for batch in batches]), self.shown.frames.actions[rows]

    @torch.no_grad()
    def finished(self) -> Player:
        """A copy of the policy as it is now, ready to play."""
        player = copy.deepcopy(self.player)
        player.method.scaffold = nn.Identity()
        player.action_head.finish(player.policy.head)
        player.action_head.fit_noise(*self._compare(player, thin(self.shown.rows, _NOISE_FRAMES)))
        return player

    def _protocol(self) -> Protocol:
        """An environment may have no end of its own, so there a game is cut at a few times the longest one shown."""
        world = self.player.world
        if isinstance(world, AtariWorld):
            return world.protocol
        longest = int(np.bincount(self.shown.frames.episode_start).max())
        return replace(world.protocol, max_frames=min(world.protocol.max_frames, 4 * longest))

    def validate(self) -> dict[str, float]:
        player, results = self.finished(), {}
        if len(self.held_out):
            results = player.action_head.measures(*self._compare(player, self.held_out))
            results["merit"] = -results["loss"]
        if games := self.recipe.validation_games:
            score = float(np.mean(play(player, games, seed=VALIDATION_SEED, protocol=self._protocol()).scores))
            results.update(merit=score, score=score)
        return results


def clone(
    game: str | World,
    data: Data,
    out: str | Path,
    *,
    recipe: PolicyRecipe | None = None,
    gaze: str | Path | None = None,
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
    only: np.ndarray | None = None,
) -> Player:
    """Clone the play in ``data`` and write a checkpoint to ``out``. ``only`` marks the frames that may be used.

    If the method needs a gaze network and ``gaze`` names none, one is trained first, into ``out/gaze``.
    """
    out, target = Path(out), pick_device(device)
    trials, world = demonstrated(data, game)
    recipe = with_own_network(recipe or default_recipe(trials, world, gaze))
    recipe = replace(recipe, method=method_name(recipe.method), gaze=with_own_network(recipe.gaze))
    model = _given_gaze(gaze, world, device, recipe)
    trains_gaze = method_class(recipe.method).needs_gaze_network and model is None
    _check_play(trials, world, recipe)
    _new_player(world, recipe, model)  # So that a mistake in it shows before a gaze network is trained.
    signature = {**run_signature(trials, recipe, seed, only), "given gaze": model and digest(model.config())}
    with claim(out, {**signature, "world": world.config()}, overwrite) as run:
        if trains_gaze:
            _check_gaze_folder(out / GAZE_FOLDER)
            model = _own_gaze(trials, run, world, recipe, device, seed, only)
        torch.manual_seed(seed)
        player = _train(_new_player(world, recipe, model).to(target), trials, recipe, run, seed, only)
        player.save(run.path)
    return player


def demonstrated(data: Data, game: str | World) -> tuple[list[Trial], World]:
    """A game's trials, and the world that they were played in."""
    trials = select_trials(data, game)[0]
    world = trials_world(trials, game)
    assert world is not None
    return trials, world


def default_recipe(trials: list[Trial], world: World, gaze: str | Path | None = None) -> PolicyRecipe:
    """Our best settings. With no gaze in the data and no gaze model, that is plain cloning."""
    recipe = policy_recipe("default", world)
    if gaze is None and not any(trial.has_gaze for trial in trials):
        note("The data has no gaze, so the method is no-gaze.")
        return replace(recipe, method="no-gaze")
    return recipe


def _check_play(trials: list[Trial], world: World, recipe: PolicyRecipe) -> None:
    if all(not trial.read_labels().has_action.any() for trial in trials):
        raise UserError(f"{trials[0].source} has no actions to clone. It can still train gaze: python -m gaze train")
    if recipe.validation_games:
        try:
            world.make().close()
        except UserError as error:
            raise UserError(f"{error} Or choose the weights without playing: --validation-games 0") from error


def _new_player(world: World, recipe: PolicyRecipe, gaze: GazeModel | None) -> Player:
    """An untrained policy, with the layers that its method needs while it trains."""
    own = recipe.gaze.pipeline
    base = gaze.pipeline if gaze else replace(own, channels=("image",))
    channels = (*base.channels, "image", *method_class(recipe.method).channels)
    pipeline = replace(base, channels=channels, confounders=own.confounders)
    architecture = dict(recipe.architecture)
    if architecture["name"] == "keypoint":
        architecture["planes"] = pipeline.frame_depth
    player = Player(world, pipeline, architecture, recipe.method, recipe.frames, method_options=recipe.method_options)

    def add_scaffold(features: torch.Tensor) -> torch.Tensor:
        player.method.scaffold = player.method.make_scaffold(features.shape[1])
        return features

    blank = torch.zeros(1, player.depth, *pipeline.size)
    try:
        player.policy.head(player.eval().features(blank, blank[:, :1], add_scaffold))
    except RuntimeError as error:
        raise UserError(
            f"The network {recipe.architecture['name']} with the method {recipe.method} cannot read "
            f"{tuple(blank.shape[1:])} images: {error}"
        ) from error
    player.gaze = gaze
    return player.eval()


def _train(
    player: Player, trials: list[Trial], recipe: PolicyRecipe, run: RunFolder, seed: int, only: np.ndarray | None
) -> Player:
    frames = FrameSet(trials, player.pipeline, player.game)
    split = frames.split(recipe.validation, frames.has_action, only)
    rows = frames.usable(split.train, "an action", "Give recordings of play.")
    if player.method.needs_human_gaze:
        frames.usable(split.train & frames.has_gaze, "gaze", "Record gaze, or use --method no-gaze.")
    note(f"Policy: {len(rows):,} frames train and {split.held_out.sum():,} validate ({split.by}).")
    described: dict[str, Any] = {"seed": seed, "command": command_line(), "recipe": asdict(recipe)}
    if player.gaze and not (run.path / GAZE_FOLDER).exists():
        held_out = frames.trials_of(split.held_out)
        if leaked := [trial.name for trial in held_out if seen_as(player.gaze.provenance, trial) == TRAINED]:
            note(f"The gaze model was trained on {', '.join(leaked)}, so the validation loss on it is too good.")
            described["gaze_trained_on_validation"] = leaked
    player.method.learn(frames, rows)
    shown = Demonstrations(player, frames, rows, recipe.augmentation, recipe.human_masks)
    task = CloningTask(player, shown, recipe, np.flatnonzero(split.held_out))
    outcome = fit(player, task, recipe.schedule.for_samples(len(rows)), run, seed)
    player.provenance = {"training": "cloning", **frames.provenance(split), **outcome, **described}
    return task.finished()


def _given_gaze(name: str | Path | None, world: World, device: str, recipe: PolicyRecipe) -> GazeModel | None:
    if name is None:
        return None
    if not method_class(recipe.method).needs_gaze_network:
        raise UserError(f"The method {recipe.method} uses no gaze network. Leave --gaze out.")
    model = GazeModel.load(name, device)
    if model.rate or model.game not in (world.name, None):
        raise UserError(
            f"{name} predicts gaze for {model.game or 'driving'}, not {world}. Leave --gaze out to train one."
        )
    if model.world and model.world.id != world.id:
        raise UserError(f"{name} learned from {model.world.id}, whose steps differ. Leave --gaze out to train one.")
    return model


def _check_gaze_folder(folder: Path) -> None:
    """It may be replaced only if it is the first stage of the run that is being replaced."""
    if (config := checkpoint.replaced(folder)) is None:
        return
    made = config["provenance"]
    by_cloning = made.get("for_policy", str(made.get("command")).startswith("python -m agents train"))
    if not (config["kind"] == "gaze" and by_cloning and checkpoint.replaced(folder.parent)):
        raise UserError(
            f"{folder} holds another run, and this one would put its gaze network there. "
            f"Choose another --out, or use that network: --gaze {folder}"
        )


def _own_gaze(
    trials: list[Trial],
    run: RunFolder,
    world: World,
    recipe: PolicyRecipe,
    device: str,
    seed: int,
    only: np.ndarray | None,
) -> GazeModel:
    """The gaze network of this run. If it has finished, it is not trained again when the run resumes."""
    folder = run.path / GAZE_FOLDER
    if (folder / checkpoint.CONFIG).exists():
        return GazeModel.load(folder, device)
    options: dict[str, Any] = {"device": device, "seed": seed, "overwrite": True, "only": only, "for_policy": True}
    return train_gaze(trials, folder, game=world, recipe=recipe.gaze, **options)
