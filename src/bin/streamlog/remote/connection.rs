//! A socket to a server. Commands are pipelined, and a long reply can be read an item at a time.

use super::reply::{Head, Reply};
use redis::Cmd;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use socket2::{Socket, TcpKeepalive};
use std::io::{self, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

const CONNECT_TIME: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(30);
const BUFFER: usize = 64 << 10;

trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

/// An I/O error from any of its methods means that it is of no more use.
pub struct Connection {
    stream: BufReader<Box<dyn Duplex>>,
    /// The same socket, for its options.
    socket: Socket,
    unsent: Vec<u8>,
    line: Vec<u8>,
}

impl Connection {
    pub fn tcp(
        host: &str,
        port: u16,
        tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    ) -> io::Result<Self> {
        let mut connected = Err(io::Error::other("its name has no address"));
        for address in (host, port).to_socket_addrs()? {
            connected = connected.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIME));
        }
        let stream = connected?;
        stream.set_nodelay(true)?;
        let socket = Socket::from(stream.try_clone()?);
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        let Some((config, name)) = tls else { return Self::new(Box::new(stream), socket) };
        let session = ClientConnection::new(config, name).map_err(io::Error::other)?;
        Self::new(Box::new(StreamOwned::new(session, stream)), socket)
    }

    #[cfg(unix)]
    pub fn unix(path: &std::path::Path) -> io::Result<Self> {
        let stream = std::os::unix::net::UnixStream::connect(path)?;
        Self::new(Box::new(stream.try_clone()?), stream.into())
    }

    fn new(stream: Box<dyn Duplex>, socket: Socket) -> io::Result<Self> {
        socket.set_read_timeout(Some(CONNECT_TIME))?;
        let stream = BufReader::with_capacity(BUFFER, stream);
        Ok(Self { stream, socket, unsent: Vec::new(), line: Vec::new() })
    }

    /// Once a server has answered, it may take its time. Keepalives tell if it has gone.
    pub fn end_timeout(&mut self) -> io::Result<()> {
        self.socket.set_read_timeout(None)
    }

    /// Returns the command's size. It may stay in a buffer until a reply is read.
    pub fn send(&mut self, command: &Cmd) -> io::Result<usize> {
        let before = self.unsent.len();
        command.write_packed_command(&mut self.unsent);
        let size = self.unsent.len() - before;
        if self.unsent.len() >= BUFFER {
            self.flush()?;
        }
        Ok(size)
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.unsent.is_empty() {
            self.stream.get_mut().write_all(&self.unsent)?;
            self.stream.get_mut().flush()?;
            self.unsent.clear();
        }
        Ok(())
    }

    /// The next reply, or the next item of one whose [head](Self::receive_head) has been read.
    pub fn receive(&mut self) -> io::Result<Reply> {
        self.flush()?;
        Reply::read(&mut self.stream, &mut self.line)
    }

    pub fn receive_head(&mut self) -> io::Result<Head> {
        self.flush()?;
        Head::read(&mut self.stream, &mut self.line)
    }

    pub fn ask(&mut self, command: &Cmd) -> io::Result<Reply> {
        self.send(command)?;
        self.receive()
    }

    /// Takes one round trip.
    pub fn ask_all(&mut self, commands: impl IntoIterator<Item = Cmd>) -> io::Result<Vec<Reply>> {
        let sent = commands
            .into_iter()
            .try_fold(0, |sent, command| self.send(&command).map(|_| sent + 1))?;
        (0..sent).map(|_| self.receive()).collect()
    }
}
