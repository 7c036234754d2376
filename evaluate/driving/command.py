"""``evaluate gaze`` on a driving data set."""

from functools import partial
from pathlib import Path
from typing import Any

from envs.common.files import check_output, output
from envs.common.parts import part_named
from envs.driving.dataset import find_clips, split_folders
from envs.driving.env import RATE
from envs.errors import UserError
from evaluate.driving import sources
from evaluate.driving.boxes import DetectorBoxes, TableBoxes
from evaluate.driving.scores import analyse, mean_map
from gaze.hardware.devices import pick_device
from gaze.model import GazeModel
from gaze.storage.provenance import TRAINED, VALIDATED
from gaze.training.features import cached_maps
from gaze.training.watched import read_clips, roles


def scored_folders(data: Path) -> tuple[Path, Path | None]:
    """The split to score (test, else validation, else all there is), and the training split if there is one."""
    if not (folders := split_folders(data)):
        raise UserError(f"{data} has no fixations.csv or camera_videos folder. Check the path.")
    scored = next(folders[split] for split in ("test", "validation", "training", "all") if split in folders)
    held_out = part_named(scored.absolute().name) in ("validation", "test")
    return scored, split_folders(scored.absolute().parent).get("training") if held_out else None


def score_driving(
    data: str | Path,
    predictions: GazeModel | str | Path,
    *,
    boxes: str | Path | None = None,
    detector: str | None = None,
    figures: str | Path | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Score a model, or a folder of maps. ``boxes`` or ``detector`` adds the analyses of objects.

    Clips that the model has seen are left out, unless it has seen them all; ``held_out`` says which it was.
    """
    pictures = {name: Path(figures, f"{name}.png") for name in ("examples", "attended", "person")} if figures else {}
    for name, path in pictures.items():
        if name == "examples" or boxes or detector:
            check_output(path)
    source: sources.Source
    if not isinstance(predictions, GazeModel):
        source, rate, provenance = sources.from_folder(Path(predictions)), RATE, {}
    elif predictions.rate:
        source, rate, provenance = partial(cached_maps, predictions), predictions.rate, predictions.provenance
    else:
        raise UserError(f"{data} holds clips, but the model is for a game. Use a driver model, such as: --model driver")

    scored, training = scored_folders(Path(data))
    every = read_clips(find_clips(scored), rate)
    reference = read_clips(find_clips(training), rate) if training else []
    seen_as = roles(provenance, every + reference)[: len(every)]
    unseen = [watched for watched, role in zip(every, seen_as) if role is None]
    clips = unseen or every
    reference = reference or [watched for watched, role in zip(every, seen_as) if unseen and role == TRAINED]
    baseline = mean_map(reference or clips)

    found: TableBoxes | DetectorBoxes | None = None
    if boxes:
        found = TableBoxes(Path(boxes), clips)
    elif detector:
        found = DetectorBoxes(detector, pick_device(device))
    analysis = analyse(clips, source, lambda _: baseline, found)
    if figures:
        from evaluate.driving.figures import figures as draw

        for name, figure in draw(analysis).items():
            with output(pictures[name]) as scratch:
                figure.savefig(scratch, dpi=110)
    return {
        "split": scored.absolute().name,
        **analysis.result,
        "mean_map_from": "the training clips" if reference else "the scored clips themselves",
        "boxes": found and found.name,
        "held_out": bool(unseen),
        "trained_on": [watched.clip.key for watched, role in zip(every, seen_as) if role == TRAINED],
        "validated_on": [watched.clip.key for watched, role in zip(every, seen_as) if role == VALIDATED],
    }
