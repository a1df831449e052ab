"""What calls return beside entries and IDs."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from ._native import Entry, StreamId


@dataclass(frozen=True)
class StreamInfo:
    """A stream's counters and bounds."""

    length: int
    last_id: StreamId
    max_deleted_id: StreamId
    entries_added: int
    first_entry: Entry | None
    last_entry: Entry | None
    groups: int
    scheduled: int
    expires_at: datetime | None


@dataclass(frozen=True)
class GroupInfo:
    """A group's position and counts.

    Entries above the cursor are its backlog. Others are waiting for a retry or for their key,
    have become dead letters, or were missed because a trim came first.
    """

    name: str
    consumers: int
    pending: int
    cursor: StreamId
    entries_read: int | None
    backlog: int
    waiting: int
    dead: int
    missed: int
    paused: bool


@dataclass(frozen=True)
class ConsumerInfo:
    """How many entries a consumer holds, when it last asked for one, and when it last got one."""

    name: str
    pending: int
    seen_at: datetime
    active_at: datetime | None


@dataclass(frozen=True)
class PendingEntry:
    """An entry that has been delivered and not acknowledged. A released one has no consumer."""

    id: StreamId
    consumer: str | None
    idle: timedelta
    deliveries: int


@dataclass(frozen=True)
class Retention:
    """See Stream.set_retention()."""

    max_age: timedelta | None
    max_bytes: int | None
    max_len: int | None
    acked: bool


@dataclass(frozen=True)
class DeadLetter:
    """See Group.set_dead_letter()."""

    target: str
    max_deliveries: int


@dataclass(frozen=True)
class DeliveryRule:
    """See Group.set_delivery()."""

    ack_wait: timedelta | None
    backoff: tuple[timedelta, timedelta] | None
    order_by: str | None
    filter: dict[str, list[str]] | None


@dataclass(frozen=True)
class Scheduled:
    """An entry that is still to be appended, with its fields as pairs of bytes."""

    token: str
    due: datetime
    raw: list[tuple[bytes, bytes]]


@dataclass(frozen=True)
class FeedItem:
    """An append that a feed tells of. Keep its position to go on after it.

    Without an entry, it tells how many of that stream's were removed before they were read. Without
    a stream too, it tells that of the feed's own pointers.
    """

    position: str
    stream: str | None
    entry: Entry | None
    missed: int
