"""`--reload`: after each edit a new supervisor starts, and the old one retires once that is ready.

So code that cannot load leaves the old code serving, and runs in progress finish undisturbed.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from watchfiles import Change, DefaultFilter, watch

from fanout_platform.cli import generation
from fanout_platform.cli.generation import READY, fingerprint
from fanout_platform.cli.output import remark
from fanout_platform.errors import FanoutError

QUIET_MS = 50  # an editor may write a file in several steps
LONGEST_BURST_MS = 300
is_worth_a_look = DefaultFilter()  # it leaves out caches, editors' backups and the like


class Generation:
    """A supervisor, with the code that its processes have loaded.

    Until `start`, its process only imports Fanout's libraries, which is most of a start.
    """

    def __init__(self) -> None:
        self.is_ready = False
        self.loaded: dict[Path, str | None] = {}  # each file's or folder's fingerprint
        self._unchecked: set[Path] = set()
        self._line, theirs = Pipe()
        with theirs:
            # It gets its own session, so that Ctrl-C reaches it only through this process.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", generation.__name__],
                stdin=theirs.fileno(),
                start_new_session=True,
            )

    def start(self, options: dict[str, Any], on_ready: Callable[["Generation"], None]) -> None:
        self._line.send(options)
        threading.Thread(target=self._listen, args=[on_ready], daemon=True).start()

    def _listen(self, on_ready: Callable[["Generation"], None]) -> None:
        with self._line, suppress(EOFError, OSError):
            while True:
                if (message := self._line.recv()) != READY:
                    path, as_loaded = message
                    # If two processes read it on either side of an edit, the first one counts.
                    self.loaded.setdefault(path, as_loaded)
                    self._unchecked.add(path)
                elif not self.is_ready:
                    self.is_ready = True
                    on_ready(self)

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    @property
    def folders(self) -> set[Path]:
        return {path.parent for path in list(self.loaded)}

    def outdated(self, suspects: set[Path]) -> Path | None:
        """Something that is no longer as it was loaded. Whatever is newly loaded is checked too."""
        while self._unchecked:
            suspects.add(self._unchecked.pop())
        known = sorted(filter(self.loaded.__contains__, suspects), reverse=True)
        return next((path for path in known if fingerprint(path) != self.loaded[path]), None)

    def retire(self) -> None:
        self.process.send_signal(signal.SIGUSR1)


class Reloader:
    def __init__(self, options: dict[str, Any]) -> None:
        """`options` are those of `fanout worker`."""
        self.options = options
        self.generations: list[Generation] = []
        self.spare: Generation | None = None
        self.is_stopping = self.is_broken = False

    def run(self) -> None:
        for signum in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signum, self._stop)
        while not self.is_stopping:
            for each in self.generations:
                if not each.is_ready:  # another edit has overtaken it
                    each.retire()
            newest = self.spare if self.spare and self.spare.is_alive else Generation()
            self.generations = [*(each for each in self.generations if each.is_alive), newest]
            self.spare, self.is_broken = None, False
            newest.start(self.options, self._take_over)
            if self.is_stopping:  # the signal came too early for this one
                newest.process.terminate()
            elif cause := self._wait_for_cause(newest):
                remark(f"Reloading, because {cause}.")
        if self.spare:
            self.spare.process.kill()
        while any(each.is_alive for each in self.generations):
            time.sleep(QUIET_MS / 1000)

    def _stop(self, *_: object) -> None:
        self.is_stopping = True
        for each in self.generations:
            each.process.terminate()

    def _take_over(self, ready: Generation) -> None:
        for each in self.generations:
            if each is ready:
                return
            each.retire()

    def _wait_for_cause(self, newest: Generation) -> str | None:
        while not self.is_stopping:
            with suppress(FileNotFoundError):  # a folder was deleted just now
                if cause := self._watch(newest):
                    return cause
        return None

    def _watch(self, newest: Generation) -> str | None:
        """Gives why to reload, or None when it is time to stop or to watch other folders."""
        folders, suspects = self._folders(), set(newest.loaded)
        is_news = self.is_broken
        for changes in watch(
            *filter(Path.is_dir, folders),
            watch_filter=None,  # or a stream of other changes would keep it from yielding
            recursive=self.is_broken,  # the remedy may be a file that nothing has loaded yet
            ignore_permission_denied=True,
            step=QUIET_MS,
            debounce=LONGEST_BURST_MS,
            rust_timeout=QUIET_MS,
            yield_on_timeout=True,
        ):
            if self.is_stopping:
                return None
            paths = {Path(path) for _, path in changes}
            edited = newest.outdated(suspects | paths | {path.parent for path in paths})
            if self.is_broken and not edited:
                edited = next((Path(each[1]) for each in changes if _may_be_code(*each)), None)
            if edited:
                return f"{os.path.relpath(edited)} has changed"
            if is_news:  # only now is every edit sure to be seen
                serves = any(each.is_ready and each.is_alive for each in self.generations)
                remark(f"Waiting for an edit{', while the earlier code serves' * serves}.")
            if not (self.is_broken or newest.is_alive):
                return self._after_exit(newest)
            if not self.spare and (newest.is_ready or self.is_broken):
                self.spare = Generation()
            if self._folders() != folders:
                return None
            suspects, is_news = set(), False
        return None

    def _after_exit(self, newest: Generation) -> str | None:
        if newest.is_ready and newest.process.returncode < 0:
            return f"the supervisor was killed by signal {-newest.process.returncode}"
        if not self._folders():
            raise FanoutError("worker_failed", "The worker did not start: see its error above.")
        self.is_broken = True
        return None

    def _folders(self) -> set[Path]:
        return {folder for each in self.generations for folder in each.folders}


def _may_be_code(change: Change, path: str) -> bool:
    """A new folder counts, since files can be put in it before it is watched."""
    is_new_folder = change is Change.added and Path(path).is_dir()
    return (is_new_folder or path.endswith(".py")) and is_worth_a_look(change, path)
