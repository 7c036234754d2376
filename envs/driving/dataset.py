"""Finding watched clips: BDD-A as distributed, or any folder of videos or stills with a ``fixations.csv``."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TypeVar

from envs.common.cli import note
from envs.driving.attention import Fixations, read_fixations
from envs.errors import UnusableClip, UserError
from envs.maps import is_on_screen
from envs.video.reader import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Clip, natural_order

SPLITS = ("training", "validation", "test")
FIXATIONS, CAMERA, GAZE = "fixations.csv", "camera_videos", "gazemap_videos"
MAX_MISMATCH = 1.0
"""Seconds by which a clip and its gaze video may differ in length."""
BDDA_CREDIT = "BDD-A (Xia et al. 2018): research and non-profit use only"


@dataclass(frozen=True)
class WatchedClip:
    """A clip and, if anybody's gaze was recorded, where that is."""

    path: Path
    fixations: Fixations | None = None
    gaze_video: Path | None = None

    @property
    def name(self) -> str:
        return self.path.name if self.path.is_dir() else self.path.stem

    @property
    def key(self) -> str:
        """The split's folder and the clip's name, which together tell it from any other in its data set."""
        folder = self.path.absolute().parents[self.path.parent.name == CAMERA]
        return f"{folder.name}/{self.name}"

    @property
    def is_still(self) -> bool:
        return self.path.suffix.lower() in IMAGE_SUFFIXES

    def open_gaze_video(self, camera: Clip) -> Clip | None:
        if self.gaze_video is None:
            return None
        gaze = Clip(self.gaze_video)
        if abs(difference := (gaze.duration or 0) - (camera.duration or 0)) > MAX_MISMATCH:
            raise UnusableClip(f"{self.gaze_video} and {self.path} differ in length by {abs(difference):.1f} s.")
        return gaze

    def check(self, camera: Clip) -> None:
        """Refuse fixations that cannot belong to this clip."""
        if (fixations := self.fixations) is None:
            return
        if not camera.is_still and (fixations.start == -float("inf")).any():
            raise UserError(f"{self.path} moves, but its fixations have no times. Add start_ms and duration_ms.")
        if is_on_screen(fixations.points, camera.shape).mean() < 0.5 or fixations.points.max() <= 1.5:
            size = f"{camera.shape[1]}×{camera.shape[0]}"
            raise UnusableClip(f"The fixations of {self.path} do not fit it. Give x and y in its own {size} pixels.")

    def fingerprint(self) -> object:
        files = [*(sorted(self.path.iterdir()) if self.path.is_dir() else [self.path]), self.gaze_video]
        stats = [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in files if f and f.exists()]
        return stats, self.fixations and [getattr(self.fixations, f.name).tolist() for f in fields(Fixations)]


def _table_in(folder: Path) -> Path | None:
    return next((path for path in sorted(folder.glob("[fF]*")) if path.name.lower() == FIXATIONS), None)


def _holds_clips(folder: Path) -> bool:
    return folder.is_dir() and ((folder / CAMERA).is_dir() or _table_in(folder) is not None)


def split_folders(data: Path) -> dict[str, Path]:
    """A driving data set's folders by split; ``all`` if it has no splits. Empty if ``data`` is no such data set."""
    if _holds_clips(data):
        return {"all": data}
    return {split: data / split for split in SPLITS if _holds_clips(data / split)}


def _bdda_clip(camera: Path) -> WatchedClip:
    return WatchedClip(camera, gaze_video=camera.parent.parent / GAZE / f"{camera.stem}_pure_hm.mp4")


def _matched(folder: Path, table: Path) -> tuple[list[WatchedClip], list[str]]:
    """The clips that have fixations, and the names in the table that match no file."""
    media = [p for p in folder.iterdir() if p.is_dir() or p.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES]
    files: dict[str, set[Path]] = {}
    for path in media:
        for spelling in (path.stem, path.name):
            files.setdefault(clip_key(spelling), set()).add(path)
    groups: dict[Path, list[Fixations]] = {}
    absent = []
    for name, fixations in read_fixations(table).items():
        found = files.get(clip_key(name), set())
        if len(found := {path for path in found if name in (path.name, path.stem)} or found) > 1:
            raise UserError(f"{table} names {name}, which fits {len(found)} files. Write the file's whole name.")
        if found:
            groups.setdefault(found.pop(), []).append(fixations)
        else:
            absent.append(name)
    paths = sorted(groups, key=natural_order)
    return [
        WatchedClip(p, Fixations.join(groups[p], timeless=p.suffix.lower() in IMAGE_SUFFIXES)) for p in paths
    ], absent


def clip_key(name: str) -> str:
    """A name as it is compared. Spreadsheets drop leading zeros and add a decimal point to names that are numbers."""
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".0").lstrip("0")


def find_clips(folder: Path) -> list[WatchedClip]:
    """The clips of one split. Whether each can be decoded is found when it is opened."""
    if table := _table_in(folder):
        clips, absent = _matched(folder, table)
        if not clips:
            raise UserError(f"{table} names no file in its folder (the first is {absent[0]}). Correct its clip column.")
        for name in absent:
            note(f"Skipping {name}: {table} names it, but there is no such file.")
        return clips
    cameras = sorted((path for path in (folder / CAMERA).glob("[!.]*.mp4")), key=natural_order)
    if not cameras:
        raise UserError(f"{folder / CAMERA} holds no .mp4 files. Unpack the data set again.")
    return [_bdda_clip(camera) for camera in cameras]


def watched_clip(path: Path) -> WatchedClip:
    """One clip, with the gaze that its data set has for it, if it lies in one."""
    if path.parent.name == CAMERA and (clip := _bdda_clip(path)).gaze_video and clip.gaze_video.exists():
        return clip
    clips = _matched(path.parent, table)[0] if (table := _table_in(path.parent)) else []
    return next((clip for clip in clips if clip.path == path), WatchedClip(path))


Result = TypeVar("Result")


def each_usable(
    clips: Iterable[WatchedClip], work: Callable[[WatchedClip], Result]
) -> Iterator[tuple[WatchedClip, Result]]:
    """``work`` done on each clip. One that raises ``UnusableClip`` is named and skipped, unless all do."""
    problem, any_usable = None, False
    for clip in clips:
        try:
            result = work(clip)
        except UnusableClip as error:
            note(f"Skipping {clip.name}: {(problem := error)}")
        else:
            any_usable = True
            yield clip, result
    if problem and not any_usable:
        raise UserError(f"No clip can be used. The last one: {problem}")
