"""Fetching Atari-HEAD from Zenodo."""

import errno
import json
import logging
import time
import urllib.request
import zipfile
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import Any

import pooch
from filelock import FileLock

from envs.atari.games import ATARI_HEAD_GAMES, game_id
from envs.common.cli import note, progress
from envs.common.files import CACHE_FIX, check_writable
from envs.errors import UserError
from envs.trials.search import META_DATA, download_folder

ZENODO, RECORD = "https://zenodo.org", 3451402
RETRIES, TIMEOUT = 3, 30


class _Bar:
    """The progress bar that pooch expects. It counts each attempt from zero, and everything again at the end."""

    def __init__(self, advance: Callable[[float], None]) -> None:
        self._advance, self._count, self.total = advance, 0, 0

    def update(self, amount: int) -> None:
        self._count += amount
        self._advance(amount)

    def reset(self) -> None:
        self.update(-self._count)

    def close(self) -> None:
        pass


def _listing(server: str) -> dict[str, Any]:
    """The record's files by name, each with its size and checksum."""
    for attempt in range(RETRIES + 1):
        try:
            with urllib.request.urlopen(f"{server}/api/records/{RECORD}", timeout=TIMEOUT) as response:
                return {file["key"]: file for file in json.load(response)["files"]}
        except (OSError, HTTPException):
            if attempt == RETRIES:
                raise
            time.sleep(0.3 * (attempt + 1))
    raise AssertionError


def download(game: str, server: str = ZENODO) -> Path:
    """Put a game's zip and the data set's ``meta_data.csv`` in the cache, verified, and return the zip's path."""
    game, folder, server = game_id(game), download_folder(), server.rstrip("/")
    if game not in ATARI_HEAD_GAMES:
        raise UserError(f"Atari-HEAD has no {game}. Record your own: python -m envs record --game {game} --out data")
    check_writable(folder, CACHE_FIX)
    names, base = (META_DATA, f"{game}.zip"), f"{server}/records/{RECORD}/files/"
    by_hand = f"To do it by hand, get {base}{names[1]} and {base}{names[0]}, and put both in {folder}"
    try:
        listing = _listing(server)
        files = {name: (listing[name]["checksum"], listing[name]["size"]) for name in names}
    except (OSError, HTTPException, ValueError, KeyError, TypeError) as error:
        if zipfile.is_zipfile(folder / names[1]):
            note(f"{server} cannot be reached, so the copy that is already here was not checked against it.")
            return folder / names[1]
        raise UserError(f"Cannot get the list of files from {server} ({error}). {by_hand}") from error

    pooch.get_logger().setLevel(logging.WARNING)
    store = pooch.create(folder, base, registry={name: files[name][0] for name in names}, retry_if_failed=RETRIES)
    for name in names:
        with FileLock(folder / f".{name}.lock"), progress(f"Fetching {name}", files[name][1]) as advance:
            downloader = pooch.HTTPDownloader(progressbar=_Bar(advance), chunk_size=1 << 16, timeout=TIMEOUT)
            try:
                store.fetch(name, downloader=downloader)
            except (OSError, ValueError) as error:
                if getattr(error, "errno", None) == errno.ENOSPC:
                    raise
                reason = "its checksum was wrong" if "hash" in str(error) else str(error)[:200]
                raise UserError(
                    f"Fetching {name} failed {RETRIES + 1} times ({reason}). Try again. {by_hand}"
                ) from error
    return folder / names[1]
