"""Has a child of fork let go of what its parent's stores hold.

A child that kept the parent's lock or ports would keep the parent from starting again.
"""

import os
import socket
import stat
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from weakref import WeakSet

from ._native import Server


class Held:
    """One store's lock file, and the addresses of its servers. The store keeps this alive."""

    def __init__(self) -> None:
        self.lock: os.stat_result | None = None
        self.servers: dict[str, tuple[str, int, Path | None, object]] = {}
        everything.add(self)

    def add_lock(self, store: Path) -> None:
        with suppress(OSError):
            self.lock = (store / "LOCK").stat()

    def add_server(self, server: Server, host: str, unix_socket: Path | None) -> None:
        # The server keeps the store, and so this, alive: it runs until one of them is closed.
        self.servers[server.url] = (host, server.port, unix_socket, server)

    def remove_server(self, url: str) -> None:
        self.servers.pop(url, None)

    def clear(self) -> None:
        self.lock, self.servers = None, {}

    def has(self, descriptor: int) -> bool:
        found = os.fstat(descriptor)
        if not (self.servers and stat.S_ISSOCK(found.st_mode)):
            return self.lock is not None and os.path.samestat(found, self.lock)
        with socket.socket(fileno=os.dup(descriptor)) as own:
            name, is_stream = own.getsockname(), own.type == socket.SOCK_STREAM
        return is_stream and any(
            port != 0 and name[1] == port and (name[0] == host or ip_address(host).is_unspecified)
            if isinstance(name, tuple)
            else path is not None and name == str(path)
            for host, port, path, _ in self.servers.values()
        )


everything: WeakSet[Held] = WeakSet()


def let_go_after_fork() -> None:
    stores = [held for held in everything if held.lock or held.servers]
    everything.clear()
    if not stores:
        return
    nothing, timeout = os.open(os.devnull, os.O_RDONLY), socket.getdefaulttimeout()
    # With one, looking at a socket would make it non-blocking for the parent too.
    socket.setdefaulttimeout(None)
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if any(held.has(descriptor) for held in stores):
                os.dup2(nothing, descriptor, inheritable=False)
    socket.setdefaulttimeout(timeout)
    os.close(nothing)


os.register_at_fork(after_in_child=let_go_after_fork)
