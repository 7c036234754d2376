"""PPO that improves a clone instead of wrecking it."""

import copy
from collections import defaultdict
from contextlib import nullcontext
from functools import cached_property
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv
from torch import distributions
from torch.nn import functional as F

from agents.finetuning.recipe import FinetuneRecipe
from agents.finetuning.revival import revive
from agents.finetuning.rewards import Rewards
from agents.finetuning.thinning import chances, draw
from agents.player import Player
from envs.errors import UserError
from gaze.hardware.devices import autocast, fast_dtype, one_thread
from gaze.hardware.graphs import Batch, Graphed
from gaze.networks.layers import output_layer
from gaze.recipes import Schedule
from gaze.training.core.optimiser import Optimiser
from gaze.training.core.step import Step

_FAINTEST_ANCHOR = 0.002
_FAINTEST_NOISE = 0.01  # Of an action's range.


def _spread(outputs: torch.Tensor, log_std: torch.Tensor | None) -> distributions.Distribution:
    """The distribution of actions. Checking its arguments would read them on the host, which no CUDA graph can."""
    if log_std is None:
        return distributions.Categorical(logits=outputs, validate_args=False)
    normal = distributions.Normal(outputs, log_std.exp(), validate_args=False)
    return distributions.Independent(normal, 1, validate_args=False)


def _divergence(outputs: torch.Tensor, clone: torch.Tensor, log_std: torch.Tensor | None) -> torch.Tensor:
    """Each row's KL from the clone's actions, as far as it depends on ``outputs``."""
    if log_std is None:
        return F.cross_entropy(outputs, clone.softmax(dim=1), reduction="none")
    return ((outputs - clone) / log_std.detach().exp()).square().sum(dim=1) / 2


class FinetunePPO(PPO):
    """PPO with shaped rewards, a warm-up for the critic, an anchor to the starting policy, and Muon.

    ``make_finetuner`` builds one. Rollouts stay on the device, and on a GPU each pass is a CUDA graph.
    """

    policy: Any
    clone: Player
    """The policy before the first update."""

    def __init__(self, *arguments: Any, recipe: FinetuneRecipe = FinetuneRecipe(), **keywords: Any) -> None:
        self.recipe, self.typical_reward, self.steps_trained = recipe, 1.0, 0
        self.widening: list[float] = []
        self.pace, self.late_power = 1.0, recipe.reward_power
        super().__init__(*arguments, **keywords)

    def _excluded_save_params(self) -> list[str]:
        remade = "optimiser", "_act", "_update", "_ask_clone", "_seen", "_rollout", "_widening"
        return [*super()._excluded_save_params(), *remade]

    @cached_property
    def optimiser(self) -> Optimiser:
        schedule = Schedule(learning_rate=self.recipe.learning_rate, muon_gain=self.recipe.muon_gain, weight_decay=0.01)
        output_layer(self.policy.action_net)
        output_layer(self.policy.value_net)
        return Optimiser(self.policy, schedule, self.device)

    @property
    def _tuned(self) -> int:
        """Steps since the clone, counting earlier runs."""
        return self.clone.provenance.get("rl_steps", 0) + self.steps_trained

    @property
    def _power(self) -> float:
        return self.late_power if self._tuned >= self.recipe.raise_at else self.recipe.reward_power

    @cached_property
    def rewards(self) -> Rewards:
        progress = self.recipe.progress * self.typical_reward**self._power
        return Rewards(self._power, self.gamma, progress, self.clone.pipeline.stack)

    @cached_property
    def _seen(self) -> torch.Tensor:
        shape = (self.n_steps + 1, self.n_envs, *self.observation_space.shape)  # type: ignore[misc]
        return torch.empty(shape, dtype=torch.uint8, device=self.device)

    @property
    def _log_std(self) -> torch.Tensor | None:
        if not hasattr(self.policy, "log_std"):
            return None
        return self.policy.log_std + self._widening if self.widening else self.policy.log_std

    @cached_property
    def _widening(self) -> torch.Tensor:
        return torch.tensor(self.widening, device=self.device)

    def _features(self, player: Player, observations: torch.Tensor) -> torch.Tensor:
        with autocast(self.device, fast_dtype(self.device)):
            return player.features(observations[:, :-1], observations[:, -1:]).float()

    def _forward(self, batch: Batch) -> Batch:
        features = self._features(self.policy.features_extractor.player, batch["observations"])
        with autocast(self.device, torch.float32):  # bfloat16 is too coarse for a ratio of probabilities.
            return {"outputs": self.policy.action_net(features), "values": self.policy.value_net(features)[:, 0]}

    @cached_property
    def _act(self) -> Graphed:
        return Graphed(torch.no_grad()(self._forward), self.device, graph=self.recipe.cuda_graph, rows=self.n_envs)

    @cached_property
    def _ask_clone(self) -> Graphed:
        clone = copy.deepcopy(self.clone).to(self.device).requires_grad_(False)

        def outputs(batch: Batch) -> Batch:
            return {"outputs": clone.policy.head(self._features(clone, batch["observations"]))}

        return Graphed(outputs, self.device, graph=self.recipe.cuda_graph)

    @cached_property
    def _update(self) -> Step:
        return Step(self.policy, self._loss, self.optimiser, self.device, self.recipe.cuda_graph, self.max_grad_norm)

    def _values(self, observations: Any) -> np.ndarray:
        return self._act({"observations": observations})["values"].cpu().numpy()

    def _check(self, values: torch.Tensor) -> None:
        if not values.isfinite().all():
            raise UserError(f"Fine-tuning diverged by step {self.num_timesteps:,}. Lower the learning rate.")

    def _widen(self, actions: torch.Tensor) -> None:
        """A clone's continuous actions are too steady to explore with. The noise that is added is for training only."""
        space: Any = self.action_space
        varied = actions.cpu().numpy().clip(space.low, space.high).std(axis=0)
        least = np.maximum(
            self.recipe.noise * varied, _FAINTEST_NOISE * np.nan_to_num(space.high - space.low, posinf=0)
        )
        self.widening = (actions.new_tensor(least).log() - self.policy.log_std.detach()).clamp(min=0).tolist()

    def learn(self, *arguments: Any, **keywords: Any) -> Self:
        """Beside a GPU, PyTorch's idle threads would spin on the cores that the games need."""
        with one_thread() if self.device.type == "cuda" else nullcontext():
            return super().learn(*arguments, **keywords)

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        self.policy.set_training_mode(False)
        callback.on_rollout_start()
        log_std = None if self._log_std is None else self._log_std.detach().cpu()
        kept: dict[str, list[Any]] = defaultdict(list)
        scores = []
        for step in range(n_rollout_steps):
            self._seen[step].copy_(torch.as_tensor(self._last_obs))
            outputs, values = (value.cpu() for value in self._act({"observations": self._seen[step]}).values())
            self._check(outputs)
            spread = _spread(outputs, log_std)
            actions = spread.sample()
            played, space = actions.numpy(), self.action_space
            played = played.clip(space.low, space.high) if isinstance(space, gym.spaces.Box) else played
            new_obs, rewards, dones, infos = env.step(played)
            self.num_timesteps += env.num_envs
            callback.update_locals(locals())
            if not callback.on_step():
                return False
            self._update_info_buffer(infos, dones)
            scores += [info["game_score"] for info in infos if "game_score" in info]
            # An episode that was cut off would have gone on earning what the critic expects.
            unearned = np.zeros(env.num_envs)
            if cut := [row for row in np.flatnonzero(dones) if infos[row].get("TimeLimit.truncated")]:
                unearned[cut] = self._values(np.stack([infos[row]["terminal_observation"] for row in cut]))
            rollout_buffer.values[step], rollout_buffer.episode_starts[step] = values.numpy(), self._last_episode_starts
            row = {"actions": actions, "log_odds": spread.log_prob(actions), "rewards": rewards, "dones": dones}
            for name, value in {**row, "unearned": unearned}.items():
                kept[name].append(value)
            self._last_obs, self._last_episode_starts = np.asarray(new_obs), dones
        self._seen[-1].copy_(torch.as_tensor(self._last_obs))
        self._finish_rollout(rollout_buffer, {name: np.stack(rows) for name, rows in kept.items()})
        if scores:
            self.logger.record("rollout/game_score", np.mean(scores))
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True

    def _finish_rollout(self, buffer: RolloutBuffer, kept: dict[str, np.ndarray]) -> None:
        counters = np.zeros((len(self._seen), self.n_envs, 0))
        if (gauges := self.policy.features_extractor.player.gauges) is not None:
            counters = torch.stack([gauges.read(seen[:, :-1]) for seen in self._seen])[..., gauges.paid].cpu().numpy()
        shaped = self.rewards(kept["rewards"], kept["dones"], counters)
        buffer.rewards[:] = shaped + self.gamma * kept["unearned"]
        buffer.compute_returns_and_advantage(torch.as_tensor(self._values(self._seen[-1])), kept["dones"][-1])
        learned = {"actions": kept["actions"], "log_odds": kept["log_odds"]}
        learned.update(advantages=buffer.advantages, returns=buffer.returns)
        self._rollout = {name: torch.as_tensor(v, device=self.device).flatten(0, 1) for name, v in learned.items()}

    def _loss(self, batch: Batch) -> Batch:
        outputs, values = self._forward(batch).values()
        spread, advantages = _spread(outputs, self._log_std), batch["advantages"]
        log_ratio = spread.log_prob(batch["actions"]) - batch["log_odds"]
        ratio, limit = log_ratio.exp(), self.recipe.clip_range
        terms = {
            "policy_gradient_loss": -torch.minimum(ratio * advantages, ratio.clamp(1 - limit, 1 + limit) * advantages),
            "entropy": spread.entropy(),
            "value_loss": (values - batch["returns"]).square(),
            "anchor_loss": _divergence(outputs, batch["clone"], self._log_std),
            "approx_kl": ratio - 1 - log_ratio,
            "clip_fraction": ((ratio - 1).abs() > limit).float(),
        }
        terms = {name: (value * batch["stands_for"]).mean() for name, value in terms.items()}
        learning, anchor = batch["weights"]
        improve = terms["policy_gradient_loss"] - self.ent_coef * terms["entropy"]
        return {
            "loss": learning * improve + self.vf_coef * terms["value_loss"] + anchor * terms["anchor_loss"],
            **terms,
        }

    def _weights(self) -> tuple[float, float, float]:
        """How far the learning rate has ramped up, the weight of PPO's own loss, and the anchor's."""
        recipe, rollout = self.recipe, self.n_steps * self.n_envs
        if recipe.from_scratch:
            return 1, 1, 0
        warm_up = min(recipe.warm_up, self._total_timesteps // 8)
        if self.steps_trained + rollout <= warm_up:
            return (self.steps_trained + rollout) / warm_up, 0, 1
        anchor = recipe.anchor * 0.5 ** (self._tuned / recipe.anchor_half_life)
        ramp = min(1, (self.steps_trained + rollout - warm_up) / (4 * warm_up + 1))
        return ramp, 1, anchor if anchor >= _FAINTEST_ANCHOR else 0

    def train(self) -> None:
        if self._log_std is not None and not self.widening:
            self._widen(self._rollout["actions"])  # The first rollout only shows how much each action varies.
            return
        ramp, learning, anchor = self._weights()
        fall = self.recipe.factor(self.num_timesteps - self.n_steps * self.n_envs, self._total_timesteps)
        self.optimiser.set_factor(factor := ramp * fall * self.pace)
        rollout, seen = self._rollout, self._seen[:-1]
        rollout["observations"], count = seen.flatten(0, 1), self.n_steps * self.n_envs
        size = min(self.batch_size, count)
        kept = size * max(1, int(self.recipe.keep * count / size))
        advantages = rollout["advantages"]
        odds = chances(advantages.cpu(), kept / count)
        rollout["stands_for"] = (kept / count / odds).float().to(self.device)
        rollout["advantages"] = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        weights = torch.tensor([learning, anchor], dtype=torch.float32, device=self.device)
        unasked = torch.zeros(size, self.clone.policy.head.out_features, device=self.device)
        totals: dict[str, Any] = defaultdict(float)
        for _ in range(self.n_epochs):
            for rows in draw(odds, kept).to(self.device).split(size):
                batch = {name: values[rows] for name, values in rollout.items()}
                clone = self._ask_clone({"observations": batch["observations"]})["outputs"] if anchor else unasked
                for name, value in self._update({**batch, "clone": clone, "weights": weights}).items():
                    totals[name] += value
        self._check(totals["loss"])
        self._n_updates += self.n_epochs
        self.steps_trained += count
        if self.recipe.revive_every and self.steps_trained % self.recipe.revive_every < count:
            revived = revive(self.policy, self.optimiser.idle(), lambda: self._forward(batch))
            self.logger.record("train/revived", revived)
        if self.rewards.power != self._power:
            del self.rewards  # The returns are about to have another spread.
        means = {name: float(total) / (self.n_epochs * (kept // size)) for name, total in totals.items()}
        self.pace = self.recipe.paced(self.pace, means["approx_kl"], fall * (learning and ramp == 1))
        for name, mean in means.items():
            self.logger.record(f"train/{name}", mean)
        self.logger.record("train/learning_rate", factor * self.recipe.learning_rate)
        self.logger.record("train/anchor", anchor)
