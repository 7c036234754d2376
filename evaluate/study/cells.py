"""A cell is one training run and its scores. It lives in a folder named for everything that could change it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from envs.common.files import digest, read_json, write_json
from gaze.checkpoint import CONFIG
from gaze.training.core.run_folder import PROGRESS

VERSION = 1
"""Part of every cell's key. Raise it when training or scoring changes in a way that no setting shows."""


@dataclass(frozen=True)
class Cell(ABC):
    root: Path
    device: str

    @abstractmethod
    def labels(self) -> dict[str, Any]:
        """The columns of ``results.csv`` that say which cell this is."""

    @abstractmethod
    def training_key(self) -> Any:
        """Everything that the weights depend on."""

    @abstractmethod
    def scoring_key(self) -> Any:
        """Everything else that the result depends on. Changing it scores the same weights again."""

    def train(self) -> None:  # noqa: B027
        """Write a checkpoint into ``folder``. Baselines have none."""

    @abstractmethod
    def score(self) -> dict[str, Any]: ...

    @property
    def needs(self) -> "Cell | None":
        """A cell whose checkpoint this one uses."""
        return None

    @property
    def name(self) -> str:
        return "-".join(str(value) for value in self.labels().values())

    @cached_property
    def folder(self) -> Path:
        return self.root / f"{self.name}-{digest([VERSION, self.training_key()])[:10]}"

    @property
    def _result_path(self) -> Path:
        return self.folder / f"result-{digest(self.scoring_key())[:10]}.json"

    def stored(self) -> dict[str, Any] | None:
        return read_json(self._result_path, "Delete it; it will be made again.") if self._result_path.exists() else None

    def run(self) -> dict[str, Any]:
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (self.folder / CONFIG).exists() or (self.folder / PROGRESS).exists():
            self.train()
        write_json(self._result_path, result := self.score())
        return result
