//! Opening and closing a store, and what spans its streams.

use crate::awaitable::{Returned, coroutine, glue, on_own_thread};
use crate::block::Transaction;
use crate::convert::{Given, Span, Text};
use crate::error::{convert, invalid, raise};
use crate::link::{Link, NOTHING, Open};
use crate::process::OfProcess;
use crate::server::{Listener, Server};
use crate::stream::Stream;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use streamlog::server::ServerOptions;
use streamlog::{Compression, Durability, Options};

/// See `streamlog.open`.
#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "they are keywords")]
pub fn open(
    py: Python<'_>,
    is_async: bool,
    held: Py<PyAny>,
    path: PathBuf,
    read_only: bool,
    create: bool,
    sync_interval: Option<Span>,
    compress: bool,
    max_disk_bytes: Option<u64>,
    evict_oldest: bool,
    max_entry_size: usize,
    max_commit_size: usize,
) -> Returned {
    let options = Options::new()
        .when(read_only, Options::read_only)
        .when(!create, Options::existing_only)
        .given(sync_interval, |options, Span(interval)| {
            options.durability(Durability::Interval(interval))
        })
        .when(compress, |options| options.compression(Compression::Lz4))
        .given(max_disk_bytes, Options::max_disk_bytes)
        .evict_oldest(evict_oldest)
        .max_entry_size(max_entry_size)
        .max_commit_size(max_commit_size);
    let context = py.import("contextvars")?.call_method1("ContextVar", ("transaction",))?.unbind();
    let wrap = move |store| {
        let open = OfProcess::new(Open {
            listeners: Mutex::default(),
            interrupted: Arc::default(),
            store,
        });
        Store(Arc::new(Link {
            open,
            is_async,
            is_closed: false.into(),
            max_commit_size,
            context,
            transactions: Mutex::default(),
            held,
        }))
    };
    match is_async {
        true => coroutine(py, |_| {
            Ok(async { on_own_thread(move || options.open(path)).await.map(wrap) })
        }),
        false => py.detach(|| options.open(path)).map(wrap).map_err(convert)?.into_py_any(py),
    }
}

/// An open directory of streams. Threads can share it and its handles.
#[pyclass(module = "streamlog", frozen)]
pub struct Store(Arc<Link>);

impl Store {
    fn leave(&self, py: Python<'_>) -> Returned {
        // A child of fork that leaves a `with` block has nothing to close.
        if self.0.open.get().is_err() {
            self.0.resolve(py, |_, _| Ok(async { Ok(NOTHING) }))
        } else {
            self.close(py)
        }
    }
}

#[pymethods]
impl Store {
    /// A handle to the stream of that name, which need not exist yet.
    fn stream(&self, name: Text) -> PyResult<Stream> {
        Ok(Stream { inner: self.0.store()?.stream(name), link: Arc::clone(&self.0) })
    }

    /// The names of all streams, sorted.
    fn stream_names(&self, py: Python<'_>) -> Returned {
        let store = self.0.store()?.clone();
        self.0.call(py, move || Ok(Vec::from_iter(store.stream_names()?.into_iter().map(Text))))
    }

    /// A block whose calls, through any of this store's handles, are one isolated commit.
    ///
    /// Each call sees those before it, and nothing is durable until the block has ended. An exception
    /// undoes them all. Other threads and tasks wait for the store meanwhile, so keep it short, and do not
    /// yield inside it. Transactions can be nested.
    fn transaction(own: Bound<'_, Self>) -> Transaction {
        Transaction::new(Arc::clone(&own.get().0), own.into_any().unbind())
    }

    /// Copies the store into a directory that is missing or empty, while writers go on.
    fn backup(&self, py: Python<'_>, into: PathBuf) -> Returned {
        let store = self.0.store()?.clone();
        self.0.run_long(py, move || store.backup(into))
    }

    /// Makes every commit durable, if there is a sync_interval. A read-only store catches up instead.
    fn sync(&self, py: Python<'_>) -> Returned {
        let store = self.0.store()?.clone();
        self.0.run_long(py, move || store.sync())
    }

    /// Gives back the disk space of what has been removed, rather than leaving that to the background.
    fn checkpoint(&self, py: Python<'_>) -> Returned {
        let store = self.0.store()?.clone();
        self.0.run_long(py, move || store.checkpoint())
    }

    /// Lets other processes use the store through a Redis client, and returns at once.
    ///
    /// Port 0 picks a free one. With a unix_socket it takes TCP only if a port is given too. Any host
    /// but a loopback address needs a password.
    #[pyo3(signature = (port=None, *, host="127.0.0.1", unix_socket=None, password=None))]
    fn serve(
        &self,
        py: Python<'_>,
        port: Option<u16>,
        host: &str,
        unix_socket: Option<PathBuf>,
        password: Option<Text>,
    ) -> PyResult<Py<Server>> {
        let link = &self.0;
        let host: IpAddr =
            if host == "localhost" { "127.0.0.1" } else { host }.parse().map_err(invalid)?;
        let unix_socket = unix_socket.map(std::path::absolute).transpose()?;
        let options = ServerOptions::new()
            .address(host)
            .given(port, ServerOptions::port)
            .when(port.is_none() && unix_socket.is_some(), ServerOptions::no_plain_tcp)
            .given(unix_socket.clone(), ServerOptions::unix_socket)
            .given(password, ServerOptions::password);
        options.check().map_err(invalid)?;
        let store = link.store()?.clone();
        let listener = Arc::new(
            py.detach(|| Listener::start(store, options))
                .map_err(|error| raise("StorageError", error))?,
        );
        link.open.get()?.listeners.lock().push(Arc::clone(&listener));
        Server::new(py, listener, unix_socket, Arc::clone(link))
    }

    /// Stops its servers, makes everything durable and releases the directory. Waiting reads and later
    /// calls raise ClosedError. Closing it again does nothing.
    fn close(&self, py: Python<'_>) -> Returned {
        self.0.check_outside_transaction(py)?;
        self.0.is_closed.store(true, Relaxed);
        self.0.held.call_method0(py, "clear")?;
        let open = self.0.open.get()?;
        let (listeners, store) = (std::mem::take(&mut *open.listeners.lock()), open.store.clone());
        self.0.run_long(py, move || {
            listeners.iter().for_each(|listener| listener.stop());
            store.close()
        })
    }

    /// Its directory.
    #[getter]
    fn path(&self) -> PyResult<PathBuf> {
        Ok(self.0.open.get()?.store.path().into())
    }

    /// Whether close() has been called.
    #[getter]
    fn closed(&self) -> bool {
        self.0.is_closed.load(Relaxed)
    }

    fn __enter__(own: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        own.get().0.check_style(false, "with").map(|()| own)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> Returned {
        self.leave(py)
    }

    fn __aenter__(own: Bound<'_, Self>) -> Returned {
        own.get().0.check_style(true, "with")?;
        Ok(glue(own.py(), "ready")?.call1((own,))?.unbind())
    }

    #[pyo3(signature = (*_exception))]
    fn __aexit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> Returned {
        self.leave(py)
    }

    fn __repr__(&self) -> String {
        let Ok(Open { store, .. }) = self.0.open.get() else {
            return "<Store of the parent process>".into();
        };
        let flags = [
            (self.0.is_async, " asyncio"),
            (store.is_read_only(), " read-only"),
            (self.closed(), " closed"),
        ];
        format!(
            "<Store '{}'{}>",
            store.path().display(),
            String::from_iter(flags.iter().filter(|flag| flag.0).map(|flag| flag.1))
        )
    }
}
