"""A whole fine-tuning run, in a folder from which it can be continued."""

import copy
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import configure

from agents.finetuning.callbacks import Every, Validation
from agents.finetuning.ppo import FinetunePPO
from agents.finetuning.recipe import FinetuneRecipe
from agents.finetuning.setup import make_finetuner
from agents.player import BUNDLED, Player
from envs.common.cli import note, progress
from envs.common.files import file_digest, write_text
from envs.errors import UserError, check_range
from envs.trials.search import download_folder
from envs.trials.trial import Trial
from gaze.storage.checkpoint import WEIGHTS, locate, under
from gaze.training.core.run_folder import RunFolder, claim, command_line
from gaze.training.frames import select_trials

SAVE_SECONDS = 15
CURVE = "curve.csv"


def finetune(
    policy: str | Path,
    steps: int,
    out: str | Path,
    *,
    data: str | Path | None = None,
    recipe: FinetuneRecipe = FinetuneRecipe(),
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
) -> Player:
    """Train for ``steps``, rounded up to whole rollouts, and keep in ``out`` the policy that validated best.

    A stopped run continues when it is called again, and may then be given another number of steps.
    """
    check_range("The number of steps", steps, 1)
    start, out = Player.load(policy), Path(out)
    source = locate(policy, BUNDLED)
    if out.resolve() == source.resolve():
        raise UserError(f"{out} is the policy to be fine-tuned. Choose another --out.")
    trials = [] if recipe.from_scratch else _trials(data, start.game)
    inputs = {"policy": file_digest(source / WEIGHTS), "data": [trial.fingerprint for trial in trials], "seed": seed}
    with claim(out, {**asdict(recipe), **inputs}, overwrite) as folder:
        model = make_finetuner(start, trials, recipe, device=device, seed=seed)
        validation = Validation(recipe.validation_games, recipe.averaging, recipe.temperature)
        stage = {"from": Path(policy).name, "data": [trial.name for trial in trials], "seed": seed, "steps": steps}
        stage.update(command=command_line(), recipe=asdict(recipe))
        with closing(model.get_env()):  # type: ignore[type-var]
            _train(model, validation, folder, steps, stage)
    return Player.load(out, device)


def _trials(data: str | Path | None, game: str) -> Sequence[Trial]:
    if data or (download_folder() / f"{game}.zip").exists():
        return select_trials(data or None, game)[0]
    note("Without --data, there are no gauges to read and no states of a person's to practise from.")
    return []


def _train(model: FinetunePPO, validation: Validation, folder: RunFolder, steps: int, stage: dict[str, Any]) -> None:
    if saved := folder.load_progress():
        _restore(model, validation, *saved)
        note(f"Continuing {folder.out} from step {model.num_timesteps:,}.")
    model.set_logger(configure(str(folder.path / "tensorboard"), ["tensorboard"]))
    shown = model.num_timesteps

    def save() -> None:
        if validation.leader is None:
            return
        _save(model, validation, folder)
        _described(model, validation, stage).save(folder.path)
        rows = [f"{p['step']},{p['mean']:.6g},{p['sd']:.6g},{p['games']}\n" for p in validation.curve]
        write_text(folder.path / CURVE, "".join(["step,mean,sd,games\n", *rows]))

    def show() -> None:
        nonlocal shown
        advance(model.num_timesteps - shown)
        shown = model.num_timesteps

    with progress(f"Fine-tuning {folder.out.name}", steps, shown) as advance, closing(model.logger):
        callbacks: list[BaseCallback] = [validation, Every(SAVE_SECONDS, save), Every(0, show)]
        model.learn(steps - model.num_timesteps, callbacks, reset_num_timesteps=False)


def _save(model: FinetunePPO, validation: Validation, folder: RunFolder) -> None:
    assert validation.leader is not None and validation.average is not None
    parts = {
        "model": model.policy.state_dict(),
        "optimiser": model.optimiser.state(),
        "best": validation.leader.state_dict(),
        "average": validation.average.state_dict(),
    }
    spread = {name: float(value) for name, value in vars(model.rewards.spread).items()}
    tensors = {f"{part}.{name}": value for part, state in parts.items() for name, value in state.items()}
    facts = {"step": model.num_timesteps, "curve": validation.curve, "spread": spread}
    folder.save_progress(tensors, {**facts, "widening": model.widening, "pace": model.pace})


def _restore(model: FinetunePPO, validation: Validation, tensors: dict[str, Any], facts: dict[str, Any]) -> None:
    model.policy.load_state_dict(under("model.", tensors))
    model.optimiser.restore(under("optimiser.", tensors))
    model.num_timesteps = model.steps_trained = facts["step"]
    vars(model.rewards.spread).update({name: np.float64(value) for name, value in facts["spread"].items()})
    model.widening, model.pace = facts["widening"], facts["pace"]
    model.set_random_seed((model.seed or 0) + model.num_timesteps)
    validation.curve, validation.averaged_at = facts["curve"], facts["step"]
    validation.leader, validation.average = copy.deepcopy(model.clone), copy.deepcopy(model.clone)
    validation.leader.load_state_dict(under("best.", tensors))
    validation.average.load_state_dict(under("average.", tensors))


def _described(model: FinetunePPO, validation: Validation, stage: dict[str, Any]) -> Player:
    """The best policy, with its history."""
    player, first, best = validation.best, validation.curve[0], validation.peak
    assert player is not None
    made = dict(model.clone.provenance)
    recorded = made.pop("recorded", {"score": first["mean"], "games": first["games"], "on": "validation"})
    if "rl_steps" not in made and not model.recipe.from_scratch:
        made["clone"] = {"name": stage["from"], **recorded}
    stage = {**stage, "kept_step": best["step"], "validation_score": best["mean"], "curve": validation.curve}
    made.update(training="fine-tuning", rl_steps=made.get("rl_steps", 0) + best["step"])
    if validation.cooled_score is not None:
        made["temperature"], stage["validation_score"] = validation.temperature, validation.cooled_score
    player.provenance = {**made, "fine_tuning": [*made.get("fine_tuning", []), stage]}
    return player
