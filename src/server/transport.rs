//! A client's socket, of whichever kind.

use parking_lot::Mutex;
use socket2::SockRef;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, DuplexStream};
use tokio::net::TcpStream;

pub(super) trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    /// Asks the system, which knows before the runtime does.
    fn has_hung_up(&self) -> bool;

    /// Appends to `buffer`, within its capacity.
    fn poll_receive(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        let mut reader = self;
        pin!((&mut reader).read_buf(buffer)).poll(context)
    }
}

#[cfg(target_os = "linux")]
fn has_hung_up(socket: SockRef<'_>) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let mut polled = [PollFd::new(&*socket, PollFlags::RDHUP)];
    poll(&mut polled, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

/// This cannot see past bytes that are still unread.
#[cfg(not(target_os = "linux"))]
fn has_hung_up(socket: SockRef<'_>) -> bool {
    match socket.peek(&mut [std::mem::MaybeUninit::uninit()]) {
        Ok(len) => len == 0,
        Err(e) => !matches!(e.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted),
    }
}

impl Transport for TcpStream {
    fn has_hung_up(&self) -> bool {
        has_hung_up(self.into())
    }
}

#[cfg(unix)]
impl Transport for tokio::net::UnixStream {
    fn has_hung_up(&self) -> bool {
        has_hung_up(self.into())
    }
}

impl Transport for DuplexStream {
    fn has_hung_up(&self) -> bool {
        false
    }
}

/// Shared with the client's blocked read, which checks for a hang-up before it takes an entry.
#[derive(Clone)]
pub(super) struct Socket(Arc<Mutex<dyn Transport>>);

impl Socket {
    pub fn new(transport: impl Transport) -> Self {
        Self(Arc::new(Mutex::new(transport)))
    }

    pub fn has_hung_up(&self) -> bool {
        self.0.lock().has_hung_up()
    }

    /// Appends to `buffer`, within its capacity.
    pub fn poll_read(
        &self,
        context: &mut Context<'_>,
        buffer: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        self.0.lock().poll_receive(context, buffer)
    }

    pub fn poll_write(&self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write(context, bytes)
    }

    /// TLS keeps what the socket does not take at once.
    pub fn poll_flush(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_flush(context)
    }

    pub fn poll_shutdown(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_shutdown(context)
    }
}
