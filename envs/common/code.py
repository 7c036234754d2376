"""Knowing code by its content, so that nothing made by an older version of it is reused."""

import os
import sys
from pathlib import Path

from envs.common.files import file_digest


def code_key(code: object) -> str | None:
    """A value that changes with the file of a class, a function or a ``MODULE:NAME``; None for anything else."""
    if isinstance(code, str):
        module = code.partition(":")[0] if ":" in code else None
    else:
        module = getattr(code, "__module__", None)
    if module is None:
        return None
    if (file := getattr(sys.modules.get(module), "__file__", None)) and Path(file).is_file():
        return file_digest(Path(file))
    # It was typed into a notebook, so only this very object is known to be the same.
    return None if isinstance(code, str) else f"{os.getpid()} {id(code)}"
