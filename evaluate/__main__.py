"""Score policies and gaze models, and run studies."""

from json import dumps
from pathlib import Path

from envs.cli import run
from envs.errors import UserError, check_range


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


def gaze(
    model: str | None = None,
    data: Path | None = None,
    game: str | None = None,
    maps: Path | None = None,
    objects: bool = False,
    boxes: Path | None = None,
    detector: str = "facebook/detr-resnet-50",
    figures: Path | None = None,
    backbone: str | None = None,
    json: bool = False,
    device: str = "auto",
    seed: int = 0,
) -> None:
    """Score predicted gaze against people's, on recorded play or driving clips.

    Args:
        model: A bundled gaze model or a checkpoint folder.
        data: A trial, a game's folder or zip, a data set, or a folder of driving clips. Default: the downloads.
        game: Which game to take, if the data has several and the model names none.
        maps: Driving only: instead of a model, a folder with anyone's maps for each clip.
        objects: Driving only: detect cars, traffic lights and people, and report which are attended.
        boxes: Driving only: the same, from your own table of boxes.
        detector: The DETR model for --objects, as a Hugging Face name or a folder.
        figures: Driving only: a folder for the figures.
        backbone: A local copy of the driver model's backbone, for a machine without a network.
        json: Print one JSON object.
        device: auto, cpu or cuda.
        seed: Accepted as by every command; scoring draws nothing that it could change.
    """
    if (model is None) == (maps is None):
        raise UserError("Give either --model or --maps.")
    from envs.driving.dataset import split_folders
    from gaze.model import GazeModel

    loaded = GazeModel.load(model, device, backbone=backbone) if model else None
    if data and split_folders(data):
        from evaluate.driving.command import score_driving
        from evaluate.driving.scores import describe

        predictions = loaded or maps or Path()
        result = score_driving(
            data, predictions, boxes=boxes, detector=detector if objects else None, figures=figures, device=device
        )
    elif loaded is None or loaded.is_driver or objects or boxes or figures:
        raise UserError(f"This needs driving clips, and --data ({data}) has no fixations.csv or camera_videos folder.")
    else:
        from evaluate.game_gaze import describe, score_model

        result = score_model(loaded, data, game)
    print(dumps(result) if json else describe(result))


def study(
    out: Path,
    data: Path | None = None,
    game: tuple[str, ...] = (),
    quick: bool = False,
    method: tuple[str, ...] | None = None,
    frames: tuple[int, ...] | None = None,
    shares: tuple[float, ...] | None = None,
    no_ablation: bool = False,
    no_paper: bool = False,
    seeds: int | None = None,
    other_seeds: int | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    gaze_steps: int | None = None,
    objects: bool = False,
    backbone: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    device: str = "auto",
    seed: int = 0,
) -> None:
    """Train and score a grid of games, methods and seeds, and write one report.

    Args:
        out: The folder for report.html, results.csv and the cells. Finished cells in it are reused.
        data: A trial, a game's folder or zip, a data set, or a driving data set. Default: the downloads.
        game: The games to study. Default: all in the data.
        quick: One seed, a few updates and a few games: a trial run, not evidence.
        method: The methods and controls to compare. Default: all.
        frames: Frames that the policy sees. Every method runs with the first (default: 1 4).
        shares: Smaller shares of the data to train on as well (default: 0.25 0.5). With no value, none.
        no_ablation: Leave out the gaze network's channel ablation.
        no_paper: Leave out the run with the paper's recipe.
        seeds: Training seeds (default 3).
        other_seeds: Training seeds for all but the main methods, if fewer will do.
        episodes: Games that each policy plays (default 30).
        steps: Updates of each policy. Default: its recipe's.
        gaze_steps: Updates of each gaze or driver network. Default: its recipe's.
        objects: Driving only: add the analyses of detected objects.
        backbone: Driving only: a Hugging Face name or folder.
        workers: Cells that run at once. Default: one for each core.
        ray: Run the cells on the Ray cluster at this address; auto finds a running one.
        device: auto, cpu or cuda.
        seed: The first training seed, and the first game's.
    """
    from evaluate.study.settings import QUICK, Settings
    from gaze.recipes import changed

    settings = changed(
        QUICK if quick else Settings(),
        methods=method,
        frames=frames,
        shares=shares,
        ablation=False if no_ablation else None,
        paper=False if no_paper else None,
        seeds=seeds,
        other_seeds=other_seeds,
        episodes=episodes,
        steps=steps,
        gaze_steps=gaze_steps,
        objects=objects,
        device=device,
        seed=seed,
    )
    from evaluate.study import command

    print(command.study(data, out, game, settings, workers=workers, ray=ray, backbone=backbone))


if __name__ == "__main__":
    run("evaluate", {"gaze": gaze, "study": study}, default=play)
