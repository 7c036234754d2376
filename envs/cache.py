"""The cache as a whole: what it holds, clearing it, and locks."""

import re
import shutil
from pathlib import Path

from filelock import FileLock

from envs.common.files import CACHE_FIX, cache_folder, check_writable, digest

DOWNLOADS = ("atari-head", "backbones")
_ENTRY = re.compile(r"(\.partial-\w{8}-)?[0-9a-f]{20}(\W.*)?")


def lock_for(path: Path) -> FileLock:
    """A lock on one of the user's paths. It lies in the cache, so that it leaves no file among theirs."""
    check_writable(cache_folder("locks"), CACHE_FIX)
    return FileLock(cache_folder("locks") / digest(path.resolve()))


def entries() -> dict[str, list[Path]]:
    """The cache's entries by kind. ``GAZEGYM_CACHE`` may name a folder with other things in it, which are not ours."""
    folders = sorted(folder for folder in cache_folder("").glob("*") if folder.is_dir() and folder.name != "locks")
    found = {
        folder.name: [entry for entry in folder.iterdir() if folder.name in DOWNLOADS or _ENTRY.fullmatch(entry.name)]
        for folder in folders
    }
    return {kind: paths for kind, paths in found.items() if paths}


def size(paths: list[Path]) -> int:
    return sum(file.lstat().st_size for path in paths for file in (path, *path.rglob("*")) if file.is_file())


def clear(*, downloads: bool = False) -> int:
    """Remove all that is made again when it is needed, and return the bytes freed."""
    doomed = [path for kind, paths in entries().items() if downloads or kind not in DOWNLOADS for path in paths]
    freed = size(doomed)
    for path in doomed:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    return freed
