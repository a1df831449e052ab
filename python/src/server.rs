//! `Store.serve`: the library's Redis listener, on a thread of its own.

use crate::process::OfProcess;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use streamlog::Store;
use streamlog::server::ServerOptions;
use tokio::sync::oneshot;

/// It stops when it is dropped.
pub struct Listener {
    address: SocketAddr,
    running: Mutex<Option<(oneshot::Sender<()>, JoinHandle<()>)>>,
}

impl Listener {
    pub fn start(store: Store, options: ServerOptions) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let server = runtime
            .block_on(streamlog::server::Server::bind(store, options.dedicated_runtime()))?;
        let (address, (stop, stopped)) = (server.local_addr(), oneshot::channel());
        let serve = move || runtime.block_on(server.run(async { _ = stopped.await }));
        let thread = thread::Builder::new().name("streamlog-server".into()).spawn(serve)?;
        Ok(Self { address, running: Mutex::new(Some((stop, thread))) })
    }

    pub fn stop(&self) {
        if let Some((stop, thread)) = self.running.lock().take() {
            drop(stop);
            drop(thread.join());
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Serves a store to Redis clients, until it or the store is closed.
#[pyclass(module = "streamlog", frozen)]
pub struct Server {
    pub listener: OfProcess<Arc<Listener>>,
    /// What redis.from_url() takes, without any password.
    #[pyo3(get)]
    url: String,
    /// Its TCP port, or 0 if it has none.
    #[pyo3(get)]
    pub port: u16,
    /// Keeps the store open.
    _store: Py<PyAny>,
}

impl Server {
    pub fn new(listener: Arc<Listener>, unix_socket: Option<PathBuf>, store: Py<PyAny>) -> Self {
        let (address, port) = (listener.address, listener.address.port());
        let url = unix_socket
            .filter(|_| port == 0)
            .map_or(format!("redis://{address}"), |path| format!("unix://{}", path.display()));
        Self { listener: OfProcess::new(listener), url, port, _store: store }
    }
}

#[pymethods]
impl Server {
    /// Drops its clients, and stops listening. The store stays open.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.listener.get().map(|listener| py.detach(|| listener.stop()))
    }

    fn __enter__(own: Py<Self>) -> Py<Self> {
        own
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) {
        // In a child of fork there is nothing to close.
        drop(self.close(py));
    }

    fn __repr__(&self) -> String {
        format!("<Server {}>", self.url)
    }
}
