"""The one checkpoint format: a folder with ``config.json`` and ``weights.safetensors``. Nothing is unpickled."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from envs.common.files import atomic, file_digest, is_own_output, read_json, write_output
from envs.errors import UserError
from gaze.storage.model_card import model_card

FORMAT = 2
CONFIG, WEIGHTS = "config.json", "weights.safetensors"
CARD = "README.md"
UNFINISHED, ARRIVING = "unfinished-run", ".finished-run"
"""Inside a run's folder: where it works, and where it waits while it replaces the run before it."""
_HUB = re.compile(r"hf:/+([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.*))?")
_FIX = "Restore the checkpoint from a copy, or train it again."


def bundled_names(bundled: Path) -> list[str]:
    return sorted(path.parent.name for path in bundled.glob(f"*/{CONFIG}"))


def _from_hub(name: str) -> Path:
    """The folder of ``hf://USER/NAME[@REVISION][/FOLDER]``. Only a checkpoint's two files are fetched."""
    import huggingface_hub

    if not (parts := _HUB.fullmatch(name.rstrip("/"))):
        raise UserError(f"{name} names no repository. Write hf://USER/NAME.")
    repository, revision, inside = parts[1], parts[2], Path(parts[3] or "")
    files = [(inside / file).as_posix() for file in (CONFIG, WEIGHTS)]
    try:
        folder = Path(huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=files)) / inside
    except Exception as error:  # The Hub's own errors, and those of whichever HTTP library its version uses.
        reason = " ".join(str(error).split())[:300]
        raise UserError(f"Cannot fetch {name} ({reason}). Check the name, or log in: hf auth login") from error
    if not (folder / CONFIG).is_file():
        raise UserError(f"{name} holds no {CONFIG}, so it is not a gazegym checkpoint. Check the name.")
    return folder


def _kind(folder: Path) -> str | None:
    is_checkpoint = all((folder / name).exists() for name in (CONFIG, WEIGHTS))
    return read_json(folder / CONFIG).get("kind") if is_checkpoint else None


def locate(name: str | Path, bundled: Path) -> Path:
    """The folder of a bundled checkpoint, of one on the Hugging Face Hub, or else the folder that ``name`` is.

    The user's own checkpoint comes before a bundled one of the same name and kind.
    """
    if isinstance(name, str) and name in bundled_names(bundled) and _kind(Path(name)) != _kind(bundled / name):
        return bundled / name
    if str(name).startswith("hf:/"):
        return _from_hub(str(name))
    folder = Path(name).parent if Path(name).name in (CONFIG, WEIGHTS) else Path(name)
    for place in (folder / ARRIVING, folder):
        if (place / CONFIG).is_file():
            return place
    if (folder / UNFINISHED).is_dir():
        raise UserError(f"The run in {folder} has not finished. Run its training command again to continue it.")
    raise UserError(
        f"{name} is not a checkpoint. Give a folder that holds {CONFIG} and {WEIGHTS}, "
        f"or one of: {', '.join(bundled_names(bundled))}."
    )


def plain(weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Copies that safetensors accepts: dense, unshared and on the CPU."""
    return {name: value.detach().cpu().clone(memory_format=torch.contiguous_format) for name, value in weights.items()}


def replaced(folder: Path) -> dict[str, Any] | None:
    """The settings of the checkpoint that saving to ``folder`` would replace. Anyone else's files are refused."""
    fix = "Move it, or choose another folder."
    if not (folder / CONFIG).exists():
        cut_short = folder.name == UNFINISHED or any((place / ARRIVING).exists() for place in (folder, folder.parent))
        if (folder / WEIGHTS).exists() and not cut_short:
            raise UserError(f"{folder / WEIGHTS} is no part of a gazegym checkpoint. {fix}")
        return None
    config = read_json(folder / CONFIG, fix)
    if not {"format", "kind", "weights_sha256"} <= config.keys():
        raise UserError(f"{folder / CONFIG} is no part of a gazegym checkpoint. {fix}")
    return config


def _write(folder: Path, config: dict[str, Any], weights: bytes) -> None:
    """Write both files in full before either replaces an old one. A README that someone else wrote stays."""
    folder.mkdir(parents=True, exist_ok=True)
    with atomic(folder / CONFIG) as config_path, atomic(folder / WEIGHTS) as weights_path:
        weights_path.write_bytes(weights)
        whole = {**config, "weights_sha256": file_digest(weights_path)}
        config_path.write_text(json.dumps(whole, indent=2) + "\n", encoding="utf-8")
    if not (folder / CARD).exists() or is_own_output(folder / CARD):
        write_output(folder / CARD, model_card(config))


def save(folder: str | Path, kind: str, config: dict[str, Any], weights: Mapping[str, torch.Tensor]) -> None:
    replaced(Path(folder))
    _write(Path(folder), {"format": FORMAT, "kind": kind, **config}, safetensors.torch.save(plain(weights)))


def copy(source: Path, folder: Path) -> None:
    _write(folder, read_json(source / CONFIG), (source / WEIGHTS).read_bytes())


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
