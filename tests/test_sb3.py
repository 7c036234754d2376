import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv

from agents.finetuning import job as finetuning
from agents.finetuning.anchor import start_states
from agents.finetuning.practice import Practice
from agents.finetuning.recipe import FinetuneRecipe
from agents.player import BUNDLED, Player
from agents.sb3 import make_env, make_model, make_ppo, make_vec_env, to_player
from envs.atari.env import AtariEnv
from envs.atari.protocol import Protocol
from envs.errors import UserError
from envs.trials.search import open_trial
from support import ROOT, environment

SMALL = {"n_steps": 32, "batch_size": 32, "n_epochs": 2, "ent_coef": 0.01}
TINY = FinetuneRecipe(n_envs=2, n_steps=16, batch_size=32, n_epochs=1, warm_up=32, validation_games=1)


def observations(policy, steps=45):
    env = make_vec_env(policy, 2, seed=0)
    env.reset()
    return np.concatenate([env.step(np.array([5, 11]))[0] for _ in range(steps)][-8:])


def odds(model, batch):
    return model.policy.get_distribution(model.policy.obs_to_tensor(batch)[0]).distribution.probs.detach()


@pytest.mark.parametrize("policy", ["seaquest-bc", "ms_pacman-bc"])
def test_ppo_starts_with_the_clones_action_distribution(policy):
    model, player, env = make_ppo(policy, n_envs=2), Player.load(policy), make_env(policy)
    env.reset(seed=0)
    own = [env.step(5)[0] for _ in range(45)][-8:]
    expected = player({"image": torch.tensor(np.stack([each["image"] for each in own]))}).softmax(dim=1)
    assert type(model) is PPO and torch.allclose(odds(model, observations(policy)[::2]), expected, atol=2e-3)


def test_at_learning_rate_zero_nothing_moves_or_is_clipped():
    model = make_ppo("seaquest-bc", n_envs=2, learning_rate=0, **SMALL).learn(128)
    assert model.logger.name_to_value["train/approx_kl"] < 1e-7
    assert model.logger.name_to_value["train/clip_fraction"] == 0


def test_a_saved_model_needs_no_checkpoint_and_its_gaze_network_stays_frozen(tmp_path):
    shutil.copytree(BUNDLED / "seaquest-bc", tmp_path / "clone")
    model = make_ppo(tmp_path / "clone", n_envs=2, learning_rate=1e-3, **SMALL).learn(64)
    model.save(tmp_path / "model.zip")
    shutil.rmtree(tmp_path / "clone")
    script = (
        "import sys, numpy as np; from stable_baselines3 import PPO; model = PPO.load(sys.argv[1]);"
        "from test_sb3 import *; np.save(sys.argv[2], odds(model, observations(model)))"
    )
    arguments = [sys.executable, "-c", script, tmp_path / "model.zip", tmp_path / "odds.npy"]
    subprocess.run(arguments, env=environment(), cwd=ROOT / "tests", check=True)
    assert np.allclose(np.load(tmp_path / "odds.npy"), odds(model, observations("seaquest-bc")), atol=1e-4)
    before, after = Player.load("seaquest-bc").state_dict(), to_player(model).state_dict()
    changed = {name.partition(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert "policy" in changed and "gaze" not in changed


def test_evaluate_policy_sees_unclipped_whole_games():
    env = make_vec_env("seaquest-bc", 2, seed=0, protocol=Protocol(max_frames=1200))
    scores, lengths = evaluate_policy(
        make_ppo("seaquest-bc", 2, seed=0), env, 2, deterministic=False, return_episode_rewards=True
    )
    assert min(scores) >= 20 and all(score % 10 == 0 for score in scores) and min(lengths) > 290


def test_the_mask_is_predicted_once_a_step_with_the_users_own_environment_and_callback():
    class Count(BaseCallback):
        def _on_step(self):
            return True

    model = make_ppo("seaquest-bc", env=DummyVecEnv([lambda: make_env("seaquest-bc")] * 3), **SMALL)
    batches, callback = [], Count()
    model.env.player.gaze.register_forward_hook(lambda _, __, maps: batches.append(len(maps)))
    model.learn(96, callback)
    assert callback.n_calls == 32 and batches == [3] * 33


@pytest.mark.parametrize(
    ("algorithm", "options"), [(A2C, {"ent_coef": 0.01}), (DQN, {"buffer_size": 100, "learning_starts": 8})]
)
def test_other_algorithms_start_as_the_clone_and_learn(algorithm, options):
    model, batch = make_model(algorithm, "seaquest-bc", 2, **options), observations("seaquest-bc")
    expected = odds(make_ppo("seaquest-bc", 2), batch).argmax(dim=1)
    assert model.predict(batch, deterministic=True)[0].tolist() == expected.tolist()
    stem = to_player(model).policy.trunk.stem.weight
    assert not torch.equal(to_player(model.learn(40)).policy.trunk.stem.weight, stem)


def test_an_environment_of_the_wrong_kind_is_explained():
    with pytest.raises(UserError, match="make_vec_env"):
        make_ppo("seaquest-bc", env=DummyVecEnv([lambda: AtariEnv("seaquest")]), **SMALL)


def test_practice_ends_at_a_lost_life_and_then_goes_on():
    env, lives = Practice(AtariEnv("seaquest")), []
    info = env.reset(seed=0)[1]
    while len(lives) < 5:
        lives.append(info["lives"])
        while not (step := env.step(13))[2]:
            assert step[1] in (0, 1)
        info = env.reset()[1]
    assert lives == [4, 3, 2, 1, 4]


def test_practice_can_start_from_the_persons_states(trial_path):
    trial = open_trial(trial_path)
    env = Practice(AtariEnv("seaquest"), states=start_states([trial], "seaquest")[3:4], share=1)
    assert np.array_equal(env.reset(seed=0)[0], trial.read().frame(121))


@pytest.mark.parametrize("with_data", [True, False])
def test_finetuning_warms_up_resumes_and_keeps_the_best(trial_path, tmp_path, monkeypatch, with_data):
    checked, rollout = [], finetuning._Run.rollout
    monkeypatch.setattr(AtariEnv, "_advance", lambda env, action: (env.ale.act(action) + 1, False, False))

    def scripted_play(player, *_, **__):
        checked.append(player)
        return type("Games", (), {"scores": [[100], [300], [200]][len(checked) - 1]})

    def stop_after_warm_up(run, steps):
        if run.model.num_timesteps == 32:
            raise KeyboardInterrupt
        rollout(run, steps)

    monkeypatch.setattr(finetuning, "play", scripted_play)
    monkeypatch.setattr(finetuning, "SAVE_SECONDS", 0)
    monkeypatch.setattr(finetuning, "CHECK_EVERY", (64, 64))
    monkeypatch.setattr("agents.finetuning.anchor.OWN_STEPS", 16)
    options = {"data": trial_path if with_data else None, "recipe": TINY}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(finetuning._Run, "rollout", stop_after_warm_up)
        finetuning.finetune("seaquest-bc", 128, tmp_path, **options)
    clone = Player.load("seaquest-bc")
    warmed = finetuning.under("model.", load_file(tmp_path / "progress.safetensors"))
    assert torch.equal(warmed["action_net.weight"], clone.policy.head.weight) and warmed["value_net.bias"].any()

    best = finetuning.finetune("seaquest-bc", 128, tmp_path, **options)
    assert [row.split(",")[:2] for row in (tmp_path / "curve.csv").read_text().split()[1:]] == [
        ["0", "100.0"],
        ["64", "300.0"],
        ["128", "200.0"],
    ]
    assert best.provenance["rl_steps"] == 64 and best.provenance["clone"]["name"] == "seaquest-bc"
    assert torch.equal(best.policy.head.weight, checked[1].policy.head.weight)
    assert not torch.equal(best.policy.head.weight, clone.policy.head.weight)
    with pytest.raises(UserError, match="is the policy to be fine-tuned"):
        finetuning.finetune(tmp_path, 64, tmp_path, recipe=TINY, overwrite=True)


def test_the_worked_example_in_the_manual_runs(tmp_path, monkeypatch):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "sb3.md").read_text(), re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    exec(example, names := {})
    assert names["mean"] > 0 and Player.load(tmp_path / "runs" / "tuned").provenance["rl_steps"] > 0
