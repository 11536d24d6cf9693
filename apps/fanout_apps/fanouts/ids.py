"""Public ids, and the row keys behind them."""

import re
import struct
from uuid import UUID

from fanout_platform.db.statements import INDEX_BITS, JOB_KEYS, JOB_MARK

_WORD = 2**64 - 1
_RUN_ID = re.compile("run_[0-9a-f]{32}")


def is_job(fanout_key: int) -> bool:
    return fanout_key & JOB_MARK == JOB_MARK


def first_run_key(fanout_key: int) -> int:
    return fanout_key << INDEX_BITS


def run_keys(fanout_key: int) -> tuple[int, int]:
    """The lowest and the highest key that a child of this fan-out can have."""
    following = fanout_key + (JOB_KEYS if is_job(fanout_key) else 1)
    return first_run_key(fanout_key), first_run_key(following) - 1


def fanout_key_of(run_key: int) -> int:
    key = run_key >> INDEX_BITS
    return key & -JOB_KEYS if is_job(key) else key


def index_of(run_key: int) -> int:
    return run_key - first_run_key(fanout_key_of(run_key))


def fanout_id(uuid: UUID) -> str:
    return f"fan_{uuid.hex}"


def execution_id(uuid: UUID) -> str:
    """An execution is a fan-out of depth 0, and shares its UUID."""
    return f"exe_{uuid.hex}"


def callers_id(uuid: UUID, depth: int) -> str:
    """The id by which callers know a fan-out."""
    return fanout_id(uuid) if depth else execution_id(uuid)


def as_execution_id(fanout_id: str) -> str:
    return fanout_id.replace("fan_", "exe_")


def approval_id(uuid: UUID) -> str:
    return f"apr_{uuid.hex}"


def question_id(uuid: UUID) -> str:
    return f"qst_{uuid.hex}"


def parse_uuid(prefix: str, public_id: str) -> UUID | None:
    match = re.fullmatch(prefix + "_([0-9a-f]{32})", public_id)
    return UUID(match[1]) if match else None


def parse_fanout_id(public_id: str) -> UUID | None:
    """An execution's id stands for the fan-out at its root."""
    return parse_uuid("(?:fan|exe)", public_id)


def run_id(key: int, secret: int) -> str:
    """The id holds the run's key, so runs need no index on it. The secret makes it unguessable."""
    return f"run_{secret & _WORD:016x}{key ^ _mask(secret):016x}"


def parse_run_id(public_id: str) -> tuple[int, int] | None:
    """The key and the secret that a well-formed run id claims."""
    if not _RUN_ID.fullmatch(public_id):
        return None
    secret, masked = struct.unpack(">qQ", bytes.fromhex(public_id[4:]))
    key = masked ^ _mask(secret)
    return (key, secret) if key < 2**63 else None


def _mask(secret: int) -> int:
    return (secret * 0x9E3779B97F4A7C15) & _WORD
