"""An output in its column: UTF-8 JSON, of which a long one has a NUL and a compressed rest.

The start stays plain, so that SQL can cut an excerpt from it.
"""

import zstandard

from fanout_platform.excerpts import INCLUDED_OUTPUT_BYTES as PLAIN_BYTES


def pack(encoded: bytes) -> bytes:
    if len(encoded) <= 2 * PLAIN_BYTES:
        return encoded
    return encoded[:PLAIN_BYTES] + b"\0" + zstandard.compress(memoryview(encoded)[PLAIN_BYTES:], 1)


def unpack(packed: bytes) -> str:
    start, _, rest = packed.partition(b"\0")
    return (start + zstandard.decompress(rest) if rest else start).decode()
