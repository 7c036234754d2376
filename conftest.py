import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The tests' networks are tiny, and threads that wait for each other crawl on a busy machine.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "quick", max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Parallel workers share it, so that the real trial's start, which takes up to a minute, is searched for once."""
    own = tmp_path_factory.getbasetemp()
    os.environ["GAZEGYM_CACHE"] = str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache")


@pytest.fixture(scope="session")
def real_data():
    if not (root := os.environ.get("GAZEGYM_DATA")):
        pytest.skip("GAZEGYM_DATA does not name a folder of real recordings")
    return Path(root)


@pytest.fixture(scope="session")
def trial_path(tmp_path_factory):
    """600 frames of Seaquest, with a new game at frame 450."""
    from support import write_trial

    return write_trial(tmp_path_factory.mktemp("trial"), frames=600, restart_at=450)


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """A small DINOv2 with random weights, so that the tests need no download."""
    import torch
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("backbone")
    Dinov2Model(Dinov2Config(hidden_size=16, num_hidden_layers=10, num_attention_heads=1)).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def watched_data(tmp_path_factory):
    from support import write_watched

    root = tmp_path_factory.mktemp("watched")
    write_watched(root / "training", clips=4)
    write_watched(root / "validation", clips=2, seed=1)
    return root


@pytest.fixture(scope="session")
def driver_folder(watched_data, tiny_backbone, tmp_path_factory):
    from gaze.training.driver import train_driver
    from support import tiny

    out = tmp_path_factory.mktemp("driver")
    train_driver(watched_data, out, recipe=tiny(tiny_backbone, 100, size=(126, 224)))
    return out


@pytest.fixture(scope="session")
def driver(driver_folder):
    from gaze import GazeModel

    return GazeModel.load(driver_folder)
