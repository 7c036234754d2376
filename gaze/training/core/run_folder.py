"""The folder that a training run writes to: claimed before the work, resumable during it, protected after it."""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from filelock import FileLock, Timeout

from envs.common.files import atomic, check_writable
from envs.errors import UserError
from gaze import checkpoint

PROGRESS = "progress.safetensors"


@dataclass(frozen=True)
class RunFolder:
    path: Path
    signature: Any
    """The settings and data of this run, as JSON. Only a run with the same ones may resume it."""

    def save_progress(self, tensors: dict[str, torch.Tensor], facts: dict[str, Any]) -> None:
        metadata = {"signature": json.dumps(self.signature), "facts": json.dumps(facts)}
        with atomic(self.path / PROGRESS) as scratch:
            scratch.write_bytes(safetensors.torch.save(checkpoint.plain(tensors), metadata))

    def load_progress(self) -> tuple[dict[str, torch.Tensor], dict[str, Any]] | None:
        if not (self.path / PROGRESS).exists():
            return None
        try:
            with safetensors.safe_open(self.path / PROGRESS, "pt") as file:
                metadata, tensors = file.metadata(), {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            signature, facts = json.loads(metadata["signature"]), json.loads(metadata["facts"])
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{self.path / PROGRESS} is damaged. Add --overwrite to start again.") from error
        if changed := sorted(
            key for key in {*signature, *self.signature} if signature.get(key) != self.signature.get(key)
        ):
            raise UserError(
                f"{self.path} holds an unfinished run that differs in: {', '.join(changed)}. Repeat its command to "
                "continue it, choose another --out, or add --overwrite to discard it."
            )
        return tensors, facts


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Create the folder ``path``, prove that it can be written, and keep other runs out of it."""
    check_writable(path)
    try:
        held = FileLock(path / ".lock").acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another run is writing to {path}. Wait for it, or choose another --out.") from None
    with held:
        yield


@contextmanager
def claim(path: Path, signature: dict[str, Any], overwrite: bool) -> Iterator[RunFolder]:
    """Hold ``path`` for one run. The block must save its checkpoint; leaving it marks the run as finished."""
    with exclusive(path):
        run = RunFolder(path, json.loads(json.dumps(signature, default=str)))
        if overwrite:
            with suppress(UserError):  # An unfinished run with these very settings is continued, not discarded.
                overwrite = run.load_progress() is None
        if overwrite:
            (path / PROGRESS).unlink(missing_ok=True)
            for curve in path.glob("tensorboard/events.out.tfevents.*"):
                curve.unlink()
        elif run.load_progress() is None and any((path / n).exists() for n in (checkpoint.CONFIG, checkpoint.WEIGHTS)):
            raise UserError(f"{path} already holds a finished run. Choose another --out, or add --overwrite.")
        yield run
        (path / PROGRESS).unlink(missing_ok=True)


def command_line() -> str | None:
    """The gazegym command that is running, with paths cut to their last part so that a checkpoint can be shared."""
    package = getattr(getattr(sys.modules["__main__"], "__spec__", None), "parent", None)
    if package not in ("agents", "evaluate", "gaze"):
        return None
    words = (word.partition("=") if word.startswith("--") else ("", "", word) for word in sys.argv[1:])
    short = [
        option + equals + (Path(value).name if Path(value).is_absolute() else value) for option, equals, value in words
    ]
    return shlex.join(["python", "-m", package, *short])
