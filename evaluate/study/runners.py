"""Running cells side by side, on this machine or on a Ray cluster."""

import contextlib
import os
import pickle
import queue
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import loky
import torch

from envs.common import plugins
from envs.common.processes import worker_options
from envs.errors import UserError, import_extra
from evaluate.study.cells import Cell
from gaze.hardware.devices import usable_cores

Result = dict[str, Any]
Runner = tuple[Callable[[Cell], Result], int]
"""A function that runs a cell elsewhere and waits for it, and how many calls may be under way at once."""
MAX_WORKERS = 4096
CELLS_ON_A_GPU = 8
"""By default. A cell plays its games on the processor, and leaves the GPU to others meanwhile."""


def run_logged(cell: Cell) -> Result:
    """Run a cell with its messages, and any traceback, in its own ``log.txt``."""
    cell.folder.mkdir(parents=True, exist_ok=True)
    with (cell.folder / "log.txt").open("a", encoding="utf-8") as log, contextlib.redirect_stderr(log):
        try:
            return cell.run()
        except Exception as error:
            traceback.print_exc()
            return {"error": str(error) if isinstance(error, UserError) else repr(error)}


def _shared_gpus(device: str) -> list[str]:
    """The GPUs to deal out, as ``CUDA_VISIBLE_DEVICES`` names them. None, if the user has chosen one or the CPU."""
    count = torch.cuda.device_count() if device.lower() in ("auto", "cuda") else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (visible.split(",") if visible else [str(index) for index in range(count)])[:count]


@contextlib.contextmanager
def local_runner(workers: int | None, device: str) -> Iterator[Runner]:
    cores, gpus = usable_cores(), _shared_gpus(device)
    on_gpu = bool(gpus) or device.lower().startswith("cuda")
    count = workers or (min(cores, CELLS_ON_A_GPU * max(1, len(gpus))) if on_gpu else cores)

    def start(slot: int) -> loky.ProcessPoolExecutor:
        options = worker_options(max(1, cores // count))
        if gpus:
            options["env"]["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
        return loky.ProcessPoolExecutor(1, **options)

    # A pool of one for each worker, because a process that dies takes its whole pool's work with it.
    pools = [start(slot) for slot in range(count)]
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for slot in range(count):
        free.put(slot)

    def run(cell: Cell) -> Result:
        slot = free.get()
        try:
            return pools[slot].submit(run_logged, cell).result()
        except loky.BrokenProcessPool:
            pools[slot] = start(slot)
            return {"error": "Its process was killed, perhaps for lack of memory. Try fewer --workers."}
        finally:
            free.put(slot)

    try:
        yield run, count
    finally:
        stopped = free.qsize() < count  # Only a study that is cut short has any at work.
        for pool in pools:
            pool.shutdown(kill_workers=stopped)


def _run_pickled(user_code: tuple[tuple[str, str], ...], cell: bytes) -> Result:
    """A cell may hold the user's classes, so their modules are imported before it is unpacked."""
    plugins.import_again(user_code)
    return run_logged(pickle.loads(cell))


@contextlib.contextmanager
def ray_runner(address: str, workers: int | None, device: str) -> Iterator[Runner]:
    """Ray runs a cell again if its worker dies, and the cell then resumes from its last save."""
    ray = import_extra("ray", "ray")
    try:
        ray.init(address, log_to_driver=False, logging_level="error")
    except (ConnectionError, ValueError) as error:
        raise UserError(f"Cannot reach Ray at {address} ({error}). Start the cluster: ray start --head") from error
    resources = ray.cluster_resources()
    count, gpus = workers or max(1, int(resources.get("CPU", 1))), resources.get("GPU", 0) * (device != "cpu")
    # Ray fills one GPU before it takes the next, so a cell claims enough of one for the cells to cover them all.
    share = 1 / min(CELLS_ON_A_GPU, -(-count // gpus)) if gpus else 0
    task = ray.remote(num_cpus=1, num_gpus=share, max_retries=3)(_run_pickled)
    sent = []

    def run(cell: Cell) -> Result:
        sent.append(pending := task.remote(plugins.imported(), ray.cloudpickle.dumps(cell)))
        try:
            return ray.get(pending)
        except ray.exceptions.RayError as error:
            return {"error": f"Ray could not run it: {str(error).strip().splitlines()[-1]}"}
        finally:
            sent.remove(pending)

    try:
        yield run, min(count, MAX_WORKERS)
    finally:
        for pending in list(sent):
            ray.cancel(pending, force=True)
        ray.shutdown()
