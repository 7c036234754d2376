"""Which cell runs next. One cell's failure stops no other."""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from envs.common.cli import note
from evaluate.study.cells import Cell
from evaluate.study.runners import MAX_WORKERS, Result, Runner

Plan = Callable[[], Sequence[Cell]]
"""Gives the cells that are known so far, the most wanted first. More follow when one that ``steers`` has finished."""
Outcome = tuple[Cell, Result | None]
"""A cell with its result or its ``error``; or with None, if the time ran out before it was done."""


def _with_needs(cells: Iterable[Cell]) -> dict[Path, Cell]:
    every: dict[Path, Cell] = {}
    for cell in cells:
        every |= _with_needs([cell.needs] if cell.needs else []) | {cell.folder: cell}
    return every


def _survey(plan: Plan, results: dict[Path, Result]) -> dict[Path, Cell]:
    """The plan's cells and those that they need, by folder. Their stored results are added to ``results``."""
    every = _with_needs(plan())
    wanted: set[Path] = set()
    for folder, cell in reversed(every.items()):
        # Weights may have been deleted to save space. They are made again only for a cell that still needs them.
        if folder not in results and (stored := cell.stored()) and (cell.is_trained or folder not in wanted):
            results[folder] = stored
        if folder not in results and cell.needs:
            wanted.add(cell.needs.folder)
    return every


def _blocked(cell: Cell) -> Result:
    return {"error": f"It needs {cell.needs and cell.needs.name}, which failed."}


def run_cells(plan: Plan, runner: AbstractContextManager[Runner], deadline: float | None = None) -> list[Outcome]:
    """Run the cells that have no stored result, until ``time.monotonic()`` reaches ``deadline``."""
    results: dict[Path, Result] = {}
    every = _survey(plan, results)
    note(f"{len(every)} cells: {len(results)} are finished and {len(every) - len(results)} to run.")
    running: dict[Future[Result], Cell] = {}
    with ThreadPoolExecutor(MAX_WORKERS) as threads, ExitStack() as stack:
        run, slots = stack.enter_context(runner) if len(results) < len(every) else (_blocked, 0)
        while waiting := [cell for folder, cell in every.items() if folder not in results]:
            begun = {cell.folder for cell in running.values()}
            ready = [c for c in waiting if c.folder not in begun and (c.needs is None or c.needs.folder in results)]
            for cell in ready[: slots - len(running)]:
                blocked = cell.needs and "error" in results[cell.needs.folder]
                running[threads.submit(_blocked if blocked else run, cell)] = cell
            left = None if deadline is None else max(0, deadline - time.monotonic())
            if not (done := wait(running, left, FIRST_COMPLETED).done):
                break
            for future in done:
                cell = running.pop(future)
                results[cell.folder] = future.result()
                note(f"[{len(results)}/{len(every)}] {cell.name}: {future.result().get('error', 'done')}")
                if cell.steers:
                    every = _survey(plan, results)
    return [(cell, results.get(folder)) for folder, cell in every.items()]
