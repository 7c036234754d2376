"""One recorded trial: a label file, its frames and what is known about it."""

import hashlib
import json
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from envs.atari.games import match_game
from envs.common.cli import note
from envs.common.files import digest, remembered
from envs.common.parts import Part
from envs.common.tables import lines
from envs.errors import UserError
from envs.plausibility import check_positions, never_moves
from envs.trials.frames import ARCHIVE_SUFFIXES, Frames
from envs.trials.labels import JOYSTICK, Labels, read_labels
from envs.trials.sources import Source
from envs.worlds import AtariWorld, World, world_from_config
from envs.worlds.spaces import Actions

FORMAT = 2
ATARI_HEAD = "Atari-HEAD v4 (Zhang et al. 2020, doi:10.5281/zenodo.3451402), CC BY 4.0"
UNSTATED = "not stated beside the data"
EYE_TRACKER, MOUSE_PROXY, NO_POINTER = "eye tracker", "mouse proxy", "none"


@dataclass(frozen=True)
class Facts:
    """What ``meta_data.csv``, or the JSON file beside a trial of ours, says about it."""

    game: str | None = None
    """The name of its world."""
    credit: str = "the user's own data"
    continues: str | None = None
    """The id of the trial from whose end this one was resumed."""
    colour_averaging: bool | None = None
    pointer: str = EYE_TRACKER
    """What the ``gaze_positions`` column holds."""
    degree: tuple[float, float] | None = None
    """Frame pixels per visual degree, across and down. None means Atari-HEAD's screen."""
    complete: bool = True
    """False while a recording runs, and after a crash: its last frame may be half written."""
    listed_episodes: int | None = None
    """How many games ``meta_data.csv`` says that it holds."""
    terminated: tuple[int, ...] | None = None
    """The ids of the episodes that ended by the world's own rules. None means all but the last."""
    environment: World | None = field(default=None, hash=False)
    """Its world, unless that is an ALE game with the whole joystick, which ``game`` alone describes."""

    @classmethod
    def of(cls, world: World, **others: Any) -> Facts:
        if isinstance(world, AtariWorld):
            return cls(world.name, **others)
        return cls(world.name, environment=world, **{**others, "colour_averaging": False})

    @property
    def world(self) -> World | None:
        return self.environment or (AtariWorld(self.game) if self.game else None)

    @property
    def actions(self) -> Actions:
        return self.environment.actions if self.environment else JOYSTICK

    def config(self) -> dict[str, Any]:
        """JSON for ``from_config``. Format 1 holds all that an ALE game needs."""
        plain = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "environment"}
        if self.environment is None:
            return {"format": 1, **plain}
        return {"format": FORMAT, **plain, "environment": self.environment.config()}

    @classmethod
    def from_config(cls, stored: dict[str, Any]) -> Facts:
        known = {key: stored[key] for key in cls.__dataclass_fields__ if stored.get(key) is not None}
        for key, convert in (("degree", _degree), ("terminated", tuple), ("environment", world_from_config)):
            if key in known:
                known[key] = convert(known[key])
        if "environment" in known:
            known["game"] = known["environment"].name
        elif "game" in known:
            known["game"] = match_game(known["game"])
        return cls(**known)

    @classmethod
    def read(cls, source: Source) -> Facts | None:
        """None for a JSON file that is someone else's."""
        text = "".join(lines(source))
        try:
            stored = json.loads(text)
            if not (isinstance(stored, dict) and stored.keys() & {"format", "pointer"}):
                note(f"Not using {source}: it is not gazegym's description of a trial.")
                return None
            if (version := stored["format"]) <= FORMAT:
                return cls.from_config(stored)
        except (ValueError, TypeError, KeyError, AttributeError, AssertionError, RecursionError) as error:
            raise UserError(f"{source} is damaged ({error!r}). Restore it, or remove it and give --game.") from error
        raise UserError(f"{source} has format {version}, newer than this gazegym reads. Upgrade gazegym.")


def _degree(stored: Any) -> tuple[float, float]:
    across, down = map(float, stored)
    if not (0 < across < 1000 and 0 < down < 1000):
        raise ValueError("degree is out of range")
    return across, down


def label_stem(file: str) -> str:
    """A trial's name, from that of its label file.

    >>> label_stem("7_a.b.TXT"), label_stem("7_a.csv.gz")
    ('7_a.b', '7_a')
    """
    return file.removesuffix(".gz").rpartition(".")[0]


@dataclass(frozen=True)
class Trial:
    """A handle: nothing is read until it is asked for."""

    source: Source
    """The label file."""
    facts: Facts = Facts()
    part: Part | None = field(default=None, compare=False)
    """What the folder that it was found in, such as ``Test``, sets it aside for."""

    @property
    def name(self) -> str:
        return label_stem(self.source.location.name)

    @property
    def id(self) -> str:
        """Atari-HEAD's trial number, which starts the name."""
        return self.name.partition("_")[0]

    @cached_property
    def frame_source(self) -> Source:
        for suffix in (*ARCHIVE_SUFFIXES, *map(str.upper, ARCHIVE_SUFFIXES)):
            if (archive := self.source.sibling(self.name + suffix)).is_file():
                return archive
        folder = self.source.sibling(self.name)
        inner = Source(folder.path / self.name)  # Unpacking into a new folder nests the archive's own.
        if folder.member is None and inner.path.is_dir():
            return inner
        if folder.children():
            return folder
        raise UserError(f"{self.source} has no frames. Put {self.name}.tar.bz2, or a folder {self.name}, beside it.")

    @cached_property
    def fingerprint(self) -> str:
        """A key for caches, which changes whenever the labels, the frames or the facts do."""
        return digest([self.source.fingerprint(), self.frame_source.fingerprint(), self.facts.config()])

    @cached_property
    def _identity(self) -> dict[str, Any]:
        return remembered("identities", self.fingerprint, lambda: self.read_as_stored().identity())

    @property
    def footage(self) -> str:
        """An id of what it shows. It outlasts renaming, repacking, saving again and correcting the labels."""
        return self._identity["footage"]

    @property
    def content(self) -> str:
        """An id of what it shows and of what its labels mean, however they are saved."""
        return self._identity["content"]

    @property
    def has_gaze(self) -> bool:
        return self._identity["has_gaze"]

    def read_labels(self) -> Labels:
        return read_labels(self.source, self.facts.actions, whole_lines=not self.facts.complete)

    def read_as_stored(self) -> Recording:
        return Recording(self, self.read_labels(), Frames(self.frame_source, may_be_cut=not self.facts.complete))

    def read(self) -> Recording:
        """The recording, to learn from: gaze that cannot be right is refused, and a resting mouse is no gaze."""
        recording = self.read_as_stored()
        recording.check_gaze()
        if not recording.pointer_rests:
            return recording
        note(f"The mouse never moved in {self.source}, so that trial has no gaze.")
        labels = recording.labels
        return replace(recording, labels=replace(labels, samples=labels.samples[:0], offsets=0 * labels.offsets))


@dataclass(frozen=True)
class Recording:
    """A trial that has been read, with labels and frames that are known to match."""

    trial: Trial
    labels: Labels
    frames: Frames

    def __post_init__(self) -> None:
        labelled, stored = set(range(self.labels.first, self.labels.first + len(self))), self.frames.numbers
        prefixes = {prefix.casefold() for prefix in (self.labels.prefix, self.frames.prefix) if prefix}
        if len(prefixes) > 1:
            problem = f"the labels are for {self.labels.prefix} and the images are {self.frames.prefix}"
        elif missing := labelled - stored:
            problem = f"{len(missing):,} labelled frames have no image, from frame {min(missing)}"
        elif (extra := stored - labelled) and self.trial.facts.complete:
            problem = f"{len(extra):,} images have no label row, from frame {min(extra)}"
        else:
            return
        raise UserError(
            f"{self.trial.source} does not match {self.frames.source}: {problem}. "
            "One may be cut or from another trial; fetch or copy both again."
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.frames.shape

    @property
    def world(self) -> World | None:
        return self.trial.facts.world

    @property
    def pointer_rests(self) -> bool:
        return self.trial.facts.pointer == MOUSE_PROXY and never_moves(self.labels.samples)

    def check_gaze(self) -> None:
        fix = "Give x and y in the frames' pixels, from the top left, or null."
        if self.trial.facts.pointer != MOUSE_PROXY:  # A hand may rest anywhere, and our own recorder mapped it.
            check_positions(f"The gaze in {self.trial.source}", self.labels.samples, self.shape, fix)

    def identity(self) -> dict[str, Any]:
        labels, footage = self.labels, hashlib.sha256(repr((len(self), self.shape)).encode())
        for index in np.linspace(0, len(self) - 1, 64).astype(int).tolist():
            footage.update(self.frame(index).data)
        content = footage.copy()
        for column in (labels.episode_starts(), labels.reward, labels.action, labels.offsets, labels.samples):
            content.update((np.nan_to_num(column, nan=-0.5).round(4) + 0.0).tobytes())
        has_gaze = bool(len(labels.samples)) and not self.pointer_rests
        return {"footage": footage.hexdigest()[:20], "content": content.hexdigest()[:20], "has_gaze": has_gaze}

    def frame(self, index: int) -> np.ndarray:
        """The RGB image of the frame at ``index``, counted from 0."""
        return self.frames.decode(self.labels.first + index)
