//! The store's errors as the exceptions of `streamlog.errors`.

use crate::id::StreamId;
use pyo3::prelude::*;
use streamlog::Error;

/// An exception of that class.
pub fn raise(class: &str, message: impl ToString) -> PyErr {
    let make = |py: Python<'_>| {
        let exception =
            py.import("streamlog.errors")?.getattr(class)?.call1((message.to_string(),));
        exception.map(PyErr::from_value)
    };
    Python::attach(make).unwrap_or_else(|error| error)
}

pub fn invalid(message: impl ToString) -> PyErr {
    raise("InvalidArgumentError", message)
}

pub fn convert(error: Error) -> PyErr {
    let class = match &error {
        Error::NoSuchStream { .. }
        | Error::NoSuchGroup { .. }
        | Error::NoSuchEntry { .. }
        | Error::NotAStore { .. } => "NotFoundError",
        Error::StreamExists { .. } | Error::GroupExists { .. } | Error::StoreExists { .. } => {
            "ExistsError"
        }
        Error::Conflict { .. }
        | Error::IdTooSmall { .. }
        | Error::IdsExhausted
        | Error::KeyInUse { .. } => "ConflictError",
        Error::NoFields | Error::ZeroId | Error::Counters(_) | Error::InvalidArgument(_) => {
            "InvalidArgumentError"
        }
        Error::TooLarge { .. } => "TooLargeError",
        Error::InTransaction => return in_transaction(),
        Error::ReadOnly => "ReadOnlyError",
        Error::Closed => "ClosedError",
        Error::Locked { .. } => {
            let advice = "one process writes a store. Have it call store.serve(), and use redis-py in \
                          the others, or open it there with read_only=True";
            return raise("LockedError", format!("{error}: {advice}"));
        }
        Error::Corrupt { .. } | Error::Unfinished { .. } => "CorruptError",
        Error::OutcomeUnknown(_) => "OutcomeUnknownError",
        full if full.is_disk_full() => "DiskFullError",
        Error::Io { .. } => "StorageError",
        _ => "Error",
    };
    let exception = raise(class, &error);
    drop(Python::attach(|py| match error {
        Error::Conflict { last_id, .. } => {
            exception.value(py).setattr("last_id", StreamId(last_id))
        }
        Error::Io { cause, .. } => exception.value(py).setattr("errno", cause.raw_os_error()),
        _ => Ok(()),
    }));
    exception
}

pub fn in_transaction() -> PyErr {
    raise(
        "TransactionError",
        "a transaction cannot wait for others, so it takes no read that blocks, and no backup, sync or close",
    )
}
