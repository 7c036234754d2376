"""Score policies and gaze models, and run studies."""

from envs.common.cli import Command, run
from evaluate.cli.folds import folds
from evaluate.cli.footage import footage
from evaluate.cli.gaze import gaze
from evaluate.cli.play import play
from evaluate.cli.policies import attention, compare
from evaluate.cli.study import report, study

COMMANDS: dict[str, Command] = {
    "gaze": gaze,
    "attention": attention,
    "compare": compare,
    "study": study,
    "report": report,
    "footage": footage,
    "folds": folds,
}

if __name__ == "__main__":
    run("evaluate", COMMANDS, default=play)
