"""The exceptions. All that the store raises are kinds of Error."""

from datetime import timedelta

from ._native import StreamId


class Error(Exception):
    """A call has failed. Unless this is an OutcomeUnknownError, it has changed nothing."""


class NotFoundError(Error, LookupError):
    """The store, stream, group or entry does not exist."""


class ExistsError(Error):
    """The name is taken."""


class ConflictError(Error):
    """The stream is not as the append requires. Read what is new, and decide again."""

    last_id: StreamId | None = None
    """After if_last_id or if_new, the stream's actual last ID."""


class InvalidArgumentError(Error, ValueError):
    """An argument is out of range, or does not go with another."""


class TooLargeError(InvalidArgumentError):
    """An entry, a name or a commit is past its limit."""


class DecodeError(Error, ValueError):
    """A field was asked for as text, and is not UTF-8."""


class TransactionError(Error):
    """The call would wait for others, which a transaction cannot do."""


class ReadOnlyError(Error):
    """The store was opened with read_only=True."""


class ClosedError(Error):
    """The store has been closed."""


class LockedError(Error):
    """Another process, or this one, has the store open for writing."""


class ForkError(Error):
    """The store was opened by the parent of this process."""


class CorruptError(Error):
    """A file fails its checksum or is missing. The streamlog command can verify and repair."""


class StorageError(Error, OSError):
    """The operating system has refused a call. The store stays usable."""


class DiskFullError(StorageError):
    """The disk is full, or the store is at max_disk_bytes. Reads go on, and a trim makes room."""


class OutcomeUnknownError(Error):
    """A sync has failed, so the latest commits may or may not survive. Open the store again."""


class Retry(Exception):
    """A worker's handler raises this to have its entry come back after a delay."""

    def __init__(self, delay: timedelta | float) -> None:
        if not isinstance(delay, timedelta | int | float):
            raise TypeError(f"expected a timedelta or seconds, not {type(delay).__name__}")
        if not (delay.total_seconds() if isinstance(delay, timedelta) else delay) >= 0:
            raise InvalidArgumentError("a length of time cannot be negative")
        super().__init__(delay)
        self.delay = delay


class Reject(Exception):
    """A worker's handler raises this, with a reason, to make its entry a dead letter.

    In a group without a dead-letter rule, it counts as any other failure.
    """
