"""Programs that capabilities started, which would otherwise outlive their worker process."""

import os
import subprocess
from contextlib import suppress

import psutil

# In the background, so that it is not among the offspring that an orderly exit kills.
KILL_GROUP_AT_END_OF_INPUT = 'exec 3<&0; { read -r line <&3; kill -s KILL -- "-$1"; } &'


def lead_a_group() -> None:
    """Put this process's programs in a group that is killed when it ends, however it ends.

    A shell outside the group waits for the kernel to close a pipe that only this process holds.
    """
    os.setsid()  # a terminal would stop a mere background group when it reads or writes
    watcher = subprocess.Popen(
        ["/bin/sh", "-c", KILL_GROUP_AT_END_OF_INPUT, "sh", str(os.getpgrp())],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    watcher.wait()
    assert watcher.stdin
    os.register_at_fork(after_in_child=watcher.stdin.close)


def offspring_of(pid: int | None) -> list[psutil.Process]:
    """With those that have left the group, which can be found only while their parent lives."""
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def kill_all(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
