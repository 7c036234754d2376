"""Worker processes."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import loky


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it is gone, so that a killed run leaves no worker holding its files."""

    def follow() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()


@contextmanager
def process_pool(workers: int, threads: int = 1) -> Iterator[loky.ProcessPoolExecutor]:
    """Processes that start on first use and stay warm for the next. A script needs no ``__main__`` guard for them."""
    limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    pool = loky.get_reusable_executor(
        max(1, workers), timeout=300, initializer=_serve, initargs=(os.getpid(),), env=limits
    )
    try:
        yield pool
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
