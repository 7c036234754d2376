"""Finding the label files in a folder or a zip. Frames that have none are named, never passed over in silence."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from envs.atari.games import match_game
from envs.common.cli import note
from envs.errors import UserError
from envs.minari_data.reading import as_trials, is_minari
from envs.trials.frames import ARCHIVE_SUFFIXES, frame_id
from envs.trials.labels import has_header
from envs.trials.sources import Source, zip_entries
from envs.trials.trial import label_stem

LABEL_SUFFIXES = (".txt", ".csv", ".tsv", ".txt.gz", ".csv.gz", ".tsv.gz")


def archive_stem(name: str) -> str | None:
    return next((name[: -len(suffix)] for suffix in ARCHIVE_SUFFIXES if name.lower().endswith(suffix)), None)


def _looks_like_labels(source: Source) -> bool:
    try:
        return has_header(source)
    except UserError:  # It is not text.
        return False


def _labels_among(files: Iterable[Source]) -> list[Source]:
    """The label files. A ``.txt`` beside an archive is one whatever it holds, so that damage to it is reported."""
    files = [file for file in files if not file.location.name.startswith(".")]
    texts = [file for file in files if file.location.name.lower().endswith(LABEL_SUFFIXES)]
    labels = list(filter(_looks_like_labels, texts))
    packed = {file.location.with_name(stem) for file in files if (stem := archive_stem(file.location.name))}
    bare = packed - {_frames_at(label) for label in labels}
    zips = {file.location.with_suffix("") for file in files if file.location.suffix.lower() == ".zip"}
    return labels + [text for text in texts if text.location.suffix == ".txt" and _frames_at(text) in bare - zips]


def _frames_at(label: Source) -> Path:
    return label.location.with_name(label_stem(label.location.name))


def _skip(frames: Path, stem: str) -> None:
    note(f"Skipping {frames}: there is no label file {stem}.txt beside it.")


def _note_unlabelled(files: list[Source], labels: list[Source]) -> None:
    labelled = set(map(_frames_at, labels))
    for file in (file.location for file in files if file.location.suffix.lower() != ".zip"):
        if (stem := archive_stem(file.name)) and stem[0] != "." and file.with_name(stem) not in labelled:
            _skip(file, stem)
    for folder in {file.location.parent for file in files if frame_id(file.location.name)}:
        if not labelled & {folder, folder.parent}:
            _skip(folder, folder.name)


def in_zip(path: Path) -> list[Source]:
    files = [Source(path, name) for name in zip_entries(path)]
    _note_unlabelled(files, labels := _labels_among(files))
    for inner in (file.location for file in files if file.location.suffix.lower() == ".zip"):
        if inner.name[0] != "." and inner.with_suffix("") not in map(_frames_at, labels):
            note(f"Skipping {inner}: it is a zip inside a zip. Unpack the outer one.")
    return labels


def beside(frames: Path) -> list[Source]:
    """The label files of an archive or a folder of frames."""
    stem = archive_stem(frames.name) or frames.name
    named = (frames.parent / (stem + suffix) for suffix in (*LABEL_SUFFIXES, *map(str.upper, LABEL_SUFFIXES)))
    return _labels_among(Source(path) for path in (frames, *named) if path.is_file())[:1]


def in_folder(data: Path, game: str | None) -> Iterator[Source]:
    """Every label file under ``data``, leaving out zips that are named for another game."""
    for top, folders, names in os.walk(data, followlinks=True, onerror=lambda error: note(f"Skipping: {error}")):
        root = Path(top)
        if is_minari(root):
            folders.clear()
            yield from map(Source, as_trials(root, game))
            continue
        files = [Source(root / name) for name in sorted(names)]
        yield from (labels := _labels_among(files))
        _note_unlabelled(files, labels)
        stems = {label_stem(label.path.name) for label in labels}
        folders[:] = sorted(
            name
            for name in folders
            if name not in stems and name[0] != "." and not root.resolve().is_relative_to((root / name).resolve())
        )
        for path in (file.path for file in files if file.path.suffix.lower() == ".zip" and file.path.name[0] != "."):
            if path.stem not in stems and (not game or match_game(path.stem) in (game, None)):
                yield from in_zip(path)
