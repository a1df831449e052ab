//! The store's files: their names, and reading and writing each kind.
//!
//! A failed sync comes back as [`Error::OutcomeUnknown`](crate::Error::OutcomeUnknown), because
//! the kernel may have dropped the pages that it could not write.

mod cache;
pub(crate) mod checkpoint_file;
pub(crate) mod copying;
pub(crate) mod dir;
pub(crate) mod journal_file;
pub(crate) mod journal_reader;
pub(crate) mod reserve;
pub(crate) mod segment_reader;
pub(crate) mod segment_writer;
