"""How quickly the command starts: `--help`, a remote command, and a second `fanout up`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.ports import free_port

FANOUT = str(Path(sys.executable).with_name("fanout"))
REPEATS = 11


@contextmanager
def up() -> Iterator[float]:
    """Gives the seconds until it said that it was ready."""
    port = free_port()
    began = time.monotonic()
    command = [FANOUT, "up", "--json", f"--port={port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert process.stdout.readline(), "fanout up did not start"
            yield time.monotonic() - began
        finally:
            process.terminate()


def median_seconds(*words: str) -> float:
    def once() -> float:
        began = time.monotonic()
        subprocess.run([FANOUT, *words], stdout=subprocess.DEVNULL, check=True)
        return time.monotonic() - began

    return statistics.median(once() for _ in range(REPEATS))


def main() -> None:
    for name in [name for name in os.environ if name.startswith("FANOUT_")]:
        del os.environ[name]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with tempfile.TemporaryDirectory(prefix="fanout-command-") as home:
        os.environ["FANOUT_HOME"] = home
        with up() as seconds:
            print(f"first fanout up     {seconds:6.2f} s")
        with up() as seconds:
            print(f"second fanout up    {seconds:6.2f} s  (target 5)")
            print(f"fanout --help       {median_seconds('--help'):6.2f} s  (target 0.4)")
            print(f"fanout list (HTTP)  {median_seconds('list'):6.2f} s  (target 0.4)")


if __name__ == "__main__":
    main()
