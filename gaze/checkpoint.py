"""The one checkpoint format: a folder with ``config.json`` and ``weights.safetensors``. Nothing is unpickled."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from envs.common.files import atomic, file_digest, read_json
from envs.errors import UserError

FORMAT = 1
CONFIG, WEIGHTS = "config.json", "weights.safetensors"
_FIX = "Restore the checkpoint from a copy, or train it again."


def bundled_names(bundled: Path) -> list[str]:
    return sorted(path.parent.name for path in bundled.glob(f"*/{CONFIG}"))


def locate(name: str | Path, bundled: Path) -> Path:
    """The folder of a bundled checkpoint or, if ``name`` is none of those, the folder that it names."""
    if isinstance(name, str) and name in bundled_names(bundled):
        return bundled / name
    folder = Path(name).parent if Path(name).name in (CONFIG, WEIGHTS) else Path(name)
    if (folder / CONFIG).is_file():
        return folder
    if any(folder.rglob("progress.*")):
        raise UserError(f"The run in {folder} has not finished. Run its training command again to continue it.")
    raise UserError(
        f"{name} is not a checkpoint. Give a folder that holds {CONFIG} and {WEIGHTS}, "
        f"or one of: {', '.join(bundled_names(bundled))}."
    )


def plain(weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Copies that safetensors accepts: dense, unshared and on the CPU."""
    return {name: value.detach().cpu().clone(memory_format=torch.contiguous_format) for name, value in weights.items()}


def save(folder: Path, kind: str, config: dict[str, Any], weights: Mapping[str, torch.Tensor]) -> None:
    """Write both files in full before either replaces an old one."""
    folder.mkdir(parents=True, exist_ok=True)
    with atomic(folder / CONFIG) as config_path, atomic(folder / WEIGHTS) as weights_path:
        weights_path.write_bytes(safetensors.torch.save(plain(weights)))
        whole = {"format": FORMAT, "kind": kind, **config, "weights_sha256": file_digest(weights_path)}
        config_path.write_text(json.dumps(whole, indent=2) + "\n", encoding="utf-8")


@contextmanager
def opened(folder: Path, *kinds: str) -> Iterator[tuple[dict[str, Any], dict[str, torch.Tensor]]]:
    """Yield a checkpoint's settings and weights. Whatever fails to rebuild from them is reported as damage."""
    config = read_json(folder / CONFIG, _FIX)
    version = config.get("format")
    if not isinstance(version, int):
        raise UserError(f"{folder / CONFIG} has no format version, so gazegym did not write it. Check the path.")
    if version > FORMAT:
        raise UserError(f"{folder} has format {version}; this gazegym reads up to {FORMAT}. Upgrade gazegym.")
    if config.get("kind") not in kinds:
        raise UserError(f"{folder} holds a {config.get('kind')} model, but this needs a {kinds[0]} model.")
    if not (folder / WEIGHTS).is_file() or file_digest(folder / WEIGHTS) != config.get("weights_sha256"):
        raise UserError(f"{folder / WEIGHTS} is missing, cut or damaged. {_FIX}")
    try:
        yield config, safetensors.torch.load((folder / WEIGHTS).read_bytes())
    except UserError as error:
        raise UserError(f"{folder / CONFIG}: {error}") from error
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise UserError(f"{folder / CONFIG} is damaged ({repr(error)[:200]}). {_FIX}") from error


def under(prefix: str, weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The weights of one part of a model."""
    return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}
