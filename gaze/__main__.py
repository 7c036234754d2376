"""Train gaze models and predict with them."""

import math
from pathlib import Path
from typing import Annotated, Literal

import tyro

from envs.common.cli import note, run
from envs.common.settings import with_settings
from envs.errors import UserError
from gaze.driver_recipes import driver_recipe
from gaze.recipes import RecipeName, changed, gaze_recipe


def train(
    out: Path,
    data: tuple[Path, ...] = (),
    game: str | None = None,
    recipe: RecipeName = "default",
    steps: int | None = None,
    batch_size: int | None = None,
    validation: float | None = None,
    weighted_sampling: bool = False,
    channels: tuple[Literal["image", "motion", "saliency"], ...] | None = None,
    network: str | None = None,
    confounder: tuple[str, ...] = (),
    backbone: str | None = None,
    layers: tuple[int, ...] | None = None,
    start: str | None = None,
    credit: tuple[str, ...] = (),
    set: tuple[str, ...] = (),
    no_cuda_graph: bool = False,
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Train a gaze model on recorded play, or on driving clips.

    Args:
        out: The folder for the checkpoint. A stopped run continues from it.
        data: A trial, a game's folder or zip, a data set, or folders of driving clips. Default: the downloads.
        game: Which game to take, if the data has several.
        recipe: Our best settings, or the paper's.
        steps: Updates of the weights. Default: in proportion to the data.
        batch_size: Frames, or for driving runs of frames, in an update.
        validation: The share of the data to hold out. 0 trains on all of it.
        weighted_sampling: Draw frames with unusual gaze more often.
        channels: Games only: what the network reads.
        network: Games only: equivariant, paper, or your own MODULE:CLASS.
        confounder: Games only: previous-action, distractors or your own MODULE:CLASS, drawn on every frame.
        backbone: Driving only: a Hugging Face name or folder, alexnet, or a file of AlexNet weights.
        layers: Driving only: the backbone's stages to read.
        start: Driving only: continue from this model, such as the bundled driver.
        credit: Driving only: each data set's source and licence, to be stored in the checkpoint.
        set: NAME=VALUE for any field of the recipe, such as schedule.learning_rate=1e-3.
        no_cuda_graph: On a GPU, run each update eagerly.
        device: auto, cpu or cuda.
        seed: Seeds the weights and the batches.
        overwrite: Replace a finished run in the folder.
    """
    from envs.driving.dataset import split_folders

    schedule = {"steps": steps, "batch_size": batch_size, "cuda_graph": not no_cuda_graph}
    shared = {"validation": validation, "weighted_sampling": weighted_sampling}
    if any(map(split_folders, data)):
        if game or channels or network or confounder:
            raise UserError(
                f"{data[0]} holds clips, not play. Leave out --game, --channels, --network and --confounder."
            )
        if start and (layers or recipe == "paper"):
            raise UserError("--start brings its own network. Leave out --layers and --recipe.")
        from gaze.training.driver import train_driver

        base = driver_recipe(recipe)
        chosen = changed(base, schedule=changed(base.schedule, **schedule), backbone=backbone, layers=layers, **shared)
        chosen = with_settings(changed(chosen, start=start), set)
        train_driver(data, out, recipe=chosen, device=device, seed=seed, overwrite=overwrite, credit=credit)
    else:
        if backbone or layers or credit or start or len(data) > 1:
            raise UserError(
                "--backbone, --layers, --start, --credit and several folders are for driving clips, but --data has "
                "no fixations.csv or camera_videos folder. Check the path, or leave them out."
            )
        from gaze.training.atari import train_gaze
        from gaze.training.frames import select_trials, trials_world
        from wrappers.confounders import confounder_names

        trials = select_trials(data[0] if data else None, game)[0]
        usual = gaze_recipe(recipe, world := trials_world(trials, game))
        pipeline = changed(usual.pipeline, channels=channels, confounders=confounder_names(confounder))
        parts = {"pipeline": pipeline, "architecture": {"name": network} if network else None}
        chosen = with_settings(changed(usual, schedule=changed(usual.schedule, **schedule), **parts, **shared), set)
        train_gaze(trials, out, game=world, recipe=chosen, device=device, seed=seed, overwrite=overwrite)
    print(f"Saved {out}.")


def predict(
    input: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="INPUT")],
    model: str,
    video: Path | None = None,
    maps: Path | None = None,
    watch: bool = False,
    points: bool = False,
    rate: float | None = None,
    fps: float | None = None,
    seconds: float = math.inf,
    backbone: str | None = None,
    device: str = "auto",
    seed: int = 0,
) -> None:
    """Predict where people would look.

    Args:
        input: A video, an image, a folder of frames or a trial's label file; or, live, camera:0, a stream's address,
            or - for standard input.
        model: A bundled gaze model, a checkpoint folder or hf://USER/NAME.
        video: Write the input with the prediction over it to this MP4 or GIF.
        maps: Write the maps to this .npy file, and for a video their times to NAME.times.csv.
        watch: Show the prediction in a window. Space pauses and Escape closes it.
        points: Print time_s,x,y for each prediction as it is made.
        rate: Predictions a second on a video. Default: what the model was trained at.
        fps: The frame rate of a folder of frames. Default: 30, or that of the model's game.
        seconds: End a live input after this long. Ctrl-C also ends it, and saves what there is.
        backbone: A local copy of the driver model's backbone, for a machine without a network.
        device: auto, cpu or cuda.
        seed: Accepted as by every command; a prediction draws nothing at random.
    """
    if not (video or maps or watch or points):
        raise UserError("Nothing to write. Give --video OUT.mp4, --maps OUT.npy, --watch or --points.")
    from gaze import predict as prediction
    from gaze.model import GazeModel

    loaded = GazeModel.load(model, device, backbone=backbone)
    if description := loaded.provenance.get("description"):
        note(f"{model}: {description}")
    if points:
        print("time_s,x,y", flush=True)
    shown = (lambda time, x, y: print(f"{time:.3f},{x:.1f},{y:.1f}", flush=True)) if points else None
    count = prediction.predict(
        input, loaded, video=video, maps=maps, watch=watch, on_point=shown, rate=rate, fps=fps, seconds=seconds
    )
    saved = " and ".join(str(path) for path in (video, maps) if path)
    (note if points else print)(f"Made {count:,} predictions." + (saved and f" Saved {saved}."))


def export(model: str, out: Path, backbone: str | None = None) -> None:
    """Write a gaze model as one ONNX file, which is checked against PyTorch.

    Args:
        model: A bundled gaze model, a checkpoint folder or hf://USER/NAME.
        out: The .onnx file. A driver model's holds its backbone, and has its memory as an input and an output.
        backbone: A local copy of the driver model's backbone, for a machine without a network.
    """
    from gaze.export import export_onnx
    from gaze.model import GazeModel

    inputs = export_onnx(GazeModel.load(model, backbone=backbone), out)
    print(f"Saved {out}. Its inputs are {', '.join(f'{name} {list(shape)}' for name, shape in inputs.items())}.")


if __name__ == "__main__":
    run("gaze", {"train": train, "predict": predict, "export": export})
