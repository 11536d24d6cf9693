"""A server's tools share a limit key. It also tells them from other capabilities in the catalog."""

import re


def limit_key_of(server: str) -> str:
    return f"tools {server}"


def server_of(capability: str, limit_key: str) -> str | None:
    """The server whose tool this is, if any. A remote worker's key starts with its tenant."""
    match = re.fullmatch(r"(?:\S+ )?tools (\S+)", limit_key)
    return match[1] if match and capability.startswith(f"{match[1]}.") else None
