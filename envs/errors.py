"""Exceptions for problems that the user can fix."""

import importlib
from types import ModuleType


class UserError(ValueError):
    """Bad input. The message names the cause and the fix; commands print it without a traceback."""


class UnusableClip(UserError):
    """A video or an image cannot be used. In a data set it is skipped, since the others may be."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f'This needs {module} ({error}). In a clone of gazegym, run: pip install ".[{extra}]"'
        ) from error


def check_range(name: str, value: float, low: float, high: float = float("inf")) -> None:
    """Refuse a setting outside ``low`` to ``high``, both included."""
    if not low <= value <= high:
        allowed = f"at least {low:,}" if high == float("inf") else f"from {low:,} to {high:,}"
        raise UserError(f"{name} must be {allowed}, not {value}.")
