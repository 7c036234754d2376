"""What a user might bring to a study: an environment, a method, a confounder, and play to learn from."""

import gymnasium as gym
import numpy as np

from agents.method import BaseMethod
from envs.recording.writer import TrialWriter
from envs.trials.frames import encode
from envs.trials.trial import Facts
from envs.worlds import world_named


class Dot(gym.Env):
    """Push a dot to the middle of a line. It is quick, and its actions are continuous."""

    observation_space = gym.spaces.Box(0, 255, (32, 32, 3), np.uint8)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def _frame(self):
        frame = np.zeros((32, 32, 3), np.uint8)
        frame[self.y - 2 : self.y + 2, round(self.x) - 2 : round(self.x) + 2] = 255
        return frame

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.y = self.np_random.uniform(2, 30), int(self.np_random.integers(4, 24))
        return self._frame(), {}

    def step(self, action):
        self.x = float(np.clip(self.x + action[0], 2, 30))
        return self._frame(), 1 - abs(self.x - 16) / 16, False, False, {}


DOT = "StudyDot-v0"
if DOT not in gym.registry:
    gym.register(DOT, Dot, max_episode_steps=12)


class Negative(BaseMethod):
    def views(self, image, mask):
        return [255 - image]


class Red(gym.ObservationWrapper):
    def observation(self, observation):
        return observation | np.uint8([128, 0, 0])


def write_dots(folder, episodes=20, seed=0, gaze=True):
    """A player who pushes the right way, and watches the dot."""
    env = Dot()
    with TrialWriter(folder, Facts.of(world_named(DOT))) as writer:
        for episode in range(episodes):
            frame = env.reset(seed=1_000 * seed + episode)[0]
            for _ in range(12):
                action, look = np.clip([16 - env.x], -1, 1), np.array([[env.x, env.y]] * gaze).reshape(-1, 2)
                png, (frame, reward, *_) = encode(frame), env.step(action)
                writer.add(png, (episode, np.nan, 33, reward, action), look)
    return writer.path
