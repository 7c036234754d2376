"""``--set a.b=value``: any field of a recipe, from the command line."""

import ast
import difflib
from collections.abc import Iterable
from dataclasses import fields, is_dataclass, replace
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from envs.errors import UserError

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def with_settings[Recipe](recipe: Recipe, settings: Iterable[str]) -> Recipe:
    """A copy of a dataclass with each ``path=value`` applied. Paths reach into dataclasses and dictionaries."""
    changes: dict[str, str] = {}
    for setting in settings:
        path, equals, text = setting.partition("=")
        if not equals:
            raise UserError(f"--set takes NAME=VALUE, such as schedule.learning_rate=1e-3, not {setting!r}.")
        changes[path.strip().replace("-", "_")] = text.strip()
    return _changed(recipe, changes, "")


def _changed(settings: Any, changes: dict[str, str], prefix: str) -> Any:
    """All of a dataclass's changes are made at once, since it may check one field against another."""
    if isinstance(settings, dict):
        # The keywords of one named thing, such as a network, mean nothing to another.
        kept = settings if changes.get("name", settings.get("name")) == settings.get("name") else {}
        return {**kept, **{name: _literal(text) for name, text in changes.items()}}
    names = [field.name for field in fields(settings)] if is_dataclass(settings) else []
    values = {}
    for name in dict.fromkeys(path.partition(".")[0] for path in changes):
        if name not in names:
            close = difflib.get_close_matches(name, names, n=1)
            guess = f" Did you mean {prefix}{close[0]}?" if close else ""
            known = ", ".join(prefix + each for each in names) or "none"
            raise UserError(f"--set: there is no setting {prefix}{name}.{guess} The settings there are: {known}.")
        values[name] = getattr(settings, name)
        if name in changes:
            hint = get_type_hints(type(settings))[name]
            try:
                values[name] = _typed(changes[name] if hint is str else _literal(changes[name]), hint)
            except ValueError:
                wanted = hint.__name__ if get_origin(hint) is None else str(hint).replace("typing.", "")
                raise UserError(f"--set: {prefix}{name} takes {wanted}, not {changes[name]!r}.") from None
        if inner := {path.partition(".")[2]: text for path, text in changes.items() if path.startswith(name + ".")}:
            values[name] = _changed(values[name], inner, f"{prefix}{name}.")
    return replace(settings, **values)


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError:
        return _WORDS.get(text.lower(), text)


def _typed(value: Any, hint: Any) -> Any:
    """``value`` as the type ``hint``, or a ``ValueError``."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return None if value is None and NoneType in parts else _typed(value, parts[0])
    if origin is tuple:
        if isinstance(value, str):
            value = [_literal(word.strip()) for word in value.strip("()[]").split(",")]
        items = value if isinstance(value, tuple | list) else [value]
        kinds = [parts[0]] * len(items) if parts[-1] is ... else parts
        return tuple(_typed(item, kind) for item, kind in zip(items, kinds, strict=True))
    if origin is Literal:
        return parts[parts.index(value)]
    if hint is float and type(value) is int:
        return float(value)
    if hint is int and type(value) is float and value.is_integer():
        return int(value)
    if hint is bool and value in (0, 1):
        return bool(value)
    if type(value) is not (origin or hint):
        raise ValueError(value)
    return value
