"""Finding the trials in whatever the user points at: a trial, a game's folder or zip, or a whole data set."""

import os
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from envs.atari.games import ATARI_HEAD_GAMES, game_id, match_game
from envs.common.cli import note
from envs.common.files import cache_folder
from envs.common.tables import Table, read_text
from envs.errors import UserError
from envs.trials.frames import ARCHIVE_SUFFIXES
from envs.trials.labels import HEADER
from envs.trials.sources import Source, zip_entries
from envs.trials.trial import ATARI_HEAD, UNSTATED, Facts, Trial

META_DATA = "meta_data.csv"


def download_folder() -> Path:
    return cache_folder("atari-head")


def find_trials(data: Path | None, game: str | None = None) -> list[Trial]:
    """The trials under ``data`` (default: the downloads), leaving out those known to be of another game."""
    game = game_id(game) if game else None
    if data is None:
        data = download_folder()
        if not any(data.glob(f"{game or '*'}.zip")):
            fetch = f", or fetch Atari-HEAD: python -m envs download {game or 'GAME'}"
            raise UserError(f"No data. Give --data{fetch if game in (None, *ATARI_HEAD_GAMES) else ''}")
    if not data.exists() and not any(parent.is_file() for parent in data.parents):
        raise UserError(f"{data} does not exist. Check the path.")
    read_meta = cache(_read_meta)
    found: dict[tuple[str | None, str], Trial] = {}
    for source in _label_files(data, game):
        trial = Trial(source, _facts(source, read_meta))
        if not trial.facts.complete and source.size() <= len(HEADER):
            continue  # A recording that stopped before its first frame.
        twin = found.setdefault((trial.facts.game, trial.name), trial)
        # A zip beside its unpacked copy is one trial; two recordings that merely share a name are two.
        if twin is not trial and twin.source.size() != source.size():
            found[trial.facts.game, str(source)] = trial
    if not found:
        raise UserError(
            f"{data} holds no {game + ' ' if game else ''}trials. A trial is a label file NAME.txt beside "
            "NAME.tar.bz2 or a folder NAME of PNG frames."
        )
    trials = [trial for trial in found.values() if game is None or trial.facts.game in (game, None)]
    if not trials:
        games = ", ".join(sorted({str(trial.facts.game) for trial in found.values()}))
        raise UserError(f"{data} holds {games}, not {game}. Give data of {game}, or choose that game.")
    return sorted(trials, key=lambda trial: (trial.name, str(trial.source)))


def open_trial(path: Path) -> Trial:
    """The single trial at ``path``."""
    trials = find_trials(path)
    if len(trials) > 1:
        raise UserError(f"{path} holds {len(trials)} trials. Name one, such as {trials[0].source}.")
    return trials[0]


def _label_files(data: Path, game: str | None) -> Iterator[Source]:
    if not data.exists():  # A member of a zip, written as game.zip/trial.txt.
        archive = next(parent for parent in data.parents if parent.is_file())
        yield from (source for source in _zipped(archive) if source.location == data)
    elif data.suffix.lower() == ".zip":
        yield from _zipped(data)
    elif data.suffix.lower() in (".txt", ".csv", ".tsv"):
        yield Source(data)
    elif (beside := data.parent / (_bare(data.name) + ".txt")).is_file() and _is_labels(Source(beside)):
        yield Source(beside)
    else:
        for root, folders, files in os.walk(data, followlinks=True):
            labels = [Source(Path(root, name)) for name in sorted(files) if name.lower().endswith(".txt")]
            yield from (labels := list(filter(_is_labels, labels)))
            skip = {source.path.stem for source in labels}
            for name in (name for name in files if name.endswith(".tar.bz2") and name[0] != "."):
                if _bare(name) not in skip:
                    note(f"Skipping {Path(root, name)}: there is no label file {_bare(name)}.txt beside it.")
            folders[:] = sorted(
                name
                for name in folders
                if name not in skip
                and name[0] != "."
                and not Path(root).resolve().is_relative_to(Path(root, name).resolve())
            )
            for name in sorted(files):
                if (
                    name.lower().endswith(".zip")
                    and name[0] != "."
                    and (not game or match_game(name[:-4]) in (game, None))
                ):
                    yield from _zipped(Path(root, name))


def _zipped(path: Path) -> Iterator[Source]:
    return filter(_is_labels, (Source(path, name) for name in zip_entries(path) if name.lower().endswith(".txt")))


def _bare(name: str) -> str:
    return next((name.removesuffix(suffix) for suffix in ARCHIVE_SUFFIXES if name.endswith(suffix)), name)


def _is_labels(source: Source) -> bool:
    """A text file is a label file if it looks like one or has frames, so a damaged one is reported, not skipped."""
    if source.location.name.startswith("."):
        return False
    if any(source.sibling(source.location.stem + suffix).is_file() for suffix in (*ARCHIVE_SUFFIXES, ".json")):
        return True
    with source.open() as file:
        return b"frame_id" in (start := file.read(4096).lower()) and b"unclipped_reward" in start


def _facts(source: Source, read_meta: Callable[[Path], dict[str, Facts]]) -> Facts:
    if (ours := source.sibling(source.location.stem + ".json")).is_file():
        return Facts.read(ours)
    parents = list(source.location.absolute().parents)[:4]
    named = next(filter(None, (match_game(parent.stem.removesuffix("_highscore")) for parent in parents[:3])), None)
    meta = next((parent / META_DATA for parent in parents if (parent / META_DATA).is_file()), None)
    listed = read_meta(meta).get(Trial(source).id) if meta else None
    return listed or Facts(game=named, credit=UNSTATED)


def _read_meta(path: Path) -> dict[str, Facts]:
    table = Table(read_text(path), str(path), ["GameName", "trial_id", "load_trial"])
    return {
        f"{table.number(row, 'trial_id'):.0f}": Facts(
            game=match_game(table.text(row, "GameName").lower().removesuffix("_highscore")),
            credit=ATARI_HEAD,
            continues=f"{loaded:.0f}" if (loaded := table.number(row, "load_trial")) > 0 else None,
            colour_averaging={"true": True, "false": False}.get(table.text(row, "frame_averaging").lower()),
        )
        for row in table
    }
