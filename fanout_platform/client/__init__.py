"""The Python clients. Both have the same methods, over HTTP or straight to the database."""

from fanout_platform.client.clients import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]
