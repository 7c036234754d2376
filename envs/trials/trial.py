"""One recorded trial: a label file, its frames and what is known about it."""

import json
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from envs.common import tables
from envs.common.files import digest
from envs.errors import UserError
from envs.trials.frames import ARCHIVE_SUFFIXES, Frames
from envs.trials.labels import Labels, parse_labels
from envs.trials.sources import Source

FORMAT = 1
ATARI_HEAD = "Atari-HEAD v4 (Zhang et al. 2020, doi:10.5281/zenodo.3451402), CC BY 4.0"
UNSTATED = "not stated beside the data"
EYE_TRACKER, MOUSE_PROXY = "eye tracker", "mouse proxy"


@dataclass(frozen=True)
class Facts:
    """What ``meta_data.csv``, or the JSON file beside a trial of ours, says about it."""

    game: str | None = None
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

    @classmethod
    def read(cls, source: Source) -> "Facts":
        try:
            stored = json.loads(_read_text(source))
            version = stored.pop("format")
            if version > FORMAT:
                raise UserError(f"{source} has format {version}, newer than this gazegym reads. Upgrade gazegym.")
            facts = cls(**{key: stored[key] for key in cls.__dataclass_fields__ if key in stored})
            if facts.degree is None:
                return facts
            across, down = map(float, facts.degree)
            if not (0 < across < 1000 and 0 < down < 1000):
                raise ValueError("degree is out of range")
            return replace(facts, degree=(across, down))
        except UserError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise UserError(f"{source} is damaged ({error!r}). Restore it, or remove it and give --game.") from error


def _read_text(source: Source, *, whole_lines: bool = False) -> str:
    tables.check_size(str(source), source.size())
    with source.open() as file:
        data = file.read()
    return tables.decode(data[: data.rfind(b"\n") + 1] if whole_lines else data, str(source))


@dataclass(frozen=True)
class Trial:
    """A handle: nothing is read until it is asked for."""

    source: Source
    """The label file."""
    facts: Facts = Facts()

    @property
    def name(self) -> str:
        return self.source.location.stem

    @property
    def id(self) -> str:
        """Atari-HEAD's trial number, which starts the name."""
        return self.name.partition("_")[0]

    @cached_property
    def frame_source(self) -> Source:
        for suffix in ARCHIVE_SUFFIXES:
            if (archive := self.source.sibling(self.name + suffix)).is_file():
                return archive
        if (folder := self.source.sibling(self.name)).children():
            inner = Source(folder.path / self.name)  # Unpacking into a new folder nests the archive's own.
            return inner if folder.member is None and inner.path.is_dir() else folder
        raise UserError(f"{self.source} has no frames. Put {self.name}.tar.bz2, or a folder {self.name}, beside it.")

    @cached_property
    def fingerprint(self) -> str:
        """A key that changes whenever the labels, the frames or the facts do."""
        return digest([self.source.fingerprint(), self.frame_source.fingerprint(), self.facts.degree])

    def read_labels(self) -> Labels:
        return parse_labels(_read_text(self.source, whole_lines=not self.facts.complete), str(self.source))

    def read(self) -> "Recording":
        return Recording(self, self.read_labels(), Frames(self.frame_source, may_be_cut=not self.facts.complete))


@dataclass(frozen=True)
class Recording:
    """A trial in memory, with labels and frames that are known to match."""

    trial: Trial
    labels: Labels
    frames: Frames

    def __post_init__(self) -> None:
        labelled, stored = set(range(self.labels.first, self.labels.first + len(self))), self.frames.encoded.keys()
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

    def frame(self, index: int) -> np.ndarray:
        """The RGB image of the frame at ``index``, counted from 0."""
        return self.frames.decode(self.labels.first + index)
