import gymnasium as gym
import numpy as np


class Chase(gym.Env):
    """Steer the white square onto the green one."""

    metadata = {"render_modes": [], "render_fps": 10, "mirror": [-1, 1]}  # noqa: RUF012
    observation_space = gym.spaces.Box(0, 255, (48, 48, 3), np.uint8)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(3, 45, (2, 2))
        return self.see()

    def step(self, action):
        self.place = np.clip(self.place + 2 * action, 3, 45)
        frame, info = self.see()
        return frame, float(np.linalg.norm(self.place - self.goal) < 5), False, False, info

    def see(self):
        frame = np.zeros((48, 48, 3), np.uint8)
        for (x, y), colour in ((self.goal, (0, 255, 0)), (self.place, (255, 255, 255))):
            frame[round(y) - 3 : round(y) + 3, round(x) - 3 : round(x) + 3] = colour
        return frame, {"gaze": self.goal.copy()}


gym.register("Chase-v0", Chase, max_episode_steps=20)
