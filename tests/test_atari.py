import ale_py
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from envs.atari.env import AtariEnv
from envs.atari.games import ACTIONS, game_id
from envs.errors import UserError
from evaluate.published import PAPER_POLICY

gym.register_envs(ale_py)


def rollout(env, seed, actions):
    env.reset(seed=seed)
    return [env.step(action)[0].tobytes() for action in actions]


def test_frames_and_rewards_equal_ales_own_environment():
    ours = AtariEnv("ms_pacman", sticky=0, noop_max=0)
    theirs = gym.make("ALE/MsPacman-v5", frameskip=1, repeat_action_probability=0, full_action_space=True)
    assert np.array_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    assert list(ACTIONS) == theirs.unwrapped.get_action_meanings()
    total = 0
    for action in np.random.default_rng(0).integers(18, size=200):
        frame, reward, *_ = ours.step(action)
        steps = [theirs.step(action) for _ in range(4)]
        assert np.array_equal(frame, np.maximum(steps[2][0], steps[3][0]))
        assert reward == sum(step[1] for step in steps)
        total += reward
    assert total >= 20


def test_a_game_depends_on_its_seed_and_not_on_earlier_games():
    actions, used = np.random.default_rng(0).integers(18, size=120), AtariEnv("seaquest")
    other = rollout(used, 1, actions)
    assert rollout(used, 2, actions) == rollout(AtariEnv("seaquest"), 2, actions) != other


def test_a_quarter_of_the_frames_repeat_the_previous_action():
    env, played = AtariEnv("freeway", frame_skip=1), []
    env.reset(seed=0)

    class Spy:
        def __getattr__(self, name, ale=env.ale):
            return (lambda action: played.append(action) or ale.act(action)) if name == "act" else getattr(ale, name)

    env.ale = Spy()
    env.step(2)
    for _ in range(3000):
        env.step(7 - (played[-1] or 2))
    assert np.mean(np.diff(played) == 0) == pytest.approx(0.25, abs=0.025)


def test_no_op_starts_and_the_frame_cap():
    env = AtariEnv("freeway", max_frames=100)
    starts = {env.reset(seed=seed)[1]["frames"] for seed in range(80)}
    assert max(starts) <= 30 and len(starts) > 20
    while not (step := env.step(0))[3]:
        assert not step[2]
    assert step[4]["frames"] == 100


def test_vectorised_games_equal_single_ones():
    games = gym.make_vec("gazegym/Atari-v0", 2, game="seaquest")
    games.reset(seed=5)
    together = [games.step(np.array([5, 11]))[0][1].tobytes() for _ in range(60)]
    assert together == rollout(AtariEnv("seaquest"), 6, [11] * 60)


def test_it_is_a_valid_environment():
    check_env(gym.make("gazegym/Atari-v0", game="seaquest").unwrapped)


@pytest.mark.parametrize(
    "spelling", ["ms_pacman", "MsPacman", "ms-pacman", "ALE/MsPacman-v5", "MsPacmanNoFrameskip-v4"]
)
def test_spellings(spelling):
    assert game_id(spelling) == "ms_pacman"


def test_an_unknown_game_gets_a_suggestion():
    with pytest.raises(UserError, match="Did you mean seaquest"):
        game_id("seaqest")


@pytest.mark.parametrize("game", PAPER_POLICY)
def test_each_of_the_papers_games_plays_to_its_end(game):
    env, random = AtariEnv(game, max_of_two=False), np.random.default_rng(0)
    env.reset(seed=0)
    while not any((step := env.step(random.integers(18)))[2:4]):
        pass
    assert step[2] and 100 < step[4]["frames"] < 108_000


def test_other_libraries_atari_wrappers_run_on_our_game():
    from stable_baselines3.common.env_util import make_atari_env

    options = {"game": "breakout", "frame_skip": 1, "max_of_two": False, "sticky": 0, "noop_max": 0}
    theirs = gym.wrappers.AtariPreprocessing(gym.make("gazegym/Atari-v0", **options), noop_max=0)
    theirs.reset(seed=0)
    assert [theirs.step(1) for _ in range(3)][-1][4]["frames"] == 12
    fired = make_atari_env("gazegym/Atari-v0", seed=0, env_kwargs=options)
    fired.reset()
    assert any(fired.step([0])[2][0] for _ in range(100)), "FireResetEnv serves the ball, so a life is soon lost"


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_an_ordinary_sb3_agent_chooses_here_what_it_chooses_in_sb3(tmp_path, monkeypatch, algorithm):
    import stable_baselines3
    import torch
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    from agents.playing.outsiders import load_agent

    env = VecFrameStack(make_atari_env("ALE/Breakout-v5", env_kwargs={"frameskip": 1}), 4)
    options = {"features_extractor_kwargs": {"features_dim": 8}, "net_arch": [8], "activation_fn": torch.nn.ELU}
    small = {"buffer_size": 1} if algorithm == "DQN" else {"n_steps": 64}
    model = getattr(stable_baselines3, algorithm)("CnnPolicy", env, seed=0, policy_kwargs=options, **small)
    model.save(tmp_path / "agent.zip")
    monkeypatch.delattr("cloudpickle.loads")
    agent = load_agent(tmp_path / "agent.zip", "breakout")
    images = torch.randint(256, (16, 4, 84, 84), dtype=torch.uint8)
    outputs = agent({"image": images})
    theirs = model.q_net(images) if algorithm == "DQN" else model.policy.get_distribution(images).distribution.logits
    assert torch.allclose(outputs.softmax(1), theirs.softmax(1), atol=1e-6)
    meanings = env.envs[0].unwrapped.get_action_meanings()
    assert [ACTIONS[action] for action in agent.action_head.best(torch.eye(4))] == meanings
    with pytest.raises(UserError, match="has 4 actions, and pong has 6"):
        load_agent(tmp_path / "agent.zip", "pong")
