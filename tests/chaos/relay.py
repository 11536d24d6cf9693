"""A relay whose connections can be cut. Given several servers, it balances between them."""

import asyncio
import contextlib
import random
import threading
import time

import uvloop


class Relay:
    """An address is a Unix socket's path, or a port on the loopback."""

    def __init__(self, address, servers):
        self.servers, self.writers, self.drops_replies = servers, set(), False
        self.loop = uvloop.new_event_loop()
        if isinstance(address, int):
            listening = asyncio.start_server(self._serve, "127.0.0.1", address)
        else:
            listening = asyncio.start_unix_server(self._serve, address)
        self.listener = self.loop.run_until_complete(listening)
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    def cut(self, seconds):
        """Requests still arrive for a while and their replies do not. Then all connections end."""
        self.drops_replies = True
        time.sleep(seconds)
        self.loop.call_soon_threadsafe(self._hang_up)

    def _hang_up(self):
        for writer in list(self.writers):
            writer.transport.abort()
        self.drops_replies = False

    async def _serve(self, requests, client):
        address = random.choice(self.servers)
        with contextlib.closing(client), contextlib.suppress(OSError):
            if isinstance(address, int):
                replies, server = await asyncio.open_connection("127.0.0.1", address)
            else:
                replies, server = await asyncio.open_unix_connection(address)
            await asyncio.gather(
                self._copy(requests, server, are_replies=False),
                self._copy(replies, client, are_replies=True),
            )

    async def _copy(self, reader, writer, *, are_replies):
        self.writers.add(writer)
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while (chunk := await reader.read(1 << 20)) and not writer.is_closing():
                if not (are_replies and self.drops_replies):
                    writer.write(chunk)
                    await writer.drain()
        self.writers.discard(writer)
