"""``evaluate footage``: every clip in a folder, through one model, into one report."""

from pathlib import Path

from envs.common.cli import note, progress
from envs.common.files import check_output, check_writable
from envs.errors import UnusableClip, UserError, check_range
from envs.video.reader import FPS
from evaluate.driving.boxes import DETECTOR, DetectorBoxes
from evaluate.footage.clips import FINISHED, MOMENTS, OVERLAYS, Analyst, Findings, find_footage, remove_stale
from evaluate.footage.report import RESULTS, write_results
from gaze.model import GazeModel
from gaze.training.core.run_folder import exclusive


def analyse_footage(
    folder: str | Path,
    out: str | Path,
    model: GazeModel,
    *,
    name: str = "driver",
    detector: str | None = DETECTOR,
    overlays: bool = True,
    threshold: float = 0.1,
    per_minute: float = 3,
    rate: float | None = None,
    fps: float = FPS,
) -> tuple[list[Findings], dict[str, str]]:
    """Write the tables and the report to ``out``. Return the findings, and why each broken clip could not be read."""
    if not model.rate:
        raise UserError(f"{name} is a game's model. Use a driver model, or leave --model out.")
    check_range("--threshold", threshold, 0, 100)
    check_range("--per-minute", per_minute, 0, 1000)
    rate, out = model.stream(rate).rate, Path(out)
    paths = find_footage(Path(folder), out)
    for result in RESULTS:
        check_output(out / result)
    boxes = DetectorBoxes(detector, model.device) if detector else None
    analyst = Analyst(model, out, rate, fps, threshold, per_minute, boxes, overlays)
    findings, broken = [], {}
    with exclusive(out):
        check_writable(out / FINISHED)
        for abandoned in (path for part in (FINISHED, MOMENTS, OVERLAYS) for path in (out / part).glob(".partial-*")):
            abandoned.unlink()
        for number, (clip, path) in enumerate(paths.items(), 1):
            try:
                with progress(f"{number}/{len(paths)} {clip}", 1) as advance:
                    findings.append(analyst.findings(clip, path, advance))
            except UnusableClip as error:
                broken[clip] = str(error).replace(str(path), "It", 1)
                note(f"Skipping {clip}: {error}")
        if not findings:
            raise UserError(f"No clip in {folder} can be read. Copy or export them again.")
        described = {"model": name, "description": model.provenance.get("description", "")}
        write_results(out, findings, broken, {**described, "threshold": threshold, "detector": boxes and boxes.name})
        remove_stale(out, findings)
    return findings, broken
