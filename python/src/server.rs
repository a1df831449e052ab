//! `Store.serve`: the library's Redis listener, on a thread of its own.

use crate::link::Link;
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
    stop: Mutex<Option<oneshot::Sender<()>>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Listener {
    pub fn start(store: Store, options: ServerOptions) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let server = runtime
            .block_on(streamlog::server::Server::bind(store, options.dedicated_runtime()))?;
        let (address, (stop, stopped)) = (server.local_addr(), oneshot::channel());
        let serve = move || runtime.block_on(server.run(async { _ = stopped.await }));
        let thread = thread::Builder::new().name("streamlog-server".into()).spawn(serve)?;
        Ok(Self { address, stop: Some(stop).into(), thread: Some(thread).into() })
    }

    pub fn stop(&self) {
        self.stop.lock().take();
        drop(self.thread.lock().take().map(JoinHandle::join));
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
    listener: OfProcess<Arc<Listener>>,
    /// What redis.from_url() takes, without any password.
    #[pyo3(get)]
    url: String,
    /// Its TCP port, or 0 if it has none.
    #[pyo3(get)]
    port: u16,
    link: Arc<Link>,
}

impl Server {
    pub fn new(
        py: Python<'_>,
        listener: Arc<Listener>,
        unix_socket: Option<PathBuf>,
        link: Arc<Link>,
    ) -> PyResult<Py<Self>> {
        let (address, port, held) =
            (listener.address, listener.address.port(), link.held.clone_ref(py));
        let url = match unix_socket.as_ref().filter(|_| port == 0) {
            Some(path) => format!(
                "unix://{}",
                py.import("urllib.parse")?.call_method1("quote", (path.as_os_str(),))?
            ),
            None => format!("redis://{address}"),
        };
        let server = Py::new(py, Self { listener: OfProcess::new(listener), url, port, link })?;
        held.call_method1(py, "add_server", (&server, address.ip().to_string(), unix_socket))?;
        Ok(server)
    }
}

#[pymethods]
impl Server {
    /// Drops its clients, and stops listening. The store stays open.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let listener = self.listener.get()?;
        if listener.stop.lock().take().is_some() {
            self.link.held.call_method1(py, "remove_server", (&self.url,))?;
        }
        // A client may be waiting for a transaction, which cannot end while this waits.
        if self.link.transactions.lock().is_empty() {
            py.detach(|| listener.stop());
        }
        Ok(())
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
