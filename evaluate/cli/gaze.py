"""The command that scores predicted gaze."""

from json import dumps
from pathlib import Path

from envs.errors import UserError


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
        model: A bundled gaze model, a checkpoint folder or hf://USER/NAME.
        data: A trial, a game's folder or zip, a data set, or a folder of driving clips. Default: the downloads.
        game: Which game to take, if the data has several and the model names none.
        maps: Instead of a model, anyone's maps: a folder with a file for each clip or trial, or one trial's .npy.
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
    elif (loaded and loaded.rate) or objects or boxes or figures:
        raise UserError(f"This needs driving clips, and --data ({data}) has no fixations.csv or camera_videos folder.")
    else:
        from evaluate.game_gaze import describe, score_files, score_model

        result = score_model(loaded, data, game) if loaded else score_files(maps or Path(), data, game)
    print(dumps(result) if json else describe(result))
