"""Worker processes, and the threads that each may use."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cv2
import loky

from envs.common import plugins


def _serve(parent: int, imported: tuple[tuple[str, str], ...]) -> None:
    """Leave Ctrl-C to the parent, and end when it is gone, so that a killed run leaves no worker holding its files."""

    def follow() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    sys.stdout = sys.stderr  # Standard output is the parent's, and may have to hold nothing but JSON.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()
    plugins.import_again(imported)


@contextmanager
def one_opencv_thread() -> Iterator[None]:
    """Frames this small gain nothing from OpenCV's own threads, which only take cores from other work."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(before)


def worker_options(threads: int) -> dict[str, Any]:
    """Keywords for a loky pool whose processes each use ``threads`` cores."""
    limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    return {"initializer": _serve, "initargs": (os.getpid(), plugins.imported()), "env": limits}


@contextmanager
def process_pool(workers: int) -> Iterator[loky.ProcessPoolExecutor]:
    """Processes that start on first use and stay warm for the next. A script needs no ``__main__`` guard for them."""
    pool = loky.get_reusable_executor(max(1, workers), timeout=300, **worker_options(1))
    try:
        yield pool
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
