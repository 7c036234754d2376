import re
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv

from agents.player import BUNDLED, Player
from agents.playing.process_vec_env import ProcessVecEnv
from agents.sb3 import make_env, make_model, make_ppo, make_vec_env, to_player
from envs.atari.env import AtariEnv
from envs.atari.protocol import Protocol
from envs.errors import UserError
from support import ROOT, environment

SMALL = {"n_steps": 32, "batch_size": 32, "n_epochs": 2, "ent_coef": 0.01}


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


def test_processes_play_the_same_games_as_sb3s_own_loop():
    seen = []
    for vec_env_cls in (DummyVecEnv, partial(ProcessVecEnv, processes=0), partial(ProcessVecEnv, processes=2)):
        env = make_vec_env("seaquest-bc", 3, seed=5, protocol=Protocol(max_frames=200), vec_env_cls=vec_env_cls)
        env.reset()
        steps = [env.step(np.array([5, 11, 13])) for _ in range(60)]
        last = [info["terminal_observation"] for step in steps for info in step[3] if info.get("TimeLimit.truncated")]
        seen.append([np.stack([step[part] for step in steps]) for part in range(3)] + [np.stack(last)])
        assert env.get_attr("frame_skip", 2) == [4]
        env.close()
    assert all(np.array_equal(ours, theirs) for run in seen[1:] for ours, theirs in zip(run, seen[0]))


def test_the_examples_in_the_manual_run(tmp_path, monkeypatch):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "sb3.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec("".join(examples), names := {})
    assert names["mean"] > 0 and Player.load(tmp_path / "runs" / "tuned").provenance["rl_steps"] > 0
    assert [point["step"] for point in names["checks"].curve] == [0, 512] and Player.load("runs/best").frames == 2
