"""Adding a driver's raw gaze samples, from any tracker's file, to a data set of clips."""

import csv
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from envs.common.files import atomic, check_output, output
from envs.driving.fixations import IMPORTED, first_frame, seconds_at
from envs.errors import UserError
from envs.trackers.samples import TrackerOptions, place, read_track
from envs.trackers.track import SECONDS, Track
from envs.video.identity import content_id
from envs.video.reader import Clip


def import_gaze(
    path: str | Path,
    clip: str | Path,
    out: str | Path,
    options: TrackerOptions = TrackerOptions(),
    *,
    offset: float | None = None,
    frame_column: str | None = None,
    subject: str | None = None,
) -> Path:
    """Copy ``clip`` into the folder ``out``, and write the samples of the file ``path`` beside it.

    ``offset`` is what the file's clock, or its ``frame_column``, read when the clip's first frame appeared.
    """
    path, out, pictures = Path(path), Path(out), Clip(clip)
    if pictures.is_still:
        raise UserError(f"{clip} is a still. List its fixations in a fixations.csv, with the columns clip, x and y.")
    name, subject = pictures.path.absolute().name, subject or path.name.partition(".")[0]
    table = out / (name + "." + re.sub(r"[^\w-]+", "_", subject) + IMPORTED)
    check_output(table, path)
    if (out / name).exists() and content_id(out / name) != content_id(pictures.path):
        raise UserError(f"{out / name} exists and is another clip. Rename one, or choose another --out.")

    edges = pictures.edges()
    if frame_column:
        track = read_track(path, replace(options, time_column=frame_column, time_unit="s"))
        track = replace(track, times=_times_of_frames(track.times, offset, pictures, edges))
    else:
        track = _on_clips_clock(read_track(path, options), offset, pictures, edges)
    if options.screen is None and track.screen is None:
        if options.area or options.units == "degrees":
            raise UserError(f"{path} does not state the size of the screen. Give --screen WIDTH HEIGHT.")
        options = replace(options, screen=(pictures.shape[1], pictures.shape[0]))
    try:
        samples = place(track, str(path), options, pictures.shape, edges)
    except UserError as error:
        hint = " --offset is what the file's clock read when the clip began." if " covers " in str(error) else ""
        raise UserError(f"{error}{hint}") from error

    if not (out / name).exists():
        with atomic(out / name) as scratch:
            (shutil.copytree if pictures.path.is_dir() else shutil.copyfile)(pictures.path, scratch)
    with output(table) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["clip", "subject", "time_ms", "x", "y"])
        # With "./" and "s:" in front, a spreadsheet takes neither name for a formula or a number.
        for time, (x, y) in zip(samples.times, samples.points):
            rows.writerow([f"./{name}", f"s:{subject}", f"{1000 * time:.2f}", f"{x:.2f}", f"{y:.2f}"])
    return table


def _times_of_frames(numbers: np.ndarray, first: float | None, clip: Clip, edges: np.ndarray) -> np.ndarray:
    """Samples that share a frame are spread evenly over it."""
    before, through = np.searchsorted(numbers, numbers, "left"), np.searchsorted(numbers, numbers, "right")
    within = (np.arange(len(numbers)) - before) / (through - before)
    first = first_frame(clip, numbers, len(edges) - 1) if first is None else first
    return seconds_at(numbers - first + within, edges)


def _on_clips_clock(track: Track, offset: float | None, clip: Clip, edges: np.ndarray) -> Track:
    shown, lead = np.zeros(1), np.array([-(offset or 0) * SECONDS[track.time_unit]])
    if offset is None and len(track.frames) > 1:  # The tracker logged each frame, so a player's stalls do no harm.
        numbers = np.array(sorted(track.frames))
        shown = np.array([track.frames[number]["time"] for number in numbers.tolist()])
        lead = seconds_at(numbers - first_frame(clip, numbers, len(edges) - 1), edges) - shown
    times, blinks = (moments + np.interp(moments, shown, lead) for moments in (track.times, np.array(track.blinks)))
    return replace(track, times=times, blinks=blinks.tolist())
