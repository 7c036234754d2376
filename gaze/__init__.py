"""Where people look: networks, metrics, the training loop and checkpoints."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from envs.video.overlay import overlay
    from gaze.dataset import GazeDataset
    from gaze.model import GazeModel
    from gaze.networks.custom import GazeNetwork

__all__ = ["GazeDataset", "GazeModel", "GazeNetwork", "overlay"]
_MODULES = ["gaze.dataset", "gaze.model", "gaze.networks.custom", "envs.video.overlay"]


def __getattr__(name: str) -> Any:
    """PyTorch takes seconds to import, which ``--help`` must not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'gaze' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[__all__.index(name)]), name)
