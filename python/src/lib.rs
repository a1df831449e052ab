//! The Python package's extension module, on streamlog's public API.
//!
//! One set of classes serves threads and asyncio: a store that was opened for asyncio has each method
//! return a coroutine. No thread of Rust's ever enters Python, so none can meet an interpreter that is
//! exiting.

mod awaitable;
mod block;
mod consumer;
mod convert;
mod entry;
mod error;
mod fields;
mod group;
mod id;
mod id_args;
mod iterators;
mod link;
mod process;
mod server;
mod store;
mod stream;
mod taking;
mod transaction;
mod worker;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    use super::{
        awaitable::{Notifier, Operation},
        block::Transaction,
        consumer::Consumer,
        entry::Entry,
        group::Group,
        id::StreamId,
        iterators::{Follower, Range},
        server::Server,
        store::{Store, open},
        stream::Stream,
        worker::{Attempt, Jobs, Worker},
    };
}
