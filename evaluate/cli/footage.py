"""The command that turns dash-cam footage into findings."""

from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg


def footage(
    folder: Annotated[Path, Positional, arg(metavar="FOLDER")],
    out: Path,
    model: str = "driver",
    no_overlays: bool = False,
    no_objects: bool = False,
    threshold: float = 0.1,
    per_minute: float = 3,
    rate: float | None = None,
    fps: float = 30,
    detector: str = "facebook/detr-resnet-50",
    backbone: str | None = None,
    device: str = "auto",
    seed: int = 0,
) -> None:
    """Find where drivers would look in a folder of footage, and when that leaves the road ahead.

    Args:
        folder: Videos and folders of numbered frames, at any depth; or one video.
        out: The folder for attention.csv, events.csv, clips.csv and report.html. Clips finished there are not redone.
        model: A bundled driver model, a checkpoint folder or hf://USER/NAME.
        no_overlays: Write no overlay videos, which take longer than the rest.
        no_objects: Do not look for the objects that are attended in each moment.
        threshold: The least KL from its clip's mean map that makes a moment, in nats.
        per_minute: The most moments to keep for each minute of a clip. A short clip may have five.
        rate: Predictions a second. Default: what the model was trained at.
        fps: The frame rate of a folder of frames.
        detector: The DETR model that finds objects, as a Hugging Face name or a folder.
        backbone: A local copy of the model's backbone, for a machine without a network.
        device: auto, cpu or cuda.
        seed: Accepted as by every command; nothing here is drawn at random.
    """
    from evaluate.footage.job import analyse_footage
    from gaze.model import GazeModel

    findings, broken = analyse_footage(
        folder,
        out,
        GazeModel.load(model, device, backbone=backbone),
        name=model,
        detector=None if no_objects else detector,
        overlays=not no_overlays,
        threshold=threshold,
        per_minute=per_minute,
        rate=rate,
        fps=fps,
    )
    skipped = f" {len(broken):,} could not be read; clips.csv says why." if broken else ""
    moments = sum(len(found.moments) for found in findings)
    print(f"Found {moments:,} moment(s) in {len(findings):,} clip(s).{skipped} Open {out / 'report.html'}.")
