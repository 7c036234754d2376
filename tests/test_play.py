import numpy as np
import pytest
import torch

from agents.play import play
from agents.player import BUNDLED, Player
from agents.playing import compiled as compiling
from agents.playing.compiled import compiled
from envs.atari.env import AtariEnv
from envs.atari.protocol import Protocol
from envs.errors import UserError
from evaluate.scores import score
from gaze.model import GazeModel
from gaze.storage.checkpoint import bundled_names

SHORT = Protocol(max_frames=600)


def test_a_function_scores_what_a_plain_loop_does():
    def act(frame):
        return (13, 11, 12)[int(frame.sum()) % 3]

    env, expected = AtariEnv("seaquest", max_frames=1_500), []
    for seed in (7, 8):
        frame, rewards = env.reset(seed=seed)[0], []
        while not any((step := env.step(act(frame)))[2:4]):
            frame = step[0]
            rewards.append(step[1])
        expected.append(sum(rewards) + step[1])
    assert play(act, 2, game="Seaquest", seed=7, protocol=Protocol(max_frames=1_500)).scores == expected != [0, 0]
    with pytest.raises(UserError, match="Add game="):
        play(act, 1)


def test_batched_play_equals_the_players_own_loop_with_more_games_than_seats(monkeypatch):
    monkeypatch.setattr("agents.play.BATCH", {"cpu": 2})
    player, watched = Player.load("ms_pacman-bc"), []
    env, expected = player.make_env(SHORT), []
    for seed in range(3):
        observation, dice, score, over = env.reset(seed=seed)[0], np.random.default_rng([seed, 1]), 0, False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(player.act(observation, generator=dice))
            score, over = score + reward, terminated or truncated
        expected.append(score)
    games = play(player.act, 3, protocol=SHORT, workers=1, watch=lambda *shown: watched.append(shown[3]))
    assert games.scores == expected and watched == sorted(watched) and 0 < watched[-1] <= expected[0]


def distance(player, quick):
    """The mean total variation between their actions, on frames that neither has seen."""
    env, frames = player.make_env(), []
    observation = env.reset(seed=0)[0]
    for _ in range(300):
        frames.append((observation := env.step(player.act(observation))[0])["image"])
    batch = {"image": torch.tensor(np.stack(frames[::2]))}
    apart = quick({**batch, "mask": quick.mask(batch)}).softmax(dim=1) - player(batch).softmax(dim=1)
    return apart.abs().sum(dim=1).mean() / 2


@pytest.mark.parametrize("name", bundled_names(BUNDLED))
def test_a_bundled_policy_comes_compiled_and_acts_alike(name, monkeypatch):
    monkeypatch.setattr(compiling, "_compile", lambda *_: pytest.fail("Run python -m agents.playing.compiled"))
    player = Player.load(name)
    assert 0 < distance(player, compiled(player)) < 0.02


def test_a_users_checkpoint_is_not_hidden_by_a_bundled_one_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = Player.load("seaquest-bc")
    own.provenance = {"mine": True}
    for name in ("seaquest-ppo", "seaquest"):
        own.save(name)
    (tmp_path / "seaquest-bc").mkdir()
    named, default = (score("seaquest", 1, policy, protocol=SHORT) for policy in ("seaquest-ppo", None))
    assert named["provenance"] == {"mine": True}
    assert default["provenance"]["rl_steps"] and default["policy"] == "seaquest-ppo"
    # Neither an empty folder nor a checkpoint of another kind is in the way.
    assert Player.load("seaquest-bc").game == GazeModel.load("seaquest").game == "seaquest"


def test_other_weights_are_compiled_anew_and_a_game_depends_on_its_seed_alone():
    player = Player.load("seaquest-bc")
    player.policy.head.bias.data[::2] += 2
    quick = compiled(player)
    assert 0 < distance(player, quick) < 0.02
    longer = Protocol(max_frames=1_000)
    together = play(quick, 5, protocol=longer, workers=2).scores
    assert together[3:] == play(compiled(player), 2, seed=3, protocol=longer).scores and len(set(together)) > 1
