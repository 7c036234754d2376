"""Fetching Atari-HEAD from Zenodo."""

import email.utils
import errno
import hashlib
import json
import time
import urllib.request
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from filelock import FileLock

from envs.atari.games import ATARI_HEAD_GAMES, game_id
from envs.common.cli import note, progress
from envs.common.files import CACHE_FIX, atomic, check_writable
from envs.errors import UserError
from envs.trials.search import META_DATA, download_folder

ZENODO, RECORD = "https://zenodo.org", 3451402
USER_AGENT = "gazegym (research toolkit; fetches the Atari-HEAD data set)"
"""Zenodo refuses clients that do not name themselves."""
RETRIES, TIMEOUT, LONGEST_WAIT = 3, 30, 600
_FAILURES = OSError, HTTPException


def _asked_wait(error: Exception) -> float | None:
    """The seconds in a ``Retry-After`` header, which holds a number or a date."""
    value = error.headers.get("Retry-After", "").strip() if isinstance(error, HTTPError) else ""
    with suppress(ValueError):
        return int(value) if value.isdigit() else email.utils.parsedate_to_datetime(value).timestamp() - time.time()
    return None


def _get[Result](url: str, take: Callable[[HTTPResponse], Result], attempt: int = 0) -> Result:
    """``take`` applied to the answer, with retries for as long as the failure may pass."""
    try:
        request = urllib.request.Request(url, headers={"User-Agent": USER_AGENT})
        with urllib.request.urlopen(request, timeout=TIMEOUT) as response:
            return take(response)
    except _FAILURES as error:
        wait = _asked_wait(error)
        refused = isinstance(error, HTTPError) and error.code < 500 and error.code not in (408, 429) and wait is None
        if refused or getattr(error, "errno", None) == errno.ENOSPC:
            raise
        if (wait or 0) > LONGEST_WAIT:
            raise HTTPException(f"{error}; the server asks us to wait {wait:,.0f} s") from error
        if attempt == RETRIES:
            raise HTTPException(f"{error}; it failed {attempt + 1} times") from error
        if wait is not None:
            note(f"The server asks us to wait {max(wait, 0):.0f} s.")
    time.sleep(0.5 * 2**attempt if wait is None else max(wait, 0))
    return _get(url, take, attempt + 1)


def _is_whole(path: Path, listed: dict[str, Any]) -> bool:
    algorithm, _, checksum = listed["checksum"].partition(":")
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == checksum


def _save(path: Path, listed: dict[str, Any], response: HTTPResponse) -> None:
    with atomic(path) as scratch, progress(f"Fetching {path.name}", listed["size"]) as advance:
        with scratch.open("wb") as file:
            while file.tell() <= listed["size"] and (chunk := response.read(1 << 16)):
                advance(file.write(chunk))
        if not _is_whole(scratch, listed):
            raise HTTPException("its checksum was wrong")


def download(game: str, server: str = ZENODO) -> Path:
    """Put a game's zip and the data set's ``meta_data.csv`` in the cache, verified, and return the zip's path."""
    game, folder, server = game_id(game), download_folder(), server.rstrip("/")
    if game not in ATARI_HEAD_GAMES:
        raise UserError(f"Atari-HEAD has no {game}. Record your own: python -m envs record --game {game} --out data")
    check_writable(folder, CACHE_FIX)
    names, base = (META_DATA, f"{game}.zip"), f"{server}/records/{RECORD}/files/"
    by_hand = f"To do it by hand, get {base}{names[1]} and {base}{names[0]}, and put both in {folder}"
    try:
        listing = {file["key"]: file for file in _get(f"{server}/api/records/{RECORD}", json.load)["files"]}
        files = {name: {"checksum": listing[name]["checksum"], "size": int(listing[name]["size"])} for name in names}
    except (*_FAILURES, ValueError, KeyError, TypeError) as error:
        if zipfile.is_zipfile(folder / names[1]):
            note(f"{server} cannot be reached, so the copy that is already here was not checked against it.")
            return folder / names[1]
        raise UserError(f"Cannot get the list of files from {server} ({error}). {by_hand}") from error

    for name, listed in files.items():
        with FileLock(folder / f".{name}.lock"):
            for abandoned in folder.glob(f".partial-*-{name}"):
                abandoned.unlink()
            try:
                if not _is_whole(folder / name, listed):
                    _get(base + name, partial(_save, folder / name, listed))
            except _FAILURES as error:
                if getattr(error, "errno", None) == errno.ENOSPC:
                    raise
                raise UserError(f"Cannot fetch {name} ({str(error)[:200]}). Try again later. {by_hand}") from error
    return folder / names[1]
