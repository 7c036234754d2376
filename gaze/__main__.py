"""Train gaze models and predict with them."""

from pathlib import Path
from typing import Annotated, Literal

import tyro

from envs.common.cli import note, run
from envs.errors import UserError
from gaze.driver_recipes import driver_recipe
from gaze.recipes import RecipeName, changed, gaze_recipe


def train(
    out: Path,
    data: Path | None = None,
    game: str | None = None,
    recipe: RecipeName = "default",
    steps: int | None = None,
    batch_size: int | None = None,
    validation: float | None = None,
    weighted_sampling: bool = False,
    channels: tuple[Literal["image", "motion", "saliency"], ...] | None = None,
    backbone: str | None = None,
    layers: tuple[int, ...] | None = None,
    credit: str | None = None,
    no_cuda_graph: bool = False,
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Train a gaze model on recorded play, or on driving clips.

    Args:
        out: The folder for the checkpoint. A stopped run continues from it.
        data: A trial, a game's folder or zip, a data set, or a folder of driving clips. Default: the downloads.
        game: Which game to take, if the data has several.
        recipe: Our best settings, or the paper's.
        steps: Updates of the weights. Default: in proportion to the data.
        batch_size: Frames, or for driving runs of frames, in an update.
        validation: The share of the data to hold out. 0 trains on all of it.
        weighted_sampling: Draw frames with unusual gaze more often.
        channels: Games only: what the network reads.
        backbone: Driving only: a Hugging Face name or folder, alexnet, or a file of AlexNet weights.
        layers: Driving only: the backbone's stages to read.
        credit: Driving only: the data's source and licence, to be stored in the checkpoint.
        no_cuda_graph: On a GPU, run each update eagerly.
        device: auto, cpu or cuda.
        seed: Seeds the weights and the batches.
        overwrite: Replace a finished run in the folder.
    """
    from envs.driving.dataset import split_folders

    schedule = {"steps": steps, "batch_size": batch_size, "cuda_graph": not no_cuda_graph}
    shared = {"validation": validation, "weighted_sampling": weighted_sampling}
    if data and split_folders(data):
        if game or channels:
            raise UserError(f"{data} holds clips, not recorded play. Leave out --game and --channels.")
        from gaze.training.driver import train_driver

        base = driver_recipe(recipe)
        chosen = changed(base, schedule=changed(base.schedule, **schedule), backbone=backbone, layers=layers, **shared)
        train_driver(data, out, recipe=chosen, device=device, seed=seed, overwrite=overwrite, credit=credit)
    else:
        if backbone or layers or credit:
            raise UserError(
                f"--backbone, --layers and --credit are for driving clips, and {data} has none. Leave them out."
            )
        from gaze.training.atari import train_gaze
        from gaze.training.frames import select_trials

        trials, game = select_trials(data, game)
        usual = gaze_recipe(recipe, game)
        pipeline = changed(usual.pipeline, channels=channels)
        chosen = changed(usual, schedule=changed(usual.schedule, **schedule), pipeline=pipeline, **shared)
        train_gaze(trials, out, game=game, recipe=chosen, device=device, seed=seed, overwrite=overwrite)
    print(f"Saved {out}.")


def predict(
    input: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="INPUT")],
    model: str,
    video: Path | None = None,
    maps: Path | None = None,
    rate: float | None = None,
    fps: float = 30,
    backbone: str | None = None,
    device: str = "auto",
    seed: int = 0,
) -> None:
    """Predict where people would look.

    Args:
        input: A video, an image, a folder of frames, or a trial's label file.
        model: A bundled gaze model or a checkpoint folder.
        video: Write the input with the prediction over it to this MP4 or GIF.
        maps: Write the maps to this .npy file, and for a video their times to NAME.times.csv.
        rate: Predictions a second on a video. Default: what the model was trained at.
        fps: The frame rate of a folder of frames.
        backbone: A local copy of the driver model's backbone, for a machine without a network.
        device: auto, cpu or cuda.
        seed: Accepted as by every command; a prediction draws nothing at random.
    """
    if not video and not maps:
        raise UserError("Nothing to write. Give --video OUT.mp4, --maps OUT.npy, or both.")
    from gaze import predict as prediction
    from gaze.model import GazeModel

    loaded = GazeModel.load(model, device, backbone=backbone)
    if description := loaded.provenance.get("description"):
        note(f"{model}: {description}")
    count = prediction.predict(input, loaded, video=video, maps=maps, rate=rate, fps=fps)
    print(f"Made {count:,} predictions. Saved {' and '.join(str(path) for path in (video, maps) if path)}.")


if __name__ == "__main__":
    run("gaze", {"train": train, "predict": predict})
