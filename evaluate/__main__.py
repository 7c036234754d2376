"""Score policies and gaze models, and run studies."""

from envs.common.cli import run
from evaluate.cli.gaze import gaze
from evaluate.cli.play import play
from evaluate.cli.study import study

if __name__ == "__main__":
    run("evaluate", {"gaze": gaze, "study": study}, default=play)
