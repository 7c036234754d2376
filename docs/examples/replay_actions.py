"""Turn a log of a game's actions into a trial: python replay_actions.py GAME ACTIONS.csv FOLDER

The table has a column ``action``, with ALE's id for each frame from the moment that the console is switched on.
"""

import csv
import sys
from pathlib import Path

import gymnasium as gym

from wrappers import RecordTrial


def record(game, log, folder):
    """Return the score."""
    game = gym.make("gazegym/Atari-v0", game=game, frame_skip=1, max_of_two=False, sticky=0, noop_max=0)
    with Path(log).open(encoding="utf-8-sig") as table, RecordTrial(game, folder) as env:
        env.reset(seed=0)
        return sum(env.step(int(row["action"]))[1] for row in csv.DictReader(table))


if __name__ == "__main__":
    print(f"The log scored {record(*sys.argv[1:]):g}.")
