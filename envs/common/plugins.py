"""The user's own code. A file may name it, but only the user, or a package that they installed, brings it in."""

import importlib
import importlib.metadata
import runpy
import sys
from contextlib import redirect_stdout
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, ClassVar

from envs.errors import UserError

PACKAGES = ("agents", "envs", "evaluate", "gaze", "wrappers")
_HOME = Path(__file__).resolve().parents[2]
_imported: list[tuple[str, str]] = []


def imported() -> tuple[tuple[str, str], ...]:
    """What ``import_code`` has brought in, for a worker process to pass to ``import_again``."""
    return tuple(_imported)


def import_again(sources: tuple[tuple[str, str], ...]) -> None:
    for source, folder in sources:
        import_code(source, folder)


class _UserFolders:
    """Finds modules in the user's folders. On ``sys.path``, their ``agents/`` or ``evaluate.py`` would hide ours."""

    folders: ClassVar[list[str]] = []

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, dot, _ = name.rpartition(".")
        if dot and package not in PACKAGES:
            return None
        return PathFinder.find_spec(name, [str(Path(folder, package)) for folder in cls.folders])


def _search_too(folder: Path) -> None:
    """Let imports find what is in ``folder``, even in a package that is named like one of ours."""
    if _UserFolders not in sys.meta_path:
        sys.meta_path.append(_UserFolders)
    if str(folder) not in _UserFolders.folders:
        _UserFolders.folders.append(str(folder))
    importlib.invalidate_caches()


def import_code(source: str, folder: str | Path = ".") -> None:
    """Import a ``.py`` file or a module, as seen from ``folder``. A file becomes the module named after it."""
    here = Path(folder).resolve()
    if (source, str(here)) in _imported:
        return
    _search_too(here)
    try:
        with redirect_stdout(sys.stderr):  # Standard output is for results.
            _import(source, (here / Path(source).expanduser()).resolve())
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"Cannot import {source}: {type(error).__name__}: {error}") from error
    _imported.append((source, str(here)))


def _import(source: str, path: Path) -> None:
    package = path.parent if path.name == "__init__.py" else path
    if package.name in PACKAGES and (package / "__init__.py").is_file() and package.parent != _HOME:
        _search_too(package.parent)  # Ours holds that name, so theirs runs as a module inside it.
        runpy.run_path(str(package / "__init__.py"), run_name=f"{package.name}.__init__")
    elif source.endswith(".py"):
        _import_file(path)
    else:
        importlib.import_module(source)


def _import_file(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"There is no file {path} to import.")
    _search_too(path.parent)
    if path.parent.name in PACKAGES:
        _search_too(path.parents[1])
    module = importlib.import_module(path.stem)
    if Path(module.__file__ or "").resolve() != path:
        raise UserError(f"{path} has the name of another module, {path.stem}. Rename the file.")


@cache
def load_installed() -> None:
    """Import the packages that have an entry point in the group ``gazegym``."""
    for entry in importlib.metadata.entry_points(group="gazegym"):
        entry.load()


def import_named(name: str) -> str:
    """For a ``MODULE:CLASS`` or ``FILE.py:CLASS`` that the user typed: import it, and return the name to store."""
    source, _, member = name.rpartition(":")
    if source and (source not in sys.modules or source in PACKAGES):
        import_code(source)
    return f"{Path(source).stem}:{member}" if source.endswith(".py") else name


def find_class(name: str, base: type) -> Any:
    """The subclass of ``base`` called ``MODULE:CLASS``, if that module is loaded already. Safe for names from files."""
    module, _, member = name.partition(":")
    if module not in sys.modules:
        load_installed()
    if module not in sys.modules:
        raise UserError(f"it needs your own code, {name}. Add --import {module}, or in Python import that first.")
    found = vars(sys.modules[module]).get(member)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{name} must be a subclass of {base.__module__}.{base.__name__}.")
    return found
