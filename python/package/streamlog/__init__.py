"""Redis Streams in your own process: on disk, and safe through a crash.

>>> with streamlog.open("data") as store:
...     store.stream("orders").append({"order_id": "1001"})

streamlog.aio has the same for asyncio.
"""

import os
from datetime import timedelta

from . import _fork, _native, aio
from ._native import (
    Consumer,
    Entry,
    Follower,
    Group,
    Range,
    Server,
    Store,
    Stream,
    StreamId,
    Transaction,
    Worker,
)
from ._types import Fields
from .errors import (
    ClosedError,
    ConflictError,
    CorruptError,
    DecodeError,
    DiskFullError,
    Error,
    ExistsError,
    ForkError,
    InvalidArgumentError,
    LockedError,
    NotFoundError,
    OutcomeUnknownError,
    ReadOnlyError,
    Reject,
    Retry,
    StorageError,
    TooLargeError,
    TransactionError,
)
from .records import (
    ConsumerInfo,
    DeadLetter,
    DeliveryRule,
    FeedItem,
    GroupInfo,
    PendingEntry,
    Retention,
    Scheduled,
    StreamInfo,
)

__all__ = [
    "ClosedError",
    "ConflictError",
    "Consumer",
    "ConsumerInfo",
    "CorruptError",
    "DeadLetter",
    "DecodeError",
    "DeliveryRule",
    "DiskFullError",
    "Entry",
    "Error",
    "ExistsError",
    "FeedItem",
    "Fields",
    "Follower",
    "ForkError",
    "Group",
    "GroupInfo",
    "InvalidArgumentError",
    "LockedError",
    "NotFoundError",
    "OutcomeUnknownError",
    "PendingEntry",
    "Range",
    "ReadOnlyError",
    "Reject",
    "Retention",
    "Retry",
    "Scheduled",
    "Server",
    "StorageError",
    "Store",
    "Stream",
    "StreamId",
    "StreamInfo",
    "TooLargeError",
    "Transaction",
    "TransactionError",
    "Worker",
    "aio",
    "open",
]

__version__ = _native.VERSION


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
) -> Store:
    """Opens the store in a directory, creating it if need be, and recovering it after a crash.

    One process can have it open for writing, and any number with read_only. Each call returns once
    its change is synced. With a sync_interval, a power cut can instead lose that much time, and
    a killed process still loses nothing. At max_disk_bytes appends are refused, or with
    evict_oldest trim the oldest entries.
    """
    held = _fork.Held()
    store: Store = _native.open(
        False,
        held,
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
    held.add_lock(store.path)
    return store
