"""Record a scripted driver on CarRacing-v3: python car_racing.py FOLDER [EPISODES] [FIRST_SEED]

It reads the track from the simulator, and "looks" at the point that it steers for. That is invented data: it tries
the tools out, and says nothing about people's gaze.
"""

import sys

import gymnasium as gym
import numpy as np

from wrappers import RecordTrial

CAR_PIXEL, PIXELS_PER_UNIT = np.array([48, 72]), np.array([1.555, -1.944])


def ahead(env, tiles):
    """The middle of the road, some tiles on, as seen from the car: to its right, and in front of it."""
    car, road = env.unwrapped.car.hull, np.array(env.unwrapped.track)[:, 2:]
    nearest = np.linalg.norm(road - car.position, axis=1).argmin()
    return np.array(car.GetLocalPoint(tuple(road[(nearest + tiles) % len(road)])))


def drive(env):
    turn, bend = np.arctan2(*ahead(env, 4)), abs(np.arctan2(*ahead(env, 9)))
    spare = 62 - 30 * min(1, 1.5 * bend) - env.unwrapped.car.hull.linearVelocity.length
    gas = np.clip(spare / 15, 0, 0.6) * max(0, 1 - 2 * abs(turn))
    return np.array([np.clip(0.8 * turn, -1, 1), gas, np.clip(-spare / 25, 0, 0.6)], np.float32)


class LookAhead(gym.Wrapper):
    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, {**info, "gaze": CAR_PIXEL + PIXELS_PER_UNIT * ahead(self.env, 4)}


def record(folder, episodes=10, first_seed=1000, **keywords):
    """Return each episode's score."""
    scores = []
    with RecordTrial(LookAhead(gym.make("CarRacing-v3", **keywords)), folder, pointer="script") as env:
        for seed in range(first_seed, first_seed + episodes):
            env.reset(seed=seed)
            scores.append(0.0)
            over = False
            while not over:
                _, reward, terminated, truncated, _ = env.step(drive(env))
                scores[-1] += reward
                over = terminated or truncated
    return scores


if __name__ == "__main__":
    scores = record(sys.argv[1], *map(int, sys.argv[2:]))
    print(f"The scripted driver scored {np.mean(scores):.0f} over {len(scores)} episodes.")
