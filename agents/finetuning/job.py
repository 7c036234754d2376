"""Fine-tuning a cloned policy with PPO."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import loky
import numpy as np
import torch
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from agents.finetuning.anchor import Anchor, start_states
from agents.finetuning.practice import Practice
from agents.finetuning.recipe import FinetuneRecipe
from agents.play import play
from agents.player import BUNDLED, Player
from agents.recipes import VALIDATION_SEED
from agents.sb3 import make_ppo, make_vec_env, to_player
from envs.common.cli import note, progress
from envs.common.files import digest, write_text
from envs.errors import UserError, check_range
from envs.trials.search import download_folder
from envs.trials.trial import Trial
from gaze.checkpoint import locate, under
from gaze.recipes import Schedule
from gaze.training.core.optimiser import Optimiser
from gaze.training.core.run_folder import RunFolder, claim, command_line
from gaze.training.frames import select_trials

SAVE_SECONDS = 15
CHECK_EVERY = (24_000, 500_000)
ANCHOR_BATCH, ANCHOR_FLOOR = 32, 0.03


class _AnchoredOptimiser:
    """What PPO calls to update the weights: it adds the anchor's gradient, then steps the project's optimiser."""

    def __init__(self, policy: torch.nn.Module, optimiser: Optimiser, anchor: Anchor | None) -> None:
        self.param_groups: list[dict[str, Any]] = []  # PPO's own schedule writes here; the run sets the rate itself.
        self.zero_grad, self.optimiser, self.anchor, self.weight = policy.zero_grad, optimiser, anchor, 0.0

    def step(self) -> None:
        if self.anchor and self.weight:
            (self.weight * self.anchor.loss(ANCHOR_BATCH)).backward()
        self.optimiser.step()


class _Run:
    def __init__(self, start: Player, trials: Sequence[Trial], recipe: FinetuneRecipe, seed: int) -> None:
        self.start, self.recipe, device = start, recipe, str(start.device)
        self.before = start.provenance.get("rl_steps", 0)
        states = start_states(trials, start.game) if recipe.human_starts else []
        env = make_vec_env(
            start,
            recipe.n_envs,
            wrapper=partial(Practice, states=states, share=recipe.human_starts),
            vec_env_cls=SubprocVecEnv if loky.cpu_count() >= 8 and start.device.type != "cpu" else DummyVecEnv,
            device=device,
            fast=True,
        )
        shared = {name: getattr(recipe, name) for name in ("n_steps", "batch_size", "n_epochs", "gamma", "clip_range")}
        self.model = make_ppo(start, env=env, fast=True, device=device, seed=seed, ent_coef=recipe.entropy, **shared)
        schedule = Schedule(learning_rate=recipe.learning_rate, muon_gain=recipe.muon_gain, weight_decay=0.01)
        self.policy: Any = self.model.policy
        self.optimiser = Optimiser(self.policy, schedule, start.device, heads=("head", "action_net", "value_net"))
        anchor = Anchor(self.model, start, trials) if recipe.anchor and not recipe.from_scratch else None
        self.update = _AnchoredOptimiser(self.policy, self.optimiser, anchor)
        self.policy.optimizer = self.update  # type: ignore[assignment]

    def rollout(self, steps: int) -> None:
        """Collect one rollout and learn from it."""
        recipe, done = self.recipe, self.model.num_timesteps
        warming = not recipe.from_scratch and self.before + done < recipe.warm_up
        for part in (self.policy.features_extractor.player.policy, self.policy.action_net):
            part.requires_grad_(not warming)
        ramp = min(1, (done + 1) / (4 * recipe.warm_up + 1))
        # The critic's head starts at zero and has only a few updates to reach the size of the returns.
        self.optimiser.set_factor(25 if warming else ramp * min(1, max(0.05, 2 * (1 - done / steps))))
        fading = max(ANCHOR_FLOOR, 0.5 ** ((self.before + done) / recipe.anchor_half_life))
        self.update.weight = 0 if warming else recipe.anchor * fading
        self.model.learn(1, reset_num_timesteps=False)


def finetune(
    policy: str | Path,
    steps: int,
    out: Path,
    *,
    data: Path | None = None,
    recipe: FinetuneRecipe = FinetuneRecipe(),
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
) -> Player:
    """Train for ``steps``, rounded up to whole rollouts, and keep in ``out`` the policy that validated best.

    A stopped run continues when it is called again, and may then be given another number of steps.
    """
    check_range("The number of steps", steps, 1)
    start = Player.load(policy, device)
    if out.resolve() == locate(policy, BUNDLED).resolve():
        raise UserError(f"{out} is the policy to be fine-tuned. Choose another --out.")
    trials: list[Trial] = []
    if not recipe.from_scratch and (data or (download_folder() / f"{start.game}.zip").exists()):
        trials = select_trials(data, start.game)[0]
    elif not recipe.from_scratch:
        note("Without --data, the anchor is the policy's own play and every game starts at the beginning.")
    signature = {
        **asdict(recipe),
        "policy": digest(start.config()),
        "data": [t.fingerprint for t in trials],
        "seed": seed,
    }
    with claim(out, signature, overwrite) as folder:
        if recipe.from_scratch:
            torch.manual_seed(seed)
            same = start.game, start.pipeline, start.architecture, start.method_name, start.frames, start.gaze
            start = Player(*same).to(start.device).eval()
        described = {
            "data": [t.name for t in trials],
            "seed": seed,
            "command": command_line(),
            "recipe": asdict(recipe),
        }
        _train(_Run(start, trials, recipe, seed), folder, steps, {"from": Path(policy).name, **described})
    return Player.load(out, device)


def _train(run: _Run, folder: RunFolder, steps: int, described: dict[str, Any]) -> None:
    model, curve = run.model, list[dict[str, Any]]()
    if saved := folder.load_progress():
        model.policy.load_state_dict(under("model.", saved[0]))
        run.optimiser.restore(under("optimiser.", saved[0]))
        model.num_timesteps, curve = saved[1]["step"], saved[1]["curve"]
        model.set_random_seed(described["seed"] + model.num_timesteps)
        note(f"Continuing {folder.path} from step {model.num_timesteps:,}.")
    model.set_logger(configure(str(folder.path / "tensorboard"), ["tensorboard"]))

    def save_progress() -> float:
        parts = {"model": model.policy.state_dict(), "optimiser": run.optimiser.state()}
        tensors = {f"{part}.{name}": value for part, state in parts.items() for name, value in state.items()}
        folder.save_progress(tensors, {"step": model.num_timesteps, "curve": curve})
        return time.monotonic()

    def validate() -> None:
        player = to_player(model)
        scores = play(player, run.recipe.validation_games, seed=VALIDATION_SEED).scores
        point = {"step": model.num_timesteps, "mean": float(np.mean(scores)), "sd": float(np.std(scores))}
        best = max((earlier["mean"] for earlier in curve), default=-np.inf)
        if point["mean"] >= best:
            stage = {**described, "steps": steps, "kept_step": point["step"], "validation_score": point["mean"]}
            made = player.provenance
            made.update(training="fine-tuning", rl_steps=run.before + point["step"])
            made["fine_tuning"] = [*made.get("fine_tuning", []), stage]
            if not run.before and not run.recipe.from_scratch:
                measured = {"score": [*curve, point][0]["mean"], "games": len(scores), "on": "validation"}
                made["clone"] = {"name": described["from"], **run.start.provenance.get("recorded", measured)}
            player.save(folder.path)
        curve.append(point)
        rows = [f"{p['step']},{p['mean']:.1f},{p['sd']:.1f},{len(scores)}\n" for p in curve]
        write_text(folder.path / "curve.csv", "".join(["step,mean,sd,games\n", *rows]))
        model.logger.record("validation/score", point["mean"])
        model.logger.dump(model.num_timesteps)
        note(f"Step {point['step']:,}/{steps:,}: validation score {point['mean']:,.0f}")

    last_save = save_progress()
    with progress(f"Fine-tuning {folder.path.name}", steps, model.num_timesteps) as advance:
        while True:
            done, checked = model.num_timesteps, curve[-1]["step"] if curve else None
            # Often at first, when a collapse would show, and seldom later, when games are long.
            if checked is None or done - checked >= np.clip(checked, *CHECK_EVERY) or checked < done >= steps:
                validate()
                last_save = save_progress()
            if done >= steps:
                break
            run.rollout(steps)
            advance(model.num_timesteps - done)
            if time.monotonic() - last_save > SAVE_SECONDS:
                last_save = save_progress()
    model.logger.close()
    if env := model.get_env():
        env.close()
