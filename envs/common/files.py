"""Writing files so that a half-written one is never taken for a whole one."""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from envs.errors import UserError

CACHE_FIX = "Set GAZEGYM_CACHE to a folder that can be written."
LEDGER = ".gazegym-outputs"
"""A folder's list of the results that gazegym wrote into it: a line for each, made from its name and its content."""


def cache_folder(name: str) -> Path:
    """A folder in the user's cache, which ``GAZEGYM_CACHE`` moves."""
    root = Path(os.environ.get("GAZEGYM_CACHE") or platformdirs.user_cache_dir("gazegym"))
    return root / name


def check_writable(folder: Path, fix: str = "Choose another folder.") -> None:
    """Create ``folder`` and prove that it takes files, before any work depends on it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"probe")
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}. {fix}") from error


def check_output(path: Path, *inputs: Path) -> None:
    """Prove that the file ``path`` can be written, and that it would replace nothing but an earlier ``output``.

    Call it before the work, so that a refusal costs nothing. None of ``inputs`` may be replaced, whoever wrote it.
    """
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise UserError(f"{path} is also the input. Choose another name for the output.")
    if path.exists() and not is_own_output(path):
        raise UserError(
            f"{path} exists, and gazegym did not write it or it has changed since. Move it, or choose another name."
        )
    check_writable(path.parent)


def _ledger_line(name: str, content: Path) -> bytes:
    return f"{digest([name, file_digest(content)])}\n".encode()


def is_own_output(path: Path) -> bool:
    """Whether the file is empty or just as ``output`` left it, so that replacing it loses nobody's work."""
    if not path.is_file():
        return False
    ledger = path.with_name(LEDGER)
    return not path.stat().st_size or (ledger.is_file() and _ledger_line(path.name, path) in ledger.read_bytes())


@contextmanager
def output(path: Path) -> Iterator[Path]:
    """Like ``atomic``, for a result that the user asked for: it replaces only an earlier ``output``."""
    check_output(path)
    with atomic(path) as scratch:
        yield scratch
        # Appended before the file takes its place, so a kill or a second run beside this one disowns nothing.
        with path.with_name(LEDGER).open("ab") as ledger:
            ledger.write(_ledger_line(path.name, scratch))


def write_output(path: Path, text: str) -> None:
    with output(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes ``path`` if the block succeeds and is removed otherwise."""
    scratch = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        if scratch.is_file():
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(scratch), str(scratch.absolute())):
            error.filename = str(path)
        raise
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


@contextmanager
def array_writer(
    path: Path, place: Callable[[Path], AbstractContextManager[Path]] = atomic
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends rows to a new ``.npy``. Unlike a memory map, it reports a full disk.

    ``place`` is ``atomic`` for the cache, and ``output`` for a user's result.
    """
    header: dict[str, Any] = {}
    with place(path) as scratch, scratch.open("wb") as file:

        def append(rows: np.ndarray) -> None:
            if not header:
                header.update(descr=rows.dtype.str, fortran_order=False, shape=(0, *rows.shape[1:]))
                np.lib.format.write_array_header_1_0(file, header)  # It leaves room for the row count to grow.
            header["shape"] = header["shape"][0] + len(rows), *rows.shape[1:]
            file.write(np.ascontiguousarray(rows).data)

        yield append
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_json(path: Path, fix: str = "Restore it from a copy.") -> dict[str, Any]:
    """The object in a JSON file."""
    try:
        value = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}). {fix}") from error
    if not isinstance(value, dict):
        raise UserError(f"{path} does not hold a JSON object. {fix}")
    return value


def remembered(kind: str, key: Any, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The JSON object that ``work`` gives, computed once for each ``key`` and kept in the cache."""
    path = cache_folder(kind) / f"{digest(key)}.json"
    if not path.exists():
        check_writable(path.parent, CACHE_FIX)
        write_json(path, work())
    return read_json(path, "Delete it; it will be made again.")


def digest(value: Any) -> str:
    """A short key that changes whenever the JSON-able ``value`` does."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:20]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
