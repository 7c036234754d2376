"""``envs inspect``: what a recording or a data set holds."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from envs.common.cli import progress
from envs.driving.dataset import WatchedClip, find_clips, split_folders, watched_clip
from envs.driving.summary import film_clip, summarise_clip
from envs.errors import UserError
from envs.trials.search import is_trial, list_trials
from envs.trials.summary import summarise, write_video
from envs.trials.trial import Trial
from envs.video.reader import IMAGE_SUFFIXES, VIDEO_SUFFIXES, images_in
from envs.video.writer import check_video_path

_ABOUT = "game", "part"


def _is_clip(path: Path) -> bool:
    if not path.is_dir():
        return path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES
    others = set(path.glob("[!.]*")).difference(images := images_in(path))
    return bool(images) and not any(map(is_trial, [path, *others])) and not any(map(Path.is_dir, others))


def _items(path: Path) -> Sequence[Trial | WatchedClip]:
    clips = [clip for folder in split_folders(path).values() for clip in find_clips(folder)]
    return clips or ([watched_clip(path)] if _is_clip(path) else list_trials(path))


def _summarise(item: Trial | WatchedClip, video: Path | None) -> dict[str, Any]:
    if isinstance(item, WatchedClip):
        found = summarise_clip(item)
        if video:
            film_clip(item, video)
        return found
    found = summarise(recording := item.read_as_stored())
    if video:
        write_video(recording, video)
    return found


def inspect(path: str | Path, video: Path | None = None) -> dict[str, Any]:
    """Totals, one entry for each trial or clip, and an error for each that cannot be read."""
    items = _items(Path(path))
    if video:
        check_video_path(video, Path(path))
        if len(items) > 1:
            kind, first = ("trials", items[0].source) if isinstance(items[0], Trial) else ("clips", items[0].path)
            raise UserError(f"{path} holds {len(items)} {kind}, and --video is for one. Name it, such as {first}.")
    found, errors = [], []
    with progress("Reading", len(items)) as advance:
        for item in items:
            try:
                found.append(_summarise(item, video))
            except UserError as error:
                errors.append(str(error))
            advance(1)
    totals = {
        name: sum(each.get(name, 0) for each in found)
        for name in ("frames", "episodes", "gaze_samples", "proxy_samples")
    }
    return {**totals, "items": found, "errors": errors}


def describe(result: dict[str, Any]) -> Iterator[str]:
    for found in result["items"]:
        yield found["name"] + (f" ({about})" if (about := ", ".join(filter(None, map(found.get, _ABOUT)))) else "")
        play = f" in {found['episodes']} episode(s), total reward {found['reward']:,g}" if "episodes" in found else ""
        yield f"  {found['frames']:,} frames{play}" + (
            f"; continues trial {found['continues']}" if found.get("continues") else ""
        )
        if actions := found.get("actions"):
            shares = sorted(((count / sum(actions.values()), name) for name, count in actions.items()), reverse=True)
            yield "  actions: " + ", ".join(f"{name} {share:.1%}" for share, name in shares)
        for axis, (low, mean, high) in enumerate(found.get("action_ranges", ())):
            yield f"  action_{axis}: from {low:.3g} to {high:.3g}, mean {mean:.3g}"
        kind, name = ("proxy_samples", "mouse-proxy") if "proxy_samples" in found else ("gaze_samples", "gaze")
        yield f"  {found[kind]:,} {name} samples, {found['off_screen_share']:.1%} of them off the screen"
        yield f"  {found['missing_share']:.1%} of the frames have none"
        yield from (f"  note: {oddity}" for oddity in found["oddities"])
    if len(result["items"]) > 1:
        yield f"In all: {result['frames']:,} frames and {result['gaze_samples']:,} gaze samples."
