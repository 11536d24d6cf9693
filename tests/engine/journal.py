"""A file in which capabilities note what they really did, whatever the database was told."""

import os
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

from tests.support.waiting import eventually


class Journal:
    def __init__(self, path):
        self.path = Path(path)
        self.gate = self.path.with_suffix(".open")

    def tasks(self, capability, count=1, **fields):
        task = {"capabilityName": capability, "input": {"journal": str(self.path), **fields}}
        return [task] * count

    def note(self, word, detail=None):
        with self.path.open("a") as file:
            file.write(f"{word} {os.getpid() if detail is None else detail}\n")

    @contextmanager
    def working(self):
        self.note("start")
        try:
            yield
        finally:
            self.note("end")

    def lines(self):
        text = self.path.read_text() if self.path.exists() else ""
        return [line.split(" ", 1) for line in text.splitlines()]

    def noted(self, word):
        """The detail of each such note, which is the writer's pid unless it said otherwise."""
        return [detail for each, detail in self.lines() if each == word]

    def wait_for(self, word, count=1):
        eventually(lambda: len(self.noted(word)) >= count, timeout=60)
        return self.noted(word)

    def peak(self):
        """The most that were at work at once. Appends are ordered, so this needs no clock."""
        return max(accumulate({"start": 1, "end": -1}.get(word, 0) for word, _ in self.lines()))

    def open_gate(self):
        self.gate.touch()
