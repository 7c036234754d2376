"""The commands that run a study, and reopen its results."""

from pathlib import Path

from evaluate.study.settings import QUICK, Phase, Settings


def study(
    out: Path,
    data: Path | None = None,
    game: tuple[str, ...] = (),
    quick: bool = False,
    method: tuple[str, ...] | None = None,
    best_of: tuple[str, ...] = (),
    no_tuning: bool = False,
    confounder: tuple[str, ...] = (),
    confounded_in: tuple[Phase, ...] = ("both",),
    frames: tuple[int, ...] | None = None,
    shares: tuple[float, ...] | None = None,
    no_ablation: bool = False,
    no_paper: bool = False,
    seeds: int | None = None,
    other_seeds: int | None = None,
    paper_seeds: int | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    gaze_steps: int | None = None,
    set: tuple[str, ...] = (),
    objects: bool = False,
    backbone: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    minutes: float | None = None,
    no_cuda_graph: bool = False,
    device: str = "auto",
    seed: int = 0,
) -> None:
    """Train and score a grid of games, methods and seeds, and write one report.

    Args:
        out: The folder for report.html, results.csv and the cells. Finished cells in it are reused.
        data: A trial, a game's folder or zip, a data set, or a driving data set. Default: the downloads.
        game: The games to study. Default: all in the data.
        quick: One seed, a few updates, a few games and no tuning: a trial run, not evidence.
        method: The methods and controls to compare, or your own as MODULE:CLASS. Default: all.
        best_of: Methods of which only the best on validation gets the seeds and the test.
        no_tuning: Run every method with its defaults, instead of the best of three settings on validation.
        confounder: Run the methods again with each of these drawn on the frames: previous-action, distractors, or
            your own wrapper as MODULE:CLASS.
        confounded_in: When they are drawn. Several values give several conditions.
        frames: Frames that the policy sees. Every method runs with the first (default: 1 4).
        shares: Smaller shares of the data to train on as well (default: 0.25 0.5). With no value, none.
        no_ablation: Leave out the gaze network's channel ablation.
        no_paper: Leave out the run with the paper's recipe.
        seeds: Training seeds (default 3).
        other_seeds: Training seeds for all but the main methods, if fewer will do.
        paper_seeds: Training seeds for the paper's recipe. Default: as the others.
        episodes: Games that each policy plays (default 30).
        steps: Updates of each policy. Default: its recipe's.
        gaze_steps: Updates of each gaze or driver network. Default: its recipe's.
        set: Change any field of every recipe, such as schedule.learning_rate=1e-3.
        objects: Driving only: add the analyses of detected objects.
        backbone: Driving only: a Hugging Face name or folder.
        workers: Cells that run at once. Default: one for each core, and at most 8 for each GPU.
        ray: Run the cells on the Ray cluster at this address; auto finds a running one.
        minutes: Stop after this long and report what is finished. The same command continues.
        no_cuda_graph: On a GPU, run each update eagerly.
        device: auto, cpu, cuda or cuda:N. With auto and cuda, the cells are spread over all GPUs.
        seed: The first training seed, and the first game's.
    """
    from gaze.recipes import changed

    settings = changed(
        QUICK if quick else Settings(),
        methods=method,
        best_of=best_of,
        tuning=False if no_tuning else None,
        confounders=confounder,
        confounded_in=confounded_in,
        frames=frames,
        shares=shares,
        ablation=False if no_ablation else None,
        paper=False if no_paper else None,
        seeds=seeds,
        other_seeds=other_seeds,
        paper_seeds=paper_seeds,
        episodes=episodes,
        steps=steps,
        gaze_steps=gaze_steps,
        overrides=set,
        objects=objects,
        cuda_graph=not no_cuda_graph,
        device=device,
        seed=seed,
    )
    from evaluate.study import command

    print(command.study(data, out, game, settings, workers=workers, ray=ray, backbone=backbone, minutes=minutes))


def report(results: Path, /, out: Path | None = None) -> None:
    """Print the tables and verdicts of a stored study on games.

    Args:
        results: A study's results.csv, or its folder. It needs neither the data nor the weights.
        out: Also write them, with the plots, to this HTML file.
    """
    from evaluate.study import command

    print(command.report(results, out))
