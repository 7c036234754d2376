import gymnasium as gym
import numpy as np
import pytest
import torch
from study_code import Dot

from envs.atari.games import MIRRORED
from envs.atari.protocol import Protocol
from envs.errors import UserError
from envs.trials.search import open_trial
from envs.worlds import world_named
from gaze.training.frames import FrameSet
from wrappers import Distractors, Pipeline, PreviousAction


class Blank(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (210, 160, 3), np.uint8)

    def __init__(self, actions=gym.spaces.Discrete(18), fps=60):
        self.action_space, self.metadata = actions, {"render_fps": fps}
        self.frame = np.zeros((210, 160, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        return self.frame, {}

    def step(self, action):
        return self.frame, 0, False, False, {}


def test_recorded_and_live_frames_show_the_same_previous_action(trial_path):
    pipeline = Pipeline(confounders=("previous-action",))
    frames, clean = (FrameSet([open_trial(trial_path)], each) for each in (pipeline, Pipeline()))
    env = pipeline.make_env("seaquest", Protocol(sticky=0, noop_max=0))
    env.reset(seed=0)
    live = [env.step(action)[0]["image"] for action in frames.actions[:400:4]]
    # The person changes action at frame 170, between two of the policy's decisions; the panel is what must agree.
    recorded, plain = (each.gather(torch.arange(4, 401, 4), ["image"])["image"].numpy() for each in (frames, clean))
    panel = np.s_[:, -1, 76:, 35:49]
    assert np.flatnonzero((np.array(live)[panel] != recorded[panel]).any(axis=(1, 2))).tolist() == [42]
    assert len(np.unique(recorded[panel], axis=0)) == 3 and np.array_equal(recorded[:, :, :74], plain[:, :, :74])


def test_every_action_has_its_own_picture_and_a_joysticks_holds_in_a_mirror():
    joystick, keys = PreviousAction(Blank()), PreviousAction(Blank(gym.spaces.Discrete(5, start=2)))
    pictures = np.array([joystick.step(action)[0] for action in range(18)], int)
    assert len(np.unique(pictures, axis=0)) == 18 and np.abs(pictures[:, :, ::-1] - pictures[list(MIRRORED)]).max() <= 1
    assert len({keys.step(action)[0].tobytes() for action in range(2, 7)}) == 5 and not joystick.unwrapped.frame.any()
    dot = PreviousAction(Dot())
    dot.reset(seed=0)
    assert np.all(np.diff([int(dot.step(np.array([push]))[0][28:, 13:19].sum()) for push in (-1, 0, 0.5, 1)]) > 0)


def test_distractors_follow_the_seed_and_the_clock_and_not_the_actions():
    def film(fps, seed, action):
        env = Distractors(Blank(fps=fps))
        env.reset(seed=seed)
        return np.array([env.step(action)[0] for _ in range(fps)][fps // 15 - 1 :: fps // 15])

    assert np.array_equal(film(60, 1, action=3), film(15, 1, action=4))
    assert not np.array_equal(film(15, 1, 0), film(15, 2, 0)) and len(np.unique(film(15, 1, 0), axis=0)) == 15


def test_distractors_change_no_game():
    def rewards(env):
        env.reset(seed=3)
        return [env.step(action)[1] for action in np.random.default_rng(0).integers(18, size=150)]

    plain = rewards(world_named("ms_pacman").make(frame_skip=4))
    assert sum(plain) > 0 and rewards(Distractors(world_named("ms_pacman").make(frame_skip=4))) == plain


def test_cached_distractors_never_jump(trial_path):
    image = FrameSet([open_trial(trial_path)], Pipeline(confounders=("distractors",))).prepared[0].planes["image"]
    change = np.abs(np.diff(image[:450].astype(int), axis=0)).sum(axis=(1, 2, 3))
    assert change[255] < 1.5 * np.median(change[240:270])  # The cache is written in chunks of 256.


@pytest.mark.parametrize("name", ["not_imported:Wrapper", "builtins:print"])
def test_a_stored_name_imports_nothing_and_calls_only_wrappers(name):
    with pytest.raises(UserError, match=r"--import|must be a subclass"):
        Pipeline(confounders=(name,)).wrap(Blank())
