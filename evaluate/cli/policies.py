"""The commands that look into trained policies."""

from json import dumps
from pathlib import Path
from typing import Literal


def attention(
    game: str | None = None,
    policy: str | None = None,
    data: Path | None = None,
    by: Literal["gradient", "perturbation"] = "gradient",
    frames: int | None = None,
    confounder: tuple[str, ...] | None = None,
    video: Path | None = None,
    json: bool = False,
    device: str = "auto",
    seed: int = 0,
) -> None:
    """Map where a policy looks in recorded play, and score that against people's gaze.

    Args:
        game: The game. Default: the policy's own.
        policy: A bundled policy, a checkpoint folder or an SB3 agent's zip. Default: the game's best bundled one.
        data: A trial, a game's folder or zip, or a data set. Default: the downloads.
        by: Blur each place in turn and see how the policy's output moves, or estimate that from one gradient.
        frames: The most frames to score, evenly spread. Default: 2,000 by gradient and 200 by perturbation.
        confounder: Draw these on the frames; none for clean frames. Default: as in the policy's training.
        video: Film the person's gaze beside the policy's map, to this MP4 or GIF.
        json: Print one JSON object.
        device: auto, cpu or cuda.
        seed: Seeds the untrained network.
    """
    from evaluate.attention.command import describe, score_attention

    result = score_attention(
        policy, game, data, by=by, most=frames, confounders=confounder, video=video, device=device, seed=seed
    )
    print(dumps(result) if json else describe(result))


def compare(
    policies: tuple[str, ...],
    /,
    game: str | None = None,
    episodes: int = 30,
    confounder: tuple[str, ...] | None = None,
    out: Path | None = None,
    json: bool = False,
    device: str = "auto",
    workers: int | None = None,
    seed: int = 0,
) -> None:
    """Play trained policies on the same games, and compare each with the first.

    Args:
        policies: Each is what --policy takes. For several training seeds of one method, join them with commas, or
            give the folder that holds them.
        game: The game. Default: the policies' own.
        episodes: Games that each policy plays.
        confounder: Draw these on the frames; none for clean frames. Default: as in each policy's training.
        out: Also write the table, a plot and the learning curves to this HTML file.
        json: Print one JSON object.
        device: auto, cpu or cuda.
        workers: Processes that play. Default: one for each core.
        seed: Game i is seeded with this plus i.
    """
    from evaluate import comparison

    result = comparison.compare(
        policies, game, episodes, confounders=confounder, out=out, device=device, workers=workers, seed=seed
    )
    print(dumps(result) if json else comparison.describe(result))
