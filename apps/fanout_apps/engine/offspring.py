"""Programs that capabilities started, which would otherwise outlive their worker process."""

from contextlib import suppress

import psutil


def offspring_of(pid: int | None) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def kill_all(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
