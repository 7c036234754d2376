"""A cell is one training run and its scores. It lives in a folder named for everything that could change it."""

import re
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from envs.common.files import digest, read_json, write_json
from gaze.storage.checkpoint import CONFIG

VERSION = 2
"""Part of every cell's key. Raise it when training or scoring changes in a way that no setting shows."""


def recipe_key(recipe: Any) -> dict[str, Any]:
    """A recipe's settings, without those that change only how fast it runs."""
    return asdict(recipe, dict_factory=lambda items: {name: value for name, value in items if name != "cuda_graph"})


@dataclass(frozen=True)
class Cell(ABC):
    root: Path
    device: str

    steers: ClassVar[bool] = False
    """Whether its result decides which other cells the study has."""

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
    def needs(self) -> Cell | None:
        """A cell whose checkpoint this one uses."""
        return None

    @property
    def name(self) -> str:
        return "-".join(str(value) for value in self.labels().values() if value != "")

    @cached_property
    def folder(self) -> Path:
        readable = re.sub(r"[^\w.+=-]", "_", self.name, flags=re.ASCII)[:120]
        return self.root / f"{readable}-{digest([VERSION, self.training_key()])[:10]}"

    @property
    def is_trained(self) -> bool:
        return (self.folder / CONFIG).exists()

    @property
    def _result_path(self) -> Path:
        return self.folder / f"result-{digest(self.scoring_key())[:10]}.json"

    def stored(self) -> dict[str, Any] | None:
        return read_json(self._result_path, "Delete it; it will be made again.") if self._result_path.exists() else None

    def run(self) -> dict[str, Any]:
        self.folder.mkdir(parents=True, exist_ok=True)
        if not self.is_trained:
            self.train()
        write_json(self._result_path, result := self.score())
        return result
