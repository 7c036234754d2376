"""One way to read a file or a folder, whether it lies on disk or inside a zip."""

import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Literal

from envs.common.files import file_digest
from envs.errors import UserError


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn the many ways in which an archive can be broken into one error."""
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError, OSError) as error:
        reason = str(error).splitlines()[0].rstrip(":") if str(error) else type(error).__name__
        raise UserError(f"{name} is cut, damaged or unreadable ({reason}). Fetch or copy it again.") from error


@dataclass(frozen=True)
class Source:
    """The file or folder ``path`` or, with ``member``, that entry of the zip file ``path``."""

    path: Path
    member: str | None = None

    def __str__(self) -> str:
        return str(self.location)

    @property
    def location(self) -> Path:
        """The path that it would have if the zip were a folder."""
        return self.path / self.member if self.member else self.path

    def sibling(self, name: str) -> Source:
        if self.member is None:
            return Source(self.path.with_name(name))
        return Source(self.path, str(PurePosixPath(self.member).with_name(name)))

    def is_file(self) -> bool:
        return self.path.is_file() if self.member is None else self.member in zip_entries(self.path)

    def size(self) -> int:
        return self.path.stat().st_size if self.member is None else zip_entries(self.path)[self.member].file_size

    @contextmanager
    def open(self, mode: Literal["rb"] = "rb") -> Iterator[IO[bytes]]:
        with reading(self):
            if self.member is None:
                with self.path.open(mode) as file:
                    yield file
            else:
                with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as entry:
                    yield entry

    def children(self) -> list[Source]:
        """The files in this folder; none if it is not one."""
        if self.member is None:
            return [Source(path) for path in sorted(self.path.glob("[!.]*")) if path.is_file()]
        return [Source(self.path, name) for name in zip_entries(self.path) if name.startswith(self.member + "/")]

    def fingerprint(self) -> object:
        """A JSON-able value that changes when the content does."""
        if self.member is not None and self.is_file():
            return self.size(), zip_entries(self.path)[self.member].CRC
        if self.is_file():
            return file_digest(self.path)
        return [(child.location.name, child.fingerprint()) for child in self.children()]


_listings: dict[Path, tuple[tuple[int, int], dict[str, zipfile.ZipInfo]]] = {}


def zip_entries(path: Path) -> dict[str, zipfile.ZipInfo]:
    """The files in a zip, listed once for each version of it."""
    stat = path.stat()
    version = stat.st_size, stat.st_mtime_ns
    if path not in _listings or _listings[path][0] != version:
        with reading(path), zipfile.ZipFile(path) as archive:
            _listings[path] = version, {info.filename: info for info in archive.infolist() if not info.is_dir()}
    return _listings[path][1]
