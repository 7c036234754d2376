"""The command that scores a policy."""

import sys
from contextlib import redirect_stdout
from json import dumps
from pathlib import Path
from typing import Any

from envs.errors import check_range


def play(
    game: str,
    episodes: int = 10,
    policy: str | None = None,
    seed: int = 0,
    sticky: float | None = None,
    confounder: tuple[str, ...] | None = None,
    video: Path | None = None,
    watch: bool = False,
    exact: bool = False,
    json: bool = False,
    device: str = "auto",
    workers: int | None = None,
) -> None:
    """Score a policy on whole games.

    Args:
        game: Any usual spelling of an ALE game, or a Gymnasium id.
        episodes: How many games to play.
        policy: A bundled policy, a checkpoint folder, hf://USER/NAME, an SB3 zip, or random. Default: the game's best
            bundled one.
        seed: Game i is seeded with this plus i.
        sticky: The chance that a frame repeats the previous action. Default: 0.25 in an ALE game, else 0.
        confounder: Draw these on the frames; none for clean frames. Default: as in training.
        video: Write the first game, with the predicted gaze over it, to this MP4 or GIF.
        watch: Show the first game live in a window. Space pauses, and Esc closes it.
        exact: Play in PyTorch's float32. Default: on a CPU, a compiled form with action probabilities within 0.02.
        json: Print one JSON object.
        device: auto, cpu or cuda.
        workers: Processes that play. Default: one for each core.
    """
    check_range("--episodes", episodes, 1)
    check_range("--sticky", sticky or 0, 0, 1)
    from evaluate import scores

    options: dict[str, Any] = {"seed": seed, "sticky": sticky, "confounders": confounder, "device": device}
    with redirect_stdout(sys.stderr):  # An environment, or a library that draws it, may print.
        result = scores.score(game, episodes, policy, video=video, watch=watch, exact=exact, workers=workers, **options)
    print(dumps(result) if json else scores.describe(result))
