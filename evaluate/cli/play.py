"""The command that scores a policy."""

from json import dumps
from pathlib import Path

from envs.errors import check_range


def play(
    game: str,
    episodes: int = 10,
    policy: str | None = None,
    seed: int = 0,
    sticky: float = 0.25,
    video: Path | None = None,
    json: bool = False,
    device: str = "auto",
    workers: int | None = None,
) -> None:
    """Score a policy on whole games.

    Args:
        game: Any usual spelling of an ALE game.
        episodes: How many games to play.
        policy: A bundled policy or a checkpoint folder. Default: the game's best bundled one.
        seed: Game i is seeded with this plus i.
        sticky: The chance that an emulator frame repeats the previous action.
        video: Write the first game, with the predicted gaze over it, to this MP4 or GIF.
        json: Print one JSON object.
        device: auto, cpu or cuda.
        workers: Processes that play. Default: one for each core.
    """
    from envs.atari.games import game_id
    from envs.atari.protocol import Protocol

    game, protocol = game_id(game), Protocol(sticky=sticky)
    check_range("--episodes", episodes, 1)
    from evaluate import scores

    result = scores.score(
        game, episodes, policy, seed=seed, protocol=protocol, video=video, device=device, workers=workers
    )
    print(dumps(result) if json else scores.describe(result))
