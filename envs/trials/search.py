"""Finding the trials in whatever the user points at: a trial, a game's folder or zip, or a whole data set."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from envs.atari.games import ATARI_HEAD_GAMES, match_game
from envs.common.cli import note
from envs.common.files import cache_folder
from envs.common.parts import Part, part_named
from envs.common.tables import Table, lines
from envs.errors import UserError
from envs.minari_data.reading import dataset_named
from envs.trials import walk
from envs.trials.sources import Source
from envs.trials.trial import ATARI_HEAD, UNSTATED, Facts, Trial, label_stem
from envs.worlds import World, game_name

META_DATA = "meta_data.csv"


def download_folder() -> Path:
    return cache_folder("atari-head")


def list_trials(data: str | Path | None, game: str | World | None = None) -> list[Trial]:
    """The trials under ``data`` (default: the downloads), leaving out those known to be of another game.

    A trial that lies both in a zip and unpacked, under one name, is taken from the unpacked files.
    """
    game = game_name(game) if game else None
    data = _downloads(game) if data is None else Path(data).expanduser()
    read_meta = cache(_read_meta)
    found = [Trial(source, _facts(source, read_meta), _part(source, data)) for source in _label_files(data, game)]
    found = [trial for trial in found if trial.facts.complete or _has_rows(trial.source)]
    if not found:
        raise UserError(
            f"{data} holds no {game + ' ' if game else ''}trials. A trial is a label file NAME.txt beside "
            "NAME.tar.bz2 or a folder NAME of PNG frames."
        )
    trials = [trial for trial in found if game is None or trial.facts.game in (game, None)]
    if not trials:
        games = ", ".join(sorted({str(trial.facts.game) for trial in found}))
        raise UserError(f"{data} holds {games}, not {game}. Give data of {game}, or choose that game.")
    namesakes = defaultdict(list)
    for trial in trials:
        namesakes[trial.name].append(trial)
    trials = [trial for group in namesakes.values() for trial in _current(group)]
    return sorted(trials, key=lambda trial: (trial.name, str(trial.source)))


def find_trials(data: str | Path | None, game: str | World | None = None) -> list[Trial]:
    """As ``list_trials``, with each trial of a game once, however often it was copied, renamed or saved again."""
    trials = list_trials(data, game)
    if len(trials) == 1 or len({trial.facts.game for trial in trials} - {None}) > 1:
        return trials
    kept: dict[str, Trial] = {}
    for trial in sorted(trials, key=_precedence):
        if (original := kept.setdefault(trial.content, trial)) is not trial:
            note(f"Skipping {trial.source}: it is a copy of {original.source}.")
    return [trial for trial in trials if kept[trial.content] is trial]


def open_trial(path: str | Path) -> Trial:
    """The single trial at ``path``."""
    trials = list_trials(path)
    if len(trials) > 1:
        raise UserError(f"{path} holds {len(trials)} trials. Name one, such as {trials[0].source}.")
    return trials[0]


def is_trial(path: Path) -> bool:
    """Whether ``path`` is a label file, or frames that have one. Any other folder of pictures is a clip."""
    named_so = path.name.lower().endswith(walk.LABEL_SUFFIXES) or walk.archive_stem(path.name)
    return bool(named_so or walk.beside(path))


def _downloads(game: str | None) -> Path:
    if not any(download_folder().glob(f"{game or '*'}.zip")):
        fetch = f", or fetch Atari-HEAD: python -m envs download {game or 'GAME'}"
        raise UserError(f"No data. Give --data{fetch if game in (None, *ATARI_HEAD_GAMES) else ''}")
    return download_folder()


def _label_files(data: Path, game: str | None) -> Iterable[Source]:
    if not data.exists():
        if archive := next((parent for parent in data.parents if parent.is_file()), None):  # As in game.zip/trial.txt.
            return [source for source in walk.in_zip(archive) if source.location.is_relative_to(data)]
        if dataset := dataset_named(data):
            return walk.in_folder(dataset, game)
        raise UserError(f"{data} does not exist. Check the path.")
    if data.is_file() and data.name.lower().endswith(walk.LABEL_SUFFIXES):
        return [Source(data)]
    if labels := walk.beside(data):
        return labels
    if data.is_file():
        return walk.in_zip(data) if data.suffix.lower() == ".zip" else []
    return walk.in_folder(data, game)


def _has_rows(source: Source) -> bool:
    """False for a recording that stopped before its first frame."""
    return sum(line.endswith("\n") for _, line in zip(range(2), lines(source))) == 2


def _part(source: Source, data: Path) -> Part | None:
    """Only folders below ``data`` count: whoever names a ``test`` folder itself wants to use it."""
    below = source.location.relative_to(data).parts[:-1] if source.location.is_relative_to(data) else ()
    return next(filter(None, (part_named(name.removesuffix(".zip")) for name in reversed(below))), None)


def _precedence(trial: Trial) -> tuple[bool, ...]:
    """Of copies, the first is kept: one that is set aside, then one of which more is known, then one outside a zip."""
    unknown = trial.facts.credit == UNSTATED, trial.facts.game is None
    return trial.part != "test", trial.part != "validation", *unknown, trial.source.member is not None


def _current(namesakes: list[Trial]) -> list[Trial]:
    """Trials of one name, without those that are a zip's or another format's version of one of the others."""
    kept: list[Trial] = []
    for trial in sorted(namesakes, key=lambda trial: trial.source.member is not None):
        for other in kept:
            zipped = trial.source.member is not None and other.source.member is None
            if not (zipped or trial.source.location.parent == other.source.location.parent):
                continue
            if trial.part != other.part or trial.footage != other.footage:
                continue
            if trial.content != other.content:
                if not zipped:
                    raise UserError(f"{trial.source} and {other.source} label the same frames differently. Remove one.")
                note(f"Using {other.source}, whose labels differ from those in {trial.source.path}.")
            break
        else:
            kept.append(trial)
    return kept


def _facts(source: Source, read_meta: Callable[[Path], dict[str, Facts]]) -> Facts:
    ours = source.sibling(label_stem(source.location.name) + ".json")
    if ours.is_file() and (stated := Facts.read(ours)):
        return stated
    parents = list(source.location.absolute().parents)[:5]
    named = next(filter(None, (match_game(parent.stem.removesuffix("_highscore")) for parent in parents[:3])), None)
    meta = next((parent / META_DATA for parent in parents if (parent / META_DATA).is_file()), None)
    listed = read_meta(meta).get(Trial(source).id) if meta else None
    return listed or Facts(game=named, credit=UNSTATED)


def _read_meta(path: Path) -> dict[str, Facts]:
    try:
        table = Table(path, ["GameName", "trial_id", "load_trial"])
    except UserError:
        note(f"Not using {path}: it lacks Atari-HEAD's columns GameName, trial_id and load_trial.")
        return {}
    return {
        f"{table.number(row, 'trial_id'):.0f}": Facts(
            game=match_game(table.text(row, "GameName").lower().removesuffix("_highscore")),
            credit=ATARI_HEAD,
            continues=f"{loaded:.0f}" if (loaded := table.number(row, "load_trial")) > 0 else None,
            colour_averaging={"true": True, "false": False}.get(table.text(row, "frame_averaging").lower()),
            listed_episodes=int(episodes) if (episodes := table.number(row, "total_episode")) > 0 else None,
        )
        for row in table
    }
