"""Has a child of fork let go of what its parent's stores hold."""

import os
import socket
import stat
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from weakref import WeakKeyDictionary

from ._native import Store

T = TypeVar("T")

# For each store: its lock file, and the ports and paths at which it listens.
held: WeakKeyDictionary[Store, list[object]] = WeakKeyDictionary()


def note_store(store: T) -> T:
    assert isinstance(store, Store)
    with suppress(OSError):
        lock = (store.path / "LOCK").stat()
        held[store] = [(lock.st_dev, lock.st_ino)]
    return store


def note_server(store: Store, port: int, unix_socket: Path | None) -> None:
    held.setdefault(store, []).extend([port, str(unix_socket)])


def identify(descriptor: int) -> object:
    """What `held` would call it."""
    found = os.fstat(descriptor)
    if not stat.S_ISSOCK(found.st_mode):
        return (found.st_dev, found.st_ino)
    with socket.socket(fileno=os.dup(descriptor)) as own:
        name = own.getsockname()
        return name if isinstance(name, str | bytes) else name[1]


def let_go_after_fork() -> None:
    """A child that kept the parent's lock or ports would keep the parent from starting again."""
    names = [name for store, own in held.items() if not store.closed for name in own if name]
    held.clear()
    if names:
        nothing = os.open(os.devnull, os.O_RDONLY)
        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):
                if identify(descriptor) in names:
                    os.dup2(nothing, descriptor, inheritable=False)
        os.close(nothing)


os.register_at_fork(after_in_child=let_go_after_fork)
