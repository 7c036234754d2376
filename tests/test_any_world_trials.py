"""Trials of environments that are not ALE games: recording them, and Minari in both directions."""

import errno
import json
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.utils.env_checker import check_env

from envs.errors import UserError
from envs.inspection import inspect
from envs.minari_data.export import export_minari
from envs.recording.wrapper import RecordTrial
from envs.trials.env import TrialEnv
from envs.trials.recognise import one_game
from envs.trials.search import find_trials, open_trial
from envs.worlds import world_named
from support import write_trial


class Noise(gym.Env):
    """Random pictures. An episode ends after five steps, and gaze says which step it is."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}  # noqa: RUF012

    def __init__(self, continuous=True, rendered=False, render_mode=None):
        self.action_space = Box(-1, 1, (1, 2), np.float64) if continuous else Discrete(30, start=-1)
        self.observation_space = Box(0, 9, (1,)) if rendered else Box(0, 255, (34, 40, 3), np.uint8)
        self.rendered, self.render_mode, self.picture = rendered, render_mode, np.zeros((34, 40, 3), np.uint8)

    def show(self):
        self.picture[:] = self.np_random.integers(256, size=self.picture.shape)  # The same array every time.
        return np.float32([self.steps]) if self.rendered else self.picture, {"gaze": (20 + self.steps, 15)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show()

    def step(self, action):
        self.steps += 1
        observation, info = self.show()
        return observation, self.steps / 4, self.steps == 5, False, info

    def render(self):
        return self.picture


gym.register("RecordedNoise-v0", Noise)


def play(env, steps=12):
    env.reset(seed=0)
    env.action_space.seed(0)
    frames, actions = [], []
    for _ in range(steps):
        frames.append(env.unwrapped.picture.copy())
        actions.append(env.action_space.sample())
        if env.step(actions[-1])[2]:
            env.reset()
    return np.array(frames), np.array(actions)


def recorded(folder, **keywords):
    with RecordTrial(gym.make("RecordedNoise-v0", disable_env_checker=True, **keywords), str(folder)) as env:
        return play(env)


@pytest.mark.parametrize("keywords", [{}, {"continuous": False}, {"rendered": True}])
def test_a_recording_holds_each_frame_with_its_own_gaze_and_the_action_taken_on_it(tmp_path, keywords):
    frames, actions = recorded(tmp_path, **keywords)
    trial = open_trial(tmp_path)
    recording, world = trial.read(), trial.facts.world
    labels = recording.labels
    assert np.array_equal([*map(recording.frame, range(12))], frames)
    assert np.array_equal(
        labels.held_actions(), actions.reshape(12, 2).astype("f") if world.continuous else actions + 1
    )
    assert labels.samples[:, 0].tolist() == [20 + step % 5 for step in range(12)]
    assert labels.reward.tolist() == [(step % 5 + 1) / 4 for step in range(12)]
    assert labels.episode_starts().tolist() == [0, 5, 10] and trial.facts.terminated == (0, 1)
    assert (world.id, world.keywords, world.fps) == ("RecordedNoise-v0", keywords, 25)
    check_env(env := TrialEnv(recording), skip_render_check=True)
    assert env.action_space == world.actions and np.array_equal(
        env.reset(seed=0)[1]["action"], labels.action[0].astype("f")
    )
    assert json.loads(json.dumps(inspect(tmp_path)))["gaze_samples"] == 12


def test_a_recording_that_is_never_closed_opens_and_is_finished_in_the_end(tmp_path):
    env = RecordTrial(gym.make("RecordedNoise-v0", disable_env_checker=True), tmp_path)
    play(env)
    assert len(open_trial(tmp_path).read()) >= 10 and not open_trial(tmp_path).facts.complete
    del env
    assert len(open_trial(tmp_path).read()) == 12 and open_trial(tmp_path).facts.complete


def test_ctrl_c_in_the_middle_of_a_write_loses_one_frame_at_most(tmp_path):
    class Interrupting(list):
        def append(self, row):
            raise KeyboardInterrupt

    with RecordTrial(gym.make("RecordedNoise-v0", disable_env_checker=True), tmp_path) as env:
        play(env, 10)
        env._take.writer._rows = Interrupting()
        with pytest.raises(KeyboardInterrupt):
            play(env)
        play(env, 3)
    assert [len(trial.read()) for trial in find_trials(tmp_path)] == [10, 3]


def test_an_environment_that_resets_itself_is_recorded_by_episode(tmp_path):
    with RecordTrial(gym.wrappers.Autoreset(gym.make("RecordedNoise-v0", disable_env_checker=True)), tmp_path) as env:
        env.reset(seed=0)
        for _ in range(8):
            env.step(env.action_space.sample())
    labels = open_trial(tmp_path).read_labels()
    assert labels.episode_id.tolist() == [0] * 5 + [1] * 2 and labels.samples[:, 0].tolist() == [*range(20, 25), 20, 21]


def test_other_actions_are_not_pooled_and_a_trial_causes_no_import(tmp_path):
    recorded(tmp_path)
    recorded(tmp_path, continuous=False)
    with pytest.raises(UserError, match="separate folders"):
        one_game(find_trials(tmp_path), None)
    described = min(tmp_path.glob("*.json"))
    described.write_text(described.read_text().replace("RecordedNoise-v0", "this:Zen-v0"))
    trial = open_trial(described.with_suffix(".txt"))
    with pytest.raises(UserError, match="--import"):
        trial.facts.world.make()
    assert len(trial.read()) == 12 and "this" not in sys.modules


@pytest.fixture
def minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return pytest.importorskip("minari")


@pytest.mark.parametrize("keywords", [None, {"rendered": True}, {"continuous": False}])
def test_an_export_holds_everything_recovers_its_environment_and_is_read_again(minari, tmp_path, keywords, monkeypatch):
    monkeypatch.setattr("envs.minari_data.export._PIECE_BYTES", 10_000)
    write_trial(tmp_path / "a", frames=12, restart_at=5) if keywords is None else recorded(tmp_path / "a", **keywords)
    trial = open_trial(tmp_path / "a")
    export_minari([trial], "tests/play-v0")
    dataset, recording = minari.load_dataset("tests/play-v0"), trial.read()
    episodes, labels = list(dataset), recording.labels
    frames = np.concatenate([episode.observations[:-1] for episode in episodes])
    assert np.array_equal(frames, [*map(recording.frame, range(12))])
    assert np.array_equal(np.concatenate([episode.actions for episode in episodes]), labels.held_actions())
    offsets = episodes[1].infos["gaze_offsets"]
    assert np.array_equal(episodes[1].infos["gaze"][offsets[2] : offsets[3]], labels.gaze(7))
    assert (
        dataset.total_steps
        == sum(each["total_steps"] for each in dataset.storage.get_episode_metadata(range(len(episodes))))
        == 12
    )
    assert episodes[0].terminations[-1] and episodes[-1].truncations[-1]
    env = dataset.recover_environment()
    assert (env.observation_space, env.action_space) == (dataset.observation_space, dataset.action_space)
    assert keywords or np.array_equal(env.reset(seed=0)[0], frames[0])
    again = open_trial("tests/play-v0")
    assert (again.content, again.facts) == (trial.content, trial.facts)
    with pytest.raises(UserError, match="already exists"):
        export_minari([trial], "tests/play-v0")


@pytest.mark.filterwarnings("ignore")
def test_a_data_set_from_minaris_own_collector_is_read(minari, tmp_path):
    env = gym.make("ALE/Pong-v5", frameskip=2, max_episode_steps=3)
    env = minari.DataCollector(env, jpeg_encoding=False)
    frames = []
    for seed in (0, 1):
        frames += [env.reset(seed=seed)[0], env.step(2)[0], env.step(3)[0]]
        env.step(5)
    env.create_dataset("pong-v0")
    (trial,) = find_trials(tmp_path, "pong")
    recording = trial.read()
    assert (
        np.array_equal([*map(recording.frame, range(6))], frames) and recording.labels.action.tolist() == [2, 3, 5] * 2
    )
    assert recording.labels.episode_starts().tolist() == [0, 3]
    assert trial.facts.world.keywords == {"frameskip": 2, "max_episode_steps": 3}
    assert trial.facts.world.make().action_space == Discrete(6)


@pytest.mark.filterwarnings("ignore")
def test_a_data_set_that_names_no_environment_takes_the_given_one(minari):
    space, pictures = Noise().observation_space, np.zeros((3, 34, 40, 3), np.uint8)
    steps = {"actions": np.full((2, 1, 2), 0.5), "rewards": [0, 1], "terminations": [0, 1], "truncations": [0, 0]}
    episode = minari.data_collector.EpisodeBuffer(observations=pictures, infos={"gaze": np.full((3, 2), 20)}, **steps)
    minari.create_dataset_from_buffers("a-v0", [episode], observation_space=space, action_space=Noise().action_space)
    (trial,) = find_trials("a-v0", "RecordedNoise-v0")
    labels = trial.read().labels
    assert trial.facts.world == world_named("RecordedNoise-v0") and trial.facts.terminated == (0,)
    assert labels.action.tolist() == [[0.5, 0.5]] * 2 and labels.samples.tolist() == [[20, 20]] * 2


def test_an_export_to_a_full_disk_stops_before_it_writes(minari, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    recorded(tmp_path / "a")
    monkeypatch.setattr("os.posix_fallocate", full, raising=False)
    with pytest.raises(UserError, match="no room"):
        export_minari(find_trials(tmp_path / "a"), "play-v0", tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())
