"""`fanout mcp`."""

from importlib import import_module

from fanout_platform.cli.connecting import Tenant, connect


def mcp(tenant: Tenant = None) -> None:
    """Serve MCP on standard input and output, for a host to start."""
    from fanout_platform import AsyncClient

    client = AsyncClient(transport=connect(tenant).transport)
    import_module("fanout_apps.api.mcp.stdio").serve_stdio(client)
