"""``evaluate gaze`` on a driving data set."""

from pathlib import Path
from typing import Any

from envs.common.files import atomic, check_writable
from envs.driving.env import RATE
from envs.errors import UserError
from evaluate.driving import sources
from evaluate.driving.boxes import DetectorBoxes, TableBoxes
from evaluate.driving.scores import analyse
from gaze.devices import pick_device
from gaze.model import GazeModel


def score_driving(
    data: Path,
    predictions: GazeModel | Path,
    *,
    boxes: Path | None = None,
    detector: str | None = None,
    figures: Path | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Score a model, or a folder of maps. ``boxes`` or ``detector`` adds the analyses of objects."""
    if figures:
        check_writable(figures)
    if isinstance(predictions, Path):
        source, rate, trained_on = sources.from_folder(predictions), RATE, []
    elif hasattr(predictions.network, "rate"):
        source, rate, trained_on = (
            sources.from_model(predictions),
            predictions.network.rate,
            predictions.provenance["data"],
        )
    else:
        raise UserError(f"{data} holds clips, but the model is for a game. Use a driver model, such as: --model driver")
    found = TableBoxes(boxes, rate) if boxes else DetectorBoxes(detector, pick_device(device)) if detector else None
    analysis = analyse(data, source, rate, found)
    if figures:
        from evaluate.driving.figures import figures as draw

        for name, figure in draw(analysis).items():
            with atomic(figures / f"{name}.png") as scratch:
                figure.savefig(scratch, dpi=110)
    seen = sorted(set(trained_on) & set(analysis.result["clips"]))
    return {**analysis.result, "boxes": found and found.name, "trained_on": seen}
