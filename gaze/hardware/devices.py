"""Where, and in what precision, networks run."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import loky
import torch

from envs.errors import UserError


def pick_device(name: str = "auto") -> torch.device:
    """The device called ``name``; ``auto`` is a CUDA GPU if there is one, else the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name.lower())
    except RuntimeError:
        raise UserError(f"There is no device called {name!r}. Use auto, cpu, cuda or cuda:N.") from None
    present = torch.accelerator.current_accelerator(check_available=True)
    if device.type != "cpu" and (
        present is None or present.type != device.type or (device.index or 0) >= torch.accelerator.device_count()
    ):
        raise UserError(f"PyTorch finds no {name} device on this machine. Use --device cpu, or leave --device out.")
    return device


def usable_cores() -> int:
    """The cores that this process may spread its work over. ``OMP_NUM_THREADS`` lowers it."""
    return min(int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or 1024), loky.cpu_count())


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep this process to one core. Networks this small gain nothing from threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it, else float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Compute in ``dtype``. The cache of cast weights is off, because a CUDA graph would replay stale ones."""
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16, cache_enabled=False)


def keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the system, which then has to zero the pages for the next.

    That costs up to a third of a training step on a CPU. The process keeps at most 512 MB of freed memory.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 512 << 20)
