"""The command that runs a study."""

from pathlib import Path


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
