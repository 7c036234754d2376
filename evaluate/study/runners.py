"""Running cells side by side, on this machine or on a Ray cluster. One cell's failure stops no other."""

import contextlib
import queue
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import loky
import torch

from envs.common.cli import note, progress
from envs.common.processes import worker_options
from envs.errors import UserError, import_extra
from evaluate.study.cells import Cell

Result = dict[str, Any]
Runner = tuple[Callable[[Cell], Result], int]
"""A function that runs a cell elsewhere and waits for it, and how many calls may be under way at once."""


def run_logged(cell: Cell) -> Result:
    """Run a cell with its messages, and any traceback, in its own ``log.txt``."""
    cell.folder.mkdir(parents=True, exist_ok=True)
    with (cell.folder / "log.txt").open("a", encoding="utf-8") as log, contextlib.redirect_stderr(log):
        try:
            return cell.run()
        except Exception as error:
            traceback.print_exc()
            return {"error": str(error) if isinstance(error, UserError) else repr(error)}


@contextlib.contextmanager
def local_runner(workers: int | None) -> Iterator[Runner]:
    cores = min(torch.get_num_threads(), loky.cpu_count())
    count = workers or (min(cores, 4) if torch.cuda.is_available() else cores)
    options = worker_options(max(1, cores // count))
    # A pool of one for each worker, because a process that dies takes its whole pool's work with it.
    pools = [loky.ProcessPoolExecutor(1, **options) for _ in range(count)]
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for slot in range(count):
        free.put(slot)

    def run(cell: Cell) -> Result:
        slot = free.get()
        try:
            return pools[slot].submit(run_logged, cell).result()
        except loky.BrokenProcessPool:
            pools[slot] = loky.ProcessPoolExecutor(1, **options)
            return {"error": "Its process was killed, perhaps for lack of memory. Try fewer --workers."}
        finally:
            free.put(slot)

    try:
        yield run, count
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=free.qsize() < count)  # Only an interrupted study has any at work.


@contextlib.contextmanager
def ray_runner(address: str, workers: int | None, device: str) -> Iterator[Runner]:
    """Ray runs a cell again if its worker dies, and the cell then resumes from its last save."""
    ray = import_extra("ray", "ray")
    try:
        ray.init(address, log_to_driver=False, logging_level="error")
    except (ConnectionError, ValueError) as error:
        raise UserError(f"Cannot reach Ray at {address} ({error}). Start the cluster: ray start --head") from error
    resources = ray.cluster_resources()
    task = ray.remote(num_cpus=1, num_gpus=0.25 * ("GPU" in resources and device != "cpu"), max_retries=3)(run_logged)

    def run(cell: Cell) -> Result:
        try:
            return ray.get(task.remote(cell))
        except ray.exceptions.RayError as error:
            return {"error": f"Ray could not run it: {str(error).strip().splitlines()[-1]}"}

    try:
        yield run, workers or max(1, int(resources.get("CPU", 1)))
    finally:
        ray.shutdown()


def run_cells(cells: Sequence[Cell], runner: contextlib.AbstractContextManager[Runner]) -> list[tuple[Cell, Result]]:
    """Each cell, and any that it needs, with its result or its ``error``. Stored results are reused."""
    every = {each.folder: each for cell in cells for each in (cell.needs, cell) if each}
    results = {folder: stored for folder, cell in every.items() if (stored := cell.stored())}
    waiting = [cell for folder, cell in every.items() if folder not in results]
    note(f"{len(every)} cells: {len(results)} are finished and {len(waiting)} to run.")
    if waiting:
        threads = ThreadPoolExecutor(len(waiting))
        with threads, runner as (run, slots), progress("Study", len(every), len(results)) as advance:
            running: dict[Future[Result], Cell] = {}
            while waiting or running:
                ready = [cell for cell in waiting if cell.needs is None or cell.needs.folder in results]
                for cell in ready[: slots - len(running)]:
                    waiting.remove(cell)
                    blocked = cell.needs and "error" in results[cell.needs.folder]
                    running[threads.submit(_blocked if blocked else run, cell)] = cell
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    cell = running.pop(future)
                    results[cell.folder] = future.result()
                    note(f"[{len(results)}/{len(every)}] {cell.name}: {future.result().get('error', 'done')}")
                    advance(1)
    return [(cell, results[folder]) for folder, cell in every.items()]


def _blocked(cell: Cell) -> Result:
    return {"error": "The gaze network that it needs failed."}
