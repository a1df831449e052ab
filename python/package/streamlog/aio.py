"""The same store for asyncio: each call that uses it is awaited, and none blocks the loop.

>>> async with streamlog.aio.open("data") as store:
...     await store.stream("orders").append({"order_id": "1001"})

The classes are those of streamlog. They stand here too so that type hints can name their async form.
Await every method but those that give a handle or an iterator, and serve() and stop().
"""

import os
from collections.abc import Generator
from datetime import timedelta
from typing import Any, NoReturn

from . import _fork, _native
from ._native import Consumer, Follower, Group, Range, Store, Stream, Transaction, Worker

__all__ = [
    "Consumer",
    "Follower",
    "Group",
    "Opening",
    "Range",
    "Store",
    "Stream",
    "Transaction",
    "Worker",
    "open",
]


class Opening:
    """Await it for the store, or use it in `async with`, which closes that."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    async def __aenter__(self) -> Any:
        held = _fork.Held()
        self._store = await _native.open(True, held, *self._arguments)
        held.add_lock(self._store.path)
        return self._store

    async def __aexit__(self, *exception: object) -> None:
        await self._store.__aexit__(*exception)

    def __enter__(self) -> NoReturn:
        raise TypeError("a store for asyncio needs `async with`")

    def __exit__(self, *exception: object) -> None: ...

    def __await__(self) -> Generator[Any, None, Any]:
        return self.__aenter__().__await__()


def open(
    path: str | os.PathLike[str],
    *,
    read_only: bool = False,
    create: bool = True,
    sync_interval: timedelta | float | None = None,
    compress: bool = False,
    max_disk_bytes: int | None = None,
    evict_oldest: bool = False,
    max_entry_size: int = 64 << 20,
    max_commit_size: int = 256 << 20,
) -> Opening:
    """Like streamlog.open()."""
    return Opening(
        path,
        read_only,
        create,
        sync_interval,
        compress,
        max_disk_bytes,
        evict_oldest,
        max_entry_size,
        max_commit_size,
    )
