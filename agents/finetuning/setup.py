"""Putting together a model that fine-tunes a policy."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from agents.finetuning.growth import grown, untrained
from agents.finetuning.lessons import take_lessons
from agents.finetuning.ppo import FinetunePPO
from agents.finetuning.practice import Practice
from agents.finetuning.recipe import FinetuneRecipe
from agents.finetuning.rewards import fitting_power
from agents.playing.process_vec_env import ProcessVecEnv
from agents.sb3 import PolicySource, make_model, make_vec_env, to_player
from envs.trials.trial import Trial
from gaze.hardware.devices import pick_device, usable_cores
from gaze.training.frames import select_trials


def make_finetuner(
    policy: PolicySource,
    data: str | Path | Sequence[Trial] = (),
    recipe: FinetuneRecipe = FinetuneRecipe(),
    *,
    device: str = "auto",
    seed: int = 0,
    **keywords: Any,
) -> FinetunePPO:
    """A ``FinetunePPO`` that starts as the policy, on games shaped for practice. Other keywords go to ``PPO``.

    ``data`` is the person's play, from which it takes gauges and states to start from.
    """
    start, recipe = to_player(policy), recipe.on(pick_device(device).type)
    start = start.cooled(1 / start.provenance.get("temperature", 1))  # A cooled policy would not explore.
    trials = select_trials(data, start.game)[0] if data and not recipe.from_scratch else []
    trials = [trial for trial in trials if trial.part != "test"]
    lessons = take_lessons(trials, start.world, start.pipeline, gauges=recipe.gauges, starts=recipe.human_starts > 0)
    torch.manual_seed(seed)
    start = grown(untrained(start) if recipe.from_scratch else start, recipe.frames, lessons.gauges).cpu()
    human, own = recipe.human_starts, recipe.own_starts
    cores = usable_cores()
    env = make_vec_env(
        start,
        recipe.n_envs,
        wrapper=partial(Practice, world=start.world, starts=lessons.starts, human=human, own=own),
        vec_env_cls=partial(ProcessVecEnv, processes=cores if cores > 1 else 0),
        device=str(pick_device(device)),
        fast=True,
    )
    shared = {name: getattr(recipe, name) for name in ("n_steps", "n_epochs", "gamma", "clip_range")}
    shared["batch_size"] = min(recipe.batch_size, recipe.n_envs * recipe.n_steps)
    shared.update(ent_coef=recipe.entropy, vf_coef=recipe.value_weight)
    settings = {**shared, "device": device, "seed": seed, **keywords}
    model = make_model(FinetunePPO, start, env=env, recipe=recipe, **settings)
    model.clone, model.typical_reward = start, lessons.typical_reward
    model.late_power = fitting_power(lessons.rewards, recipe.reward_power, recipe.large_share)
    return model
