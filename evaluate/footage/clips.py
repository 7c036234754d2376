"""One clip's findings. Each stage is kept in the output folder, so that a second run repeats none."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from envs.common.cli import note
from envs.common.files import array_writer, digest, is_own_output, output, read_json, write_json
from envs.driving.dataset import some
from envs.errors import UserError
from envs.video.identity import content_id
from envs.video.overlay import overlay, peak
from envs.video.reader import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Clip, images_in, natural_order
from envs.video.writer import video_writer
from evaluate.driving.boxes import Box, DetectorBoxes
from evaluate.driving.objects import is_attended, patch
from evaluate.footage.moments import drawn_to, find_moments, track
from gaze.model import GazeModel
from gaze.predict import drawn, faded, predict_clip
from wrappers.cache import load

FINISHED, MOMENTS, OVERLAYS = ".finished", "moments", "overlays"
_PICTURE_WIDTH, _MOST_OBJECTS = 800, 5


def _is_frames(folder: Path) -> bool:
    """Whether the pictures in a folder are numbered one after another, as frames are and a camera's photos are not."""
    numbers = [re.findall(r"\d{1,15}", image.stem) for image in images_in(folder)]
    return len(numbers) > 1 and all(numbers) and set(np.diff([int(each[-1]) for each in numbers])) == {1}


def find_footage(folder: Path, out: Path) -> dict[str, Path]:
    """Each video and folder of frames in or below ``folder``, by its path from there."""
    if folder.is_file():
        return {folder.name: folder}
    if not folder.is_dir():
        raise UserError(f"{folder} does not exist. Give a folder of videos.")
    found, passed, visited = {}, [], set()
    for root, folders, files in os.walk(folder, onerror=lambda error: note(f"Skipping: {error}"), followlinks=True):
        here = Path(root)
        visited.add(here.resolve())
        ours = {MOMENTS, OVERLAYS} if FINISHED in folders or here.resolve() == out.resolve() else set()
        inner = (here / name for name in folders if name[0] != "." and name not in ours)
        folders[:] = [path.name for path in sorted(inner, key=natural_order) if path.resolve() not in visited]
        paths = sorted((here / name for name in files if name[0] != "."), key=natural_order)
        videos = [path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES]
        found.update({path.relative_to(folder).as_posix(): path for path in videos})
        if not videos and _is_frames(here):
            found[(here.relative_to(folder).as_posix() if here != folder else here.resolve().name) + "/"] = here
            paths = [path for path in paths if path.suffix.lower() not in IMAGE_SUFFIXES]
        passed += [path.name for path in paths if path.suffix.lower() not in VIDEO_SUFFIXES and not ours]
    if passed:
        note(f"Not video, so left out: {some(passed)}.")
    if not found:
        raise UserError(f"{folder} holds no video or folder of numbered frames. Check the path.")
    # A name that is not UTF-8 could not be written to the tables.
    return {os.fsencode(name).decode(errors="backslashreplace"): path for name, path in found.items()}


@dataclass(frozen=True)
class Findings:
    name: str
    shape: tuple[int, ...]
    seconds: float
    track: np.ndarray
    moments: list[dict[str, Any]]
    overlay: str | None
    """Like each moment's ``picture``, a path from the output folder."""


@dataclass(frozen=True)
class Analyst:
    """The model and the settings that all clips of a run share."""

    model: GazeModel
    out: Path
    rate: float
    fps: float
    threshold: float
    per_minute: float
    detector: DetectorBoxes | None
    overlays: bool

    @cached_property
    def _model_key(self) -> str:
        weights = [value.flatten().tolist() for value in self.model.state_dict().values()]
        return digest([self.model.config(), weights, self.rate, self.fps])

    def findings(self, name: str, path: Path, advance: Callable[[float], None]) -> Findings:
        """``advance`` is told each further share of the clip that is done."""
        clip, key = Clip(path, self.fps), digest([content_id(path), self._model_key])
        stored = self.out / FINISHED / f"{key}.npy"
        if (maps := load(stored)) is None:
            expected = max(1.0, (clip.duration or 0) * self.rate)
            with array_writer(stored) as append:
                for index, (_, heat) in enumerate(predict_clip(self.model, clip, rate=self.rate)):
                    append(heat[None])
                    advance((index < expected) / expected)
            maps = load(stored)
        rows = track(maps, self.rate, clip.shape)
        # Short and plain enough for any file system, and different for each clip.
        stem = re.sub(r"[^A-Za-z0-9_]+", "-", name)[-60:].strip("-") + f"-{digest(name)[:6]}"
        settings = self.threshold, self.per_minute, self.detector and self.detector.name
        moments = self._once([key, stem, settings], "picture", lambda: self._moments(clip, maps, rows, stem))
        films = self._once([key, stem], "overlay", lambda: self._film(clip, maps, stem)) if self.overlays else []
        seconds = clip.duration or len(maps) / self.rate
        return Findings(name, clip.shape, seconds, rows, moments, films[0]["overlay"] if films else None)

    def _once(self, key: Any, file: str, work: Callable[[], list[dict[str, Any]]]) -> list[dict[str, Any]]:
        """The records that ``work`` gives, unless they are stored and the ``file`` of each is as it was left."""

        def stamps(records: list[dict[str, Any]]) -> list[str | bool]:
            return [(path := self.out / each[file]).is_file() and content_id(path) for each in records]

        path = self.out / FINISHED / f"{digest(key)}.json"
        if path.exists() and stamps((kept := read_json(path, "Delete it."))["records"]) == kept["stamps"]:
            return kept["records"]
        write_json(path, {"records": (records := work()), "stamps": stamps(records)})
        return records

    def _film(self, clip: Clip, maps: np.ndarray, stem: str) -> list[dict[str, Any]]:
        with video_writer(self.out / (name := f"{OVERLAYS}/{stem}.mp4"), clip.fps) as write:
            for time, rgb, heat in faded(((index / self.rate, heat) for index, heat in enumerate(maps)), clip):
                write(drawn(rgb, heat), time)
        return [{"overlay": name}]

    def _moments(self, clip: Clip, maps: np.ndarray, rows: np.ndarray, stem: str) -> list[dict[str, Any]]:
        found = sorted(find_moments(rows[:, -1], self.rate, self.threshold, self.per_minute), key=lambda m: m.index)
        mean, records = maps.mean(axis=0, dtype=np.float64), []
        for moment, frame in zip(found, clip.at_times(moment.index / self.rate for moment in found)):
            heat, time = maps[moment.index], moment.index / self.rate
            pull = drawn_to(heat, mean)
            boxes = self.detector(None, time, frame.rgb) if self.detector else []
            gains = {box: patch(pull, box, clip.shape, (16, 16)).mean() for box in boxes}
            attended = [box for box in boxes if gains[box] > 0 and is_attended(heat, box, clip.shape)]
            attended = sorted(attended, key=gains.__getitem__, reverse=True)[:_MOST_OBJECTS]
            point, name = peak(pull, clip.shape), f"{MOMENTS}/{stem}-{time:.2f}s.jpg"
            with output(self.out / name) as scratch:
                scratch.write_bytes(_picture(frame.rgb, heat, point, attended))
            span = {"start_s": moment.first / self.rate, "end_s": (moment.last + 1) / self.rate}
            place = {"kl": rows[moment.index, -1], "x": point[0], "y": point[1]}
            records.append({"time_s": time, **span, **place, "objects": [b.label for b in attended], "picture": name})
        return records


def _picture(rgb: np.ndarray, heat: np.ndarray, point: np.ndarray, boxes: list[Box]) -> bytes:
    scale = _PICTURE_WIDTH / max(rgb.shape[:2])
    small = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    picture = overlay(small, heat, gaze=point * scale)
    for box in boxes:
        left, top, right, bottom = (round(edge * scale) for edge in box[1:])
        cv2.rectangle(picture, (left, top), (right, bottom), (120, 255, 120), 1)
    return cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()


def remove_stale(out: Path, findings: list[Findings]) -> None:
    """Delete the pictures of moments that an earlier run found and this one did not."""
    current = {out / moment["picture"] for each in findings for moment in each.moments}
    for path in (out / MOMENTS).glob("*.jpg"):
        if path not in current and is_own_output(path):
            path.unlink()
