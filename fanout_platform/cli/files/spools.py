"""A list that is kept on disk, so that a file of any length takes the same memory."""

import os
import pickle
import tempfile
from collections.abc import Iterator
from typing import Generic, TypeVar

from fanout_platform.data.payloads import KB

T = TypeVar("T")
BATCH_BYTES = 256 * KB


class Spool(Generic[T]):
    """Its file has no name, so no other program writes to it, and a kill leaves nothing behind."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._sizes: list[int] = []  # of the batches in the file
        self._batch: list[bytes] = []
        self._batch_bytes = 0

    def append(self, item: T) -> None:
        self._batch.append(pickled := pickle.dumps(item))
        self._batch_bytes += len(pickled)
        if self._batch_bytes > BATCH_BYTES:
            self._sizes.append(self._file.write(pickle.dumps(self._batch)))
            self._file.flush()
            self._batch, self._batch_bytes = [], 0

    def __iter__(self) -> Iterator[T]:
        """Any number of readers can be at different places."""
        offset = 0
        for size in self._sizes:
            yield from map(pickle.loads, pickle.loads(os.pread(self._file.fileno(), size, offset)))
            offset += size
        yield from map(pickle.loads, self._batch)

    def close(self) -> None:
        self._file.close()
