"""The folder that a training run writes to: claimed before the work, resumable during it, protected after it.

A run works in ``OUT/unfinished-run``. What is in ``OUT`` itself is always a whole, finished run.
"""

import json
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from filelock import FileLock, Timeout

from envs.common.cli import note
from envs.common.files import atomic, check_writable, is_own_output, output, read_json, write_json
from envs.errors import UserError
from gaze.storage import checkpoint
from gaze.storage.checkpoint import ARRIVING, CONFIG, UNFINISHED

PROGRESS = "progress.safetensors"
_SIGNATURE = "run.json"
_CURVES = "tensorboard/events.out.tfevents.*"
_EXTRAS = ("curve.csv", "sampling.png")
"""What a run may leave beside its checkpoint."""


@dataclass(frozen=True)
class RunFolder:
    out: Path
    """Where the run will be once it has finished."""

    @property
    def path(self) -> Path:
        """Where it writes everything until then: its checkpoint, ``tensorboard``, ``curve.csv``, ``sampling.png``."""
        return self.out / UNFINISHED

    def save_progress(self, tensors: dict[str, torch.Tensor], facts: dict[str, Any]) -> None:
        with atomic(self.path / PROGRESS) as scratch:
            scratch.write_bytes(safetensors.torch.save(checkpoint.plain(tensors), {"facts": json.dumps(facts)}))

    def load_progress(self) -> tuple[dict[str, torch.Tensor], dict[str, Any]] | None:
        if not (self.path / PROGRESS).exists():
            return None
        try:
            with safetensors.safe_open(self.path / PROGRESS, "pt") as file:
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
                return tensors, json.loads(file.metadata()["facts"])
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{self.path / PROGRESS} is damaged. Delete it to start again.") from error

    def has_work(self) -> bool:
        return any(self.path.rglob(PROGRESS)) or any(self.path.rglob(CONFIG))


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
def claim(out: Path, signature: dict[str, Any], overwrite: bool) -> Iterator[RunFolder]:
    """Hold ``out`` for one run, whose settings and data are ``signature``. Only the same run may resume it.

    The block saves its checkpoint in ``run.path``. When it ends without an error, that replaces what ``out`` held.
    """
    with exclusive(out):
        if (out / ARRIVING).exists():
            _arrive(out)
        run, signature = RunFolder(out), json.loads(json.dumps(signature, default=str), object_hook=_as_compared)
        finished = checkpoint.replaced(out) is not None
        if not _continues(run, signature, overwrite):
            if finished and not overwrite:
                raise UserError(f"{out} already holds a finished run. Choose another --out, or add --overwrite.")
            shutil.rmtree(run.path, ignore_errors=True)
            run.path.mkdir()
            write_json(run.path / _SIGNATURE, signature)
        try:
            yield run
        except BaseException:
            if not run.has_work():  # So that a corrected command is not refused as another run.
                shutil.rmtree(run.path, ignore_errors=True)
            raise
        run.path.rename(out / ARRIVING)
        _arrive(out)


def _as_compared(settings: dict[str, Any]) -> dict[str, Any]:
    """A graph only replays the same updates, so a run may go on without one."""
    return {name: value for name, value in settings.items() if name != "cuda_graph"}


def _continues(run: RunFolder, signature: dict[str, Any], overwrite: bool) -> bool:
    """Whether the folder holds the start of this very run. That is continued even with ``overwrite``."""
    if not (run.path / _SIGNATURE).exists():
        if any(run.path.glob("[!.]*")):
            raise UserError(f"gazegym did not make {run.path}. Move it, or choose another --out.")
        return False
    if not run.has_work():
        return False
    before = read_json(run.path / _SIGNATURE, f"Delete {run.path} to start again.")
    changed = sorted(key for key in {*before, *signature} if before.get(key) != signature.get(key))
    if changed and not overwrite:
        raise UserError(
            f"{run.out} holds an unfinished run that differs in: {', '.join(changed)}. Repeat its command to "
            "continue it, choose another --out, or add --overwrite to discard it."
        )
    return not changed


def _arrive(out: Path) -> None:
    """Put a finished run in its place. Until then it loads from where it waits, so a kill here loses nothing."""
    waiting = out / ARRIVING
    if (waiting / _SIGNATURE).exists():
        for config in waiting.glob(f"*/{CONFIG}"):
            _install(config.parent, out / config.parent.name)
        _install(waiting, out)
        (waiting / CONFIG).unlink(missing_ok=True)
        (waiting / _SIGNATURE).unlink()
    shutil.rmtree(waiting)


def _install(source: Path, out: Path) -> None:
    old = checkpoint.replaced(out)
    for name in _EXTRAS:
        # Runs of the first format kept no list of their files.
        if old and (old["format"] == 1 or is_own_output(out / name)):
            (out / name).unlink(missing_ok=True)
        if (source / name).exists():
            place = out / name
            if place.exists() and not is_own_output(place):
                place = place.with_stem(f"{place.stem}-gazegym")
                note(f"{out / name} is not this run's, so this run's is {place.name}.")
            with output(place) as scratch:
                shutil.copyfile(source / name, scratch)
    for curves in out.glob(_CURVES) if old else ():
        curves.unlink()
    if (source / "tensorboard").is_dir():
        shutil.copytree(source / "tensorboard", out / "tensorboard", dirs_exist_ok=True)
    if (source / CONFIG).exists():
        checkpoint.copy(source, out)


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
