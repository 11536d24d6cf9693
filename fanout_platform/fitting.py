"""Shortening a finished aggregate to a caller's maxBytes, with every cut marked."""

from fanout_platform import payloads
from fanout_platform.contracts.base import Reply
from fanout_platform.contracts.fanouts import Aggregate, Child
from fanout_platform.summaries import clip_bytes


def fit(aggregate: Aggregate, max_bytes: int, cursors: list[str]) -> None:
    """`cursors[n]` leads to child n. One child always stays, so that paging gets somewhere."""
    if size_of(aggregate) <= max_bytes:
        return
    children, last_cursor = aggregate.children, aggregate.next_cursor
    aggregate.children = children[:1]
    aggregate.next_cursor = cursors[-1] if len(children) > 1 else last_cursor
    if size_of(aggregate) > max_bytes and aggregate.aggregated_data is not None:
        aggregate.aggregated_data, aggregate.aggregated_data_truncated = None, True
    while size_of(aggregate) > max_bytes and aggregate.conflicts:
        aggregate.conflicts, aggregate.conflicts_truncated = aggregate.conflicts[:-1], True
    while children and children[0].output and (excess := size_of(aggregate) - max_bytes) > 0:
        _shorten_output(children[0], excess)
    room = max_bytes - size_of(aggregate) - len('"1234567"')
    kept = 1
    while kept < len(children) and (room := room - size_of(children[kept]) - len(",")) >= 0:
        kept += 1
    aggregate.children = children[:kept]
    aggregate.next_cursor = cursors[kept] if kept < len(children) else last_cursor


def size_of(reply: Reply) -> int:
    return payloads.byte_size(payloads.dumps(reply.wire()))


def _shorten_output(child: Child, excess: int) -> None:
    text = child.output if child.output_truncated else payloads.dumps(child.output)
    child.output = clip_bytes(text, max(payloads.byte_size(text) - excess, 0))
    child.output_truncated = True
