"""A TCP relay on loopback that can cut, stall, slow and delay what passes through it."""

import asyncio
import contextlib
import socket
import struct
import threading
import time


class Relay:
    def __init__(self, target_port, listener=None):
        self.target_port = target_port
        self.delay = 0.0
        self.rate = None
        """Bytes a second, each way. The excess waits in the buffers, as before a slow line."""
        self.idle_limit = None
        """A connection that is quiet for this many seconds passes nothing ever again."""
        self.stall_after_handshake = False
        """The next WebSocket opens, and then what goes up is held until `restore`."""
        self.connections = 0
        self.passed = 0
        """Bytes, both ways together."""
        self._refusing = False
        self._pairs = []
        self._silenced = set()
        self._listener = listener or socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._flowing = {"up": asyncio.Event(), "down": asyncio.Event()}
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[self._run()])
        self._thread.start()
        self.restore()

    def cut(self):
        """Drop every connection, and refuse new ones until `restore`."""
        self._call(self._cut)

    def reset(self):
        """Like `cut`, but both ends of each open connection get a TCP reset."""
        self._call(self._reset)

    def black_hole(self):
        """Open connections lose all that is sent from now on, and neither end hears of a close.

        That is what a change of network does to them. New connections are held until `restore`.
        """
        self._call(self._black_hole)

    def stall(self, *directions):
        """Hold the bytes that go "up", "down" or, by default, both ways, and close nothing."""
        for direction in directions or self._flowing:
            self._call(self._flowing[direction].clear)

    def resume(self, direction):
        self._call(self._flowing[direction].set)

    def restore(self):
        for flowing in self._flowing.values():
            self._call(flowing.set)
        self._refusing = False  # Last, or this call could undo the stall after a handshake.

    def close(self):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()
        self._loop.close()

    def _call(self, function):
        async def call():
            function()

        asyncio.run_coroutine_threadsafe(call(), self._loop).result(30)

    def _cut(self):
        self._refusing = True
        for pair in self._pairs:
            for writer in pair:
                writer.transport.abort()

    def _reset(self):
        no_linger = struct.pack("ii", 1, 0)
        for pair in self._pairs:
            for writer in pair:
                with contextlib.suppress(OSError):  # It has closed already.
                    connection = writer.get_extra_info("socket")
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
        self._cut()

    def _black_hole(self):
        self._silenced = {writer for pair in self._pairs for writer in pair}
        for flowing in self._flowing.values():
            flowing.clear()

    async def _run(self):
        server = await asyncio.start_server(self._serve, sock=self._listener)
        await self._closing.wait()
        server.close()
        self._cut()
        for flowing in self._flowing.values():
            flowing.set()
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=5)

    async def _serve(self, near, near_writer):
        pair = [near_writer]
        self._pairs.append(pair)
        with contextlib.suppress(OSError):
            if not self._refusing:
                far, far_writer = await asyncio.open_connection("127.0.0.1", self.target_port)
                pair.append(far_writer)
                self.connections += 1
                last = [time.monotonic()]
                pumps = [self._pump("up", near, far_writer, last)]
                pumps.append(self._pump("down", far, near_writer, last))
                await asyncio.gather(*pumps, return_exceptions=True)
        self._pairs.remove(pair)
        for writer in pair:
            writer.transport.abort()

    async def _pump(self, direction, reader, writer, last):
        free_at = 0
        try:
            while data := await reader.read(self.rate // 50 if self.rate else 1 << 18):
                if self.rate:
                    # If a sleep ran over, catch up by at most 20 ms.
                    free_at = max(free_at, time.monotonic() - 0.02) + len(data) / self.rate
                    await asyncio.sleep(free_at - time.monotonic())
                if self.idle_limit and last[0] and time.monotonic() - last[0] > self.idle_limit:
                    last[0] = None
                if last[0] is None or writer in self._silenced:
                    continue
                last[0] = time.monotonic()
                await self._flowing[direction].wait()
                if self.delay:
                    await asyncio.sleep(self.delay)
                if writer.is_closing():
                    return
                self.passed += len(data)
                if self.stall_after_handshake and data.startswith(b"HTTP/1.1 101"):
                    self.stall_after_handshake = False
                    self._flowing["up"].clear()
                writer.write(data)
                await writer.drain()
        finally:
            await self._flowing[direction].wait()
            if last[0] is not None and writer not in self._silenced:
                writer.close()
