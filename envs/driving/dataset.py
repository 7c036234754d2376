"""Finding watched clips: BDD-A as distributed, or any folder of videos or stills with tables of gaze."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from envs.common.cli import note
from envs.common.files import digest
from envs.common.parts import part_named
from envs.driving.attention import Fixations
from envs.driving.fixations import IMPORTED, ImplausibleGaze, Rows, checked, read_fixations
from envs.errors import UnusableClip, UserError
from envs.video.identity import content_id
from envs.video.reader import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Clip, natural_order

CAMERA, GAZE = "camera_videos", "gazemap_videos"
_TABLE = re.compile(rf"fixations\.[ct]sv(\.gz)?|[^.].*{re.escape(IMPORTED)}", re.IGNORECASE)
MAX_MISMATCH = 1.0
"""Seconds by which a clip and its gaze video may differ in length."""
BDDA_CREDIT = "BDD-A (Xia et al. 2018): research and non-profit use only"


@dataclass(frozen=True)
class WatchedClip:
    """A clip and, if anybody's gaze was recorded, where that is."""

    path: Path
    rows: tuple[Rows, ...] = ()
    gaze_video: Path | None = None

    @property
    def name(self) -> str:
        return self.path.name if self.path.is_dir() else self.path.stem

    @property
    def key(self) -> str:
        """The split's folder and the clip's name, as reports show it."""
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

    def fixations(self, camera: Clip) -> Fixations | None:
        """Its tables' gaze, in seconds and checked against the clip."""
        return checked(self.rows, camera) if self.rows else None

    @cached_property
    def content(self) -> str:
        """Changes with the pictures' bytes, and not with their name or place."""
        return content_id(self.path)

    def fingerprint(self) -> str:
        """Changes with the pictures or the gaze."""
        tables = [(r.clock, hashlib.sha256(r.numbers.tobytes() + r.subject.tobytes()).hexdigest()) for r in self.rows]
        heat = self.gaze_video and self.gaze_video.exists() and content_id(self.gaze_video)
        return digest([self.content, tables, heat])


def _own_tables(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if _TABLE.fullmatch(path.name)) if folder.is_dir() else []


def _holds_clips(folder: Path) -> bool:
    return (folder / CAMERA).is_dir() or bool(_own_tables(folder))


def _media(folder: Path) -> list[Path]:
    visible = (path for path in folder.iterdir() if path.name[0] != ".")
    return [path for path in visible if path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES or path.is_dir()]


def _shares_table(data: Path) -> bool:
    """Whether ``data`` has one table for clips that all lie in its splits' folders."""
    media = _media(data) if _own_tables(data) else []
    return sum(bool(part_named(path.name)) for path in media) > 1 and all(path.is_dir() for path in media)


def _tables(folder: Path) -> list[Path]:
    above = folder.absolute().parent
    return _own_tables(folder) or (_own_tables(above) if part_named(folder.absolute().name) else [])


def split_folders(data: str | Path) -> dict[str, Path]:
    """A driving data set's folders by split; ``all`` if it has no splits. Empty if ``data`` is no such data set."""
    if not (data := Path(data)).is_dir():
        return {}
    found: dict[str, Path] = {}
    shared = _shares_table(data)
    for folder in sorted(data.iterdir()):
        if (part := part_named(folder.name)) and folder.is_dir() and (shared or _holds_clips(folder)):
            if part in found:
                raise UserError(f"{found[part]} and {folder} both hold {part} clips. Join them, or rename one.")
            found[part] = folder
    if not found:
        return {"all": data} if (data / CAMERA).is_dir() or _tables(data) else {}
    if not shared and _holds_clips(data) and found.setdefault("training", data) != data:
        raise UserError(f"{data} has clips of its own beside {found['training']}. Move them into a split's folder.")
    return {part: found[part] for part in ("training", "validation", "test") if part in found}


def _bdda_clip(camera: Path) -> WatchedClip:
    return WatchedClip(camera, gaze_video=camera.parent.parent / GAZE / f"{camera.stem}_pure_hm.mp4")


def clip_key(name: str) -> str:
    """A name as it is compared. Spreadsheets drop leading zeros and add a decimal point to names that are numbers."""
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".0").lstrip("0")


def _matched(folder: Path, tables: list[Path]) -> tuple[list[WatchedClip], list[str]]:
    """The clips that have gaze, and the names in the tables that match no file."""
    files: dict[str, set[Path]] = defaultdict(set)
    for path in _media(folder):
        for spelling in (path.stem, path.name):
            files[clip_key(spelling)].add(path)
    groups: dict[Path, list[Rows]] = defaultdict(list)
    absent = []
    for table in tables:
        for written, rows in read_fixations(table).items():
            name = written.replace("\\", "/").removeprefix(f"{folder.absolute().name}/").removeprefix("./")
            found = files.get(clip_key(name), set())
            if len(found := {path for path in found if name in (path.name, path.stem)} or found) > 1:
                raise UserError(f"{table} names {name}, which fits {len(found)} files. Write the file's whole name.")
            if found:
                groups[next(iter(found))].append(rows)
            else:
                absent.append(written)
    return [WatchedClip(path, tuple(groups[path])) for path in sorted(groups, key=natural_order)], absent


def some(names: Iterable[str]) -> str:
    """A list that stays one line long."""
    every = list(names)
    return ", ".join(every[:8]) + (f" and {len(every) - 8:,} more" if len(every) > 8 else "")


def find_clips(folder: str | Path) -> list[WatchedClip]:
    """The clips of one split. Whether each can be decoded is found when it is opened."""
    if not (folder := Path(folder)).joinpath(CAMERA).is_dir() or _own_tables(folder):
        if not (tables := _tables(folder)):
            raise UserError(f"{folder} has no fixations.csv or {CAMERA} folder. Check the path.")
        clips, absent = _matched(folder, tables)
        if not clips:
            raise UserError(f"{tables[0]} names no file in {folder} (it has {some(absent)}). Correct its clip column.")
        if absent and tables[0].parent == folder:
            note(f"Skipping {some(absent)}: named in {tables[0]}, but there is no such file.")
        if unwatched := sorted({path for path in _media(folder) if path.is_file()} - {clip.path for clip in clips}):
            note(f"Skipping {some(path.name for path in unwatched)}: no gaze in {tables[0]}.")
        return clips
    cameras = sorted((path for path in (folder / CAMERA).glob("[!.]*.mp4")), key=natural_order)
    if not cameras:
        raise UserError(f"{folder / CAMERA} holds no .mp4 files. Unpack the data set again.")
    return [_bdda_clip(camera) for camera in cameras]


def watched_clip(path: Path) -> WatchedClip:
    """One clip, with the gaze that its data set has for it, if it lies in one."""
    if path.parent.name == CAMERA and (clip := _bdda_clip(path)).gaze_video and clip.gaze_video.exists():
        return clip
    clips = _matched(path.parent, tables)[0] if (tables := _tables(path.parent)) else []
    return next((clip for clip in clips if clip.path == path), WatchedClip(path))


def each_usable[Result](
    clips: Iterable[WatchedClip], work: Callable[[WatchedClip], Result]
) -> Iterator[tuple[WatchedClip, Result]]:
    """``work`` done on each clip. One that raises ``UnusableClip`` is named and skipped, unless all do.

    If many have gaze that cannot be right, the fault is the table's, and the clips that slipped through share it.
    """
    problems: list[UnusableClip] = []
    usable = 0
    for clip in clips:
        try:
            result = work(clip)
        except UnusableClip as error:
            note(f"Skipping {clip.name}: {error}")
            problems.append(error)
        else:
            usable += 1
            yield clip, result
    if problems and not usable:
        raise UserError(f"No clip can be used. The last one: {problems[-1]}")
    if len(wrong := [error for error in problems if isinstance(error, ImplausibleGaze)]) > usable / 4:
        raise UserError(
            f"{len(wrong):,} of {len(problems) + usable:,} clips have gaze that cannot be right. {wrong[0]}"
        )
