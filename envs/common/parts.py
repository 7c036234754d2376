"""The folders into which people divide a data set themselves."""

import re
from typing import Literal

Part = Literal["training", "validation", "test"]
_SPELLINGS: dict[Part, str] = {"training": "train(ing)?", "validation": "val(id(ation)?)?|dev", "test": "test(ing)?"}


def part_named(folder: str) -> Part | None:
    """The part that a folder of this name holds.

    >>> [part_named(name) for name in ("Test", "train_set", "val", "trains")]
    ['test', 'training', 'validation', None]
    """
    for part, spelling in _SPELLINGS.items():
        if re.fullmatch(rf"({spelling})([ _-]?(set|data|split))?", folder.strip(), re.IGNORECASE):
            return part
    return None
