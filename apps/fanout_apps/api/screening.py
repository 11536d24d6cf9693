"""Refusing a large body by its punctuation, when it is certainly past a limit.

Parsed, 64 MB of `[],[],…` would take gigabytes and many seconds. What passes is checked exactly.
"""

from collections.abc import Iterator
from typing import Any

from fanout_platform.contracts.executions import START
from fanout_platform.contracts.fanouts import WIDEST
from fanout_platform.contracts.workers import REGISTER
from fanout_platform.data import payloads
from fanout_platform.errors import LimitExceeded

SCREENED_FROM = payloads.MAX_INPUT_BYTES
WORKER_BYTES = payloads.MAX_OUTPUT_BYTES + 4 * payloads.MB
CHUNK = 2**17
SLACK = 1000  # for the fields around an input, and around the tasks
# A mark is a bracket, a comma or a quote. STEPS maps each to its change of depth, with 255 for -1.
NOT_MARKS = bytes(set(range(256)) - set(b'[]{},"'))
STEPS = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))
MOST_STAGED = payloads.MAX_REQUEST_BYTES // len('{"capabilityName":"","input":0}')


def screen(body: bytes, path: str) -> None:
    if path.startswith(REGISTER.path):
        _screen_for_worker(body, path)
    elif len(body) > SCREENED_FROM:
        scan(body, path)


def _screen_for_worker(body: bytes, path: str) -> None:
    """An output or a step may be larger than any input. Only a dispatch may be larger still."""
    if not path.endswith("/journal"):
        payloads.check_size(len(body), "The message", WORKER_BYTES)
    elif len(body) > WORKER_BYTES:
        scan(body, path, wrapped=3)


def scan(body: bytes, path: str, wrapped: int = 0) -> None:
    on_mcp = path.startswith("/mcp")
    staged = START.name.replace(".", "_").encode() in body if on_mcp else path == START.path
    level = 2 + wrapped + 2 * on_mcp + 2 * staged  # the depth of a list of tasks
    tasks = marks = values = 0
    for depths, commas in _outline(body):
        if depths.max() > level + 1 + payloads.MAX_NESTING:
            raise payloads.too_deep("The request")
        between_tasks = depths <= level
        tasks += (commas & between_tasks).sum()
        if tasks > (MOST_STAGED if staged else WIDEST + SLACK):
            raise LimitExceeded(
                "width_exceeded",
                f"The request has more than the {WIDEST:,} tasks that any dispatch can have. "
                "Split them into several.",
            )
        # While one task goes on, its marks and values give the least size that its input can have.
        within_one = not between_tasks.any()
        marks, values = (marks + len(depths), values + commas.sum()) if within_one else (0, 0)
        least_bytes = int(max(marks, 2 * values)) - SLACK
        payloads.check_size(least_bytes, "An input", payloads.MAX_INPUT_BYTES)


def _outline(body: bytes) -> Iterator[tuple[Any, Any]]:
    """In chunks: the depth at each mark, and which marks are commas outside strings."""
    import numpy

    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, NOT_MARKS)
    depth, quoted = 0, False
    for start in range(0, len(marks), CHUNK):
        chunk = marks[start : start + CHUNK]
        codes = numpy.frombuffer(chunk, numpy.uint8)
        outside = numpy.logical_xor.accumulate(codes == ord('"')) == quoted
        steps = numpy.frombuffer(chunk.translate(STEPS), numpy.int8) * outside
        depths = depth + steps.cumsum(dtype=numpy.int32)
        depth, quoted = int(depths[-1]), not outside[-1]
        yield depths, (codes == ord(",")) & outside
